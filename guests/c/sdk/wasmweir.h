// The wasmweir SDK for C. A module defines one of ww_filter, ww_map, ww_process and ww_decode.
//
// Memory: free nothing. Memory that the SDK returns is valid until your function returns, and the
// SDK copies any argument that it retains. Memory returned during ww_setup is valid for the
// lifetime of the instance, and is read-only afterwards.
//
// Errors: a call that fails marks the current record as failed and returns an empty result, so no
// check is needed. The first failure is reported, and the record's output is discarded.
#ifndef WASMWEIR_H
#define WASMWEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

// Older clangs only warn about these, and the module would then misbehave without a trap.
#pragma clang diagnostic error "-Wimplicit-function-declaration"
#pragma clang diagnostic error "-Wincompatible-pointer-types"
#pragma clang diagnostic error "-Wint-conversion"
#pragma clang diagnostic error "-Wreturn-type"

#define WW_PRINTF(position) __attribute__((format(printf, (position), (position) + 1)))

// ---- Types ----

/// A view of text or bytes, not NUL-terminated. Every macro below that takes a key, name, path,
/// text or bytes accepts either a ww_str or a C string.
typedef struct {
  const char *ptr;
  size_t len;
} ww_str;

/// A JSON value. A null pointer represents a missing value.
typedef struct ww_json ww_json;

typedef enum { WW_MISSING, WW_NULL, WW_BOOL, WW_NUMBER, WW_STRING, WW_ARRAY, WW_OBJECT } ww_type;

typedef struct {
  const ww_json **at;
  size_t len;
} ww_items;

typedef struct {
  ww_str key;
  const ww_json *value;
} ww_member;

typedef struct {
  ww_member *at;
  size_t len;
} ww_members;

/// The envelope. After ww_reads, fields outside the declared paths are missing.
typedef struct {
  const ww_json *key, *headers, *topic, *partition, *offset, *timestamp, *value;
} ww_record;

typedef struct {
  ww_str name;
  ww_str value;
  bool is_null;
} ww_header;

/// An undecoded record, with its headers in order.
typedef struct {
  ww_str topic;
  ww_str value;
  const ww_header *headers;
  size_t header_count;
} ww_encoded;

#define WW_NO_TIMER INT64_MIN

/// The state of one key. Times are in milliseconds since the Unix epoch.
typedef struct {
  ww_str key;
  /// Missing if the key has no value.
  const ww_json *value;
  /// The record's event time, or the time of the timer that fired.
  int64_t time;
  /// WW_NO_TIMER if the key has none.
  int64_t timer;
} ww_state;

/// One output of a mapper or a processor.
typedef struct ww_event ww_event;

typedef enum { WW_DEBUG, WW_INFO, WW_WARN, WW_ERROR } ww_level;

// ---- Module entry points ----

/// Optional. Runs once per instance; a failure in it rejects the config.
void ww_setup(const ww_json *config);
/// A filter: returns whether to keep the record.
bool ww_filter(const ww_record *record);
/// A mapper: calls one of the ww_emit functions for each event, or none to drop the record.
void ww_map(const ww_record *record);
/// A decoder: calls ww_yield for each value in the record.
void ww_decode(const ww_encoded *record);
/// A processor: a mapper that also receives the state of the record's key.
void ww_process(const ww_record *record, const ww_state *state);
/// Optional. Runs when a key's timer fires, which clears the timer. ww_emit_unchanged fails in it.
void ww_on_timer(const ww_state *state);
/// Optional. The version of the states that a processor writes. The default is 1.
extern const uint32_t ww_state_version;
/// Optional. Converts a state's value from the lower `version`. Returning ww_null() clears it.
const ww_json *ww_migrate(const ww_json *value, uint32_t version);

// ---- Set-up, failures and logging ----

/// In ww_setup, declares paths that the module reads. The host omits all other fields.
#define ww_reads(...) ww_reads_((const char *const[]){__VA_ARGS__, NULL})

/// Fails the current record. Returns false, so that a filter can `return ww_fail(...)`.
bool ww_fail(const char *format, ...) WW_PRINTF(1);
bool ww_failed(void);
void ww_log(ww_level level, const char *format, ...) WW_PRINTF(2);

// ---- Reading JSON ----

