// The conformance mapper, which behaves the same in every language. The header `op` selects a case.
#include "sdk/wasmweir.h"

static ww_str secret;

void ww_setup(const ww_json *config) {
  secret = ww_as_string(ww_get(config, "secret"));
}

static void wrap_value(const ww_json *value) {
  ww_json *wrapped = ww_object();
  ww_put(wrapped, "n", ww_get(value, "n"));
  ww_str text = ww_as_string(ww_get(value, "text"));
  ww_put(wrapped, "text", ww_string(ww_concat(text, "é✓")));
  ww_emit(wrapped);
}

static void explode_items(const ww_json *value) {
  ww_items items = ww_as_array(ww_get(value, "items"));
  for (size_t i = 0; i < items.len; i++)
    ww_emit(items.at[i]);
}

static ww_str get_last_characters(ww_str text, int count) {
  size_t start = text.len;
  while (start > 0 && count > 0) {
    bool continuation = (text.ptr[--start] & 0xc0) == 0x80;
    count -= !continuation;
  }
  return ww_slice(text.ptr + start, text.len - start);
}

static void edit_fields(const ww_json *value) {
  ww_str number = ww_as_string(ww_get(ww_get(value, "card"), "number"));
  ww_event *event = ww_emit_unchanged();
  ww_set_field(event, "value.card.last4", ww_string(get_last_characters(number, 4)));
  ww_remove_field(event, "value.card.number");
  ww_set_field(event, "value.copy", ww_get(value, "n"));
}

static void hash_email(const ww_json *value) {
  ww_str email = ww_as_string(ww_get(value, "email"));
  ww_set_field(ww_emit_unchanged(), "value.email", ww_string(ww_hmac_sha256(secret, email)));
}

static void emit_digest(const ww_json *value) {
  ww_str text = ww_as_string(ww_get(value, "text"));
  ww_emit(ww_string(ww_sha256(text)));
}

static void emit_table_row(const ww_json *value) {
  ww_str table = ww_as_string(ww_get(value, "table"));
  const ww_json *row = ww_table_get(table, ww_get(value, "key"));
  if (row)
    ww_emit(row);
  else
    ww_emit_tombstone();
}

static void edit_metadata(void) {
  ww_event *event = ww_emit_unchanged();
  ww_set_key(event, "k2");
  ww_set_header(event, "a", "1");
  ww_set_header_bytes(event, "b", ww_slice("\x00\xff", 2));
  ww_set_header_null(event, "c");
  ww_remove_header(event, "op");
  ww_set_timestamp(event, 1700000000000);
  ww_set_name(event, "renamed");
  ww_set_tag(event, "t", "v");
}

static void emit_envelope(const ww_record *record) {
  ww_json *copy = ww_object();
  ww_put(copy, "key", record->key);
  ww_put(copy, "topic", record->topic);
  ww_put(copy, "partition", record->partition);
  ww_put(copy, "offset", record->offset);
  ww_put(copy, "timestamp", record->timestamp);
  ww_emit(copy);
}

static void log_and_keep(void) {
  ww_log(WW_WARN, "hello from a module");
  ww_emit_unchanged();
}

void ww_map(const ww_record *record) {
  const ww_json *op = ww_get(record->headers, "op");
  if (ww_is(op, "keep"))
    ww_emit_unchanged();
  else if (ww_is(op, "drop"))
    return;
  else if (ww_is(op, "echo"))
    ww_emit(record->value);
  else if (ww_is(op, "wrap"))
    wrap_value(record->value);
  else if (ww_is(op, "bytes"))
    ww_emit_bytes(ww_slice("\x00\xff\x10", 3));
  else if (ww_is(op, "tombstone"))
    ww_emit_tombstone();
  else if (ww_is(op, "explode"))
    explode_items(record->value);
  else if (ww_is(op, "edit"))
    edit_fields(record->value);
  else if (ww_is(op, "hash"))
    hash_email(record->value);
  else if (ww_is(op, "sha256"))
    emit_digest(record->value);
  else if (ww_is(op, "table"))
    emit_table_row(record->value);
  else if (ww_is(op, "meta"))
    edit_metadata();
  else if (ww_is(op, "binary-key"))
    ww_set_key_bytes(ww_emit_unchanged(), ww_slice("\x00\x04\xd2", 3));
  else if (ww_is(op, "no-key"))
    ww_remove_key(ww_emit_unchanged());
  else if (ww_is(op, "envelope"))
    emit_envelope(record);
  else if (ww_is(op, "log"))
    log_and_keep();
  else if (ww_is(op, "fail"))
    ww_fail("asked to fail");
  else
    ww_fail("unknown op");
}
