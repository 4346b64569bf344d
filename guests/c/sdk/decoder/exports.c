// The `decoder` export: runs ww_decode over a batch, and collects the values that it yields.
#include "../internal.h"

#include <stdlib.h>

typedef exports_wasmweir_guest_decoder_result_list_string_string_t wit_result;

// The current record's values, as bindings_string_t.
static ww_buffer values;
// The call's arguments, as void *. They are freed after the host has copied the result, which may
// point into them. cabi_realloc allocates them with malloc: it cannot use the arena, because the
// WASI adapter also calls it for state that must outlive the call.
static ww_buffer arguments;

static void adopt_argument(void *argument, size_t len) {
  // An empty argument's pointer is a placeholder.
  if (len > 0)
    *WW_ADD(&arguments, void *) = argument;
}

void ww_yield_(const ww_json *json, const char *site) {
  *WW_ADD(&values, bindings_string_t) = ww_to_wit(ww_get_text_(json, site));
}

const ww_header *ww_find_header_(const ww_encoded *record, ww_str name) {
  for (size_t i = record->header_count; i > 0; i--) {
    if (ww_equal(record->headers[i - 1].name, name))
      return &record->headers[i - 1];
  }
  return NULL;
}

static ww_str adopt_bytes(uint8_t *ptr, size_t len) {
  adopt_argument(ptr, len);
  return len > 0 ? ww_slice(ptr, len) : WW_STR("");
}

static ww_header adopt_header(const wasmweir_guest_types_header_t *header) {
  ww_str name = adopt_bytes(header->name.ptr, header->name.len);
  if (!header->value.is_some)
    return (ww_header){.name = name, .value = WW_STR(""), .is_null = true};
  const wasmweir_guest_types_data_t *data = &header->value.val;
  if (data->tag == WASMWEIR_GUEST_TYPES_DATA_TEXT)
    return (ww_header){.name = name, .value = adopt_bytes(data->val.text.ptr, data->val.text.len)};
  return (ww_header){.name = name, .value = adopt_bytes(data->val.bytes.ptr, data->val.bytes.len)};
}

static wit_result decode_record(ww_str topic,
                                const exports_wasmweir_guest_decoder_encoded_t *record) {
  size_t count = record->headers.len;
  ww_header *headers = ww_alloc(count * sizeof(ww_header));
  adopt_argument(record->headers.ptr, count);
  for (size_t i = 0; i < count; i++)
    headers[i] = adopt_header(&record->headers.ptr[i]);

  values = (ww_buffer){0};
  ww_decode(&(ww_encoded){
      .topic = topic,
      .value = adopt_bytes(record->value.ptr, record->value.len),
      .headers = headers,
      .header_count = count,
  });
  wit_result result = {
      .val.ok = {(bindings_string_t *)values.ptr, values.size / sizeof(bindings_string_t)}};
  result.is_err = ww_take_failure(&result.val.err);
  return result;
}

void exports_wasmweir_guest_decoder_decode(
    bindings_string_t *topic, exports_wasmweir_guest_decoder_list_encoded_t *records,
    exports_wasmweir_guest_decoder_list_result_list_string_string_t *ret) {
  ww_str name = adopt_bytes(topic->ptr, topic->len);
  adopt_argument(records->ptr, records->len);
  ret->len = records->len;
  ret->ptr = ww_alloc(records->len * sizeof(wit_result));
  for (size_t i = 0; i < records->len; i++)
    ret->ptr[i] = decode_record(name, &records->ptr[i]);
}

WW_POST_RETURN(guest, decoder, decode) {
  for (size_t i = 0; i < arguments.size / sizeof(void *); i++)
    free(((void **)arguments.ptr)[i]);
  arguments = (ww_buffer){0};
  ww_arena_reset();
}