ww_type ww_type_of(const ww_json *json);
/// The last member named `key`. Missing if there is none, or if `object` is not an object.
#define ww_get(object, key) ww_get_(object, WW_STR(key))
/// Whether `json` is the string `text`. Never fails.
#define ww_is(json, text) ww_is_(json, WW_STR(text))

// Each of these fails the record on a value that is missing or of another type.
#define ww_as_bool(json) ww_as_bool_(json, WW_SITE(#json))
/// The nearest double.
#define ww_as_number(json) ww_as_number_(json, WW_SITE(#json))
/// The exact int64_t. Fails on a fraction, or a number out of range.
#define ww_as_int(json) ww_as_int_(json, WW_SITE(#json))
#define ww_as_string(json) ww_as_string_(json, WW_SITE(#json))
#define ww_as_array(json) ww_as_array_(json, WW_SITE(#json))
/// The members in order. A duplicate key appears once, with its last value.
#define ww_as_object(json) ww_as_object_(json, WW_SITE(#json))
/// Compact JSON text, in which numbers keep their source text.
#define ww_dump(json) ww_dump_(json, WW_SITE(#json))

// ---- Building JSON ----

const ww_json *ww_null(void);
const ww_json *ww_bool(bool value);
const ww_json *ww_int(int64_t value);
/// Fails on NaN and infinity.
#define ww_number(value) ww_number_(value, WW_SITE(#value))
/// Fails on invalid UTF-8.
#define ww_string(text) ww_string_(WW_STR(text), WW_SITE(#text))
/// Fails unless `text` is exactly one JSON value.
#define ww_parse(text) ww_parse_(WW_STR(text), WW_SITE(#text))

ww_json *ww_object(void);
ww_json *ww_array(void);
/// Appends a member with a copy of `json`. Does not check for a duplicate `key`.
#define ww_put(object, key, json) ww_put_(object, WW_STR(key), json, WW_SITE(#json), WW_SITE(#key))
/// Appends a copy of `json`.
#define ww_push(array, json) ww_push_(array, json, WW_SITE(#json))

// ---- Lookup tables ----

/// The row for `key`, a JSON string or integer, or missing. 42 and "42" are the same key. Fails in
/// ww_setup, and if the step does not list `table` in `tables`.
#define ww_table_get(table, key) ww_table_get_(WW_STR(table), key, WW_SITE(#key))

// ---- Mappers and processors ----

/// An event with a new value.
#define ww_emit(json) ww_emit_(json, WW_SITE(#json))
/// An event with the original value, including the fields that the module did not read.
ww_event *ww_emit_unchanged(void);
#define ww_emit_bytes(bytes) ww_emit_bytes_(WW_STR(bytes))
ww_event *ww_emit_tombstone(void);

// Edits apply in order, and each returns its event. A field's path starts with `value`.
#define ww_set_field(event, path, json)                                                            \
  ww_edit_named_(event, 'F', WW_TEXT(path), ww_get_text_(json, WW_SITE(#json)))
#define ww_remove_field(event, path) ww_edit_(event, 'f', WW_TEXT(path))
#define ww_set_key(event, text) ww_edit_(event, 'K', WW_TEXT(text))
#define ww_set_key_bytes(event, bytes) ww_edit_(event, 'K', WW_STR(bytes))
ww_event *ww_remove_key(ww_event *event);
#define ww_set_header(event, name, text) ww_edit_named_(event, 'H', WW_TEXT(name), WW_TEXT(text))
#define ww_set_header_bytes(event, name, bytes)                                                    \
  ww_edit_named_(event, 'H', WW_TEXT(name), WW_STR(bytes))
#define ww_set_header_null(event, name) ww_edit_(event, 'Z', WW_TEXT(name))
#define ww_remove_header(event, name) ww_edit_(event, 'h', WW_TEXT(name))
ww_event *ww_set_timestamp(ww_event *event, int64_t unix_milliseconds);
#define ww_set_name(event, name) ww_edit_(event, 'E', WW_TEXT(name))
#define ww_set_tag(event, name, text) ww_edit_named_(event, 'G', WW_TEXT(name), WW_TEXT(text))

// ---- Processors ----

// Each of these updates the current ww_state. A record that fails leaves the key's state unchanged.
/// Sets the value to a copy of `json`. ww_null() clears it.
#define ww_set_state(json) ww_set_state_(json, WW_SITE(#json))
/// Replaces the key's timer with an event time.
void ww_set_timer(int64_t unix_milliseconds);
void ww_clear_timer(void);
/// Clears the value and the timer.
void ww_clear_state(void);

// ---- Decoders ----

#define ww_yield(json) ww_yield_(json, WW_SITE(#json))
/// The last header named `name`, or a null pointer.
#define ww_find_header(record, name) ww_find_header_(record, WW_STR(name))

// ---- Text and memory ----

static inline ww_str ww_slice(const void *ptr, size_t len) {
  return (ww_str){ptr, len};
}
#define ww_equal(a, b) ww_equal_(WW_STR(a), WW_STR(b))
#define ww_concat(a, b) ww_concat_(WW_STR(a), WW_STR(b))
ww_str ww_format(const char *format, ...) WW_PRINTF(1);
/// A NUL-terminated copy.
char *ww_cstr(ww_str text);
bool ww_is_utf8(ww_str bytes);
/// Moves the text before the next `separator` from `rest` to `part`; false when no part is left.
/// Text with n separators has n + 1 parts. After the last, `rest->ptr` is a null pointer.
bool ww_split(ww_str *rest, char separator, ww_str *part);
// Each returns 64 lowercase hex digits.
#define ww_sha256(text) ww_sha256_(WW_STR(text))
#define ww_hmac_sha256(secret, text) ww_hmac_sha256_(WW_STR(secret), WW_STR(text))
/// Uninitialised memory, aligned to 8 bytes, that the SDK frees.
void *ww_alloc(size_t size) __attribute__((returns_nonnull));

// ---- Macro implementation ----

// A failure quotes the source, as in `module.c:9: ww_get(card, "number") is missing`. This has no
// run-time cost and cannot reveal a record's contents.
#define WW_SITE(source) __FILE_NAME__ ":" WW_QUOTE(__LINE__) ": " source
#define WW_QUOTE(macro) WW_QUOTE_(macro)
#define WW_QUOTE_(token) #token
#define WW_STR(text) _Generic((text), ww_str : ww_same_, default : ww_measure_)(text)
#define WW_TEXT(text) ww_check_utf8_(WW_STR(text), WW_SITE("an edit's text"))

static inline ww_str ww_same_(ww_str text) {
  return text;
}
static inline ww_str ww_measure_(const char *text) {
  return ww_slice(text, strlen(text));
}
void ww_reads_(const char *const *paths);
const ww_json *ww_get_(const ww_json *object, ww_str key);
bool ww_is_(const ww_json *json, ww_str text);
bool ww_as_bool_(const ww_json *json, const char *site);
double ww_as_number_(const ww_json *json, const char *site);
int64_t ww_as_int_(const ww_json *json, const char *site);
ww_str ww_as_string_(const ww_json *json, const char *site);
ww_items ww_as_array_(const ww_json *json, const char *site);
ww_members ww_as_object_(const ww_json *json, const char *site);
ww_str ww_get_text_(const ww_json *json, const char *site);
ww_str ww_dump_(const ww_json *json, const char *site);
const ww_json *ww_number_(double value, const char *site);
const ww_json *ww_string_(ww_str text, const char *site);
const ww_json *ww_parse_(ww_str text, const char *site);
void ww_put_(ww_json *object, ww_str key, const ww_json *json, const char *site,
             const char *key_site);
void ww_push_(ww_json *array, const ww_json *json, const char *site);
const ww_json *ww_table_get_(ww_str table, const ww_json *key, const char *site);
ww_event *ww_emit_(const ww_json *json, const char *site);
ww_event *ww_emit_bytes_(ww_str bytes);
ww_event *ww_edit_(ww_event *event, char code, ww_str operand);
ww_event *ww_edit_named_(ww_event *event, char code, ww_str name, ww_str operand);
void ww_set_state_(const ww_json *json, const char *site);
void ww_yield_(const ww_json *json, const char *site);
const ww_header *ww_find_header_(const ww_encoded *record, ww_str name);
bool ww_equal_(ww_str a, ww_str b);
ww_str ww_concat_(ww_str a, ww_str b);
ww_str ww_check_utf8_(ww_str text, const char *site);
ww_str ww_sha256_(ww_str text);
ww_str ww_hmac_sha256_(ww_str secret, ww_str text);

#endif
