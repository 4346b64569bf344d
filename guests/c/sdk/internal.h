// Internal declarations of the SDK. Modules include only wasmweir.h.
#ifndef WASMWEIR_INTERNAL_H
#define WASMWEIR_INTERNAL_H

#include "bindings.h"
#include "wasmweir.h"

/// Overrides the bindings' weak post-return function, which runs after the host has copied a call's
/// result and would free each allocation separately.
#define WW_POST_RETURN(package, interface, function)                                               \
  __attribute__((                                                                                  \
      export_name("cabi_post_wasmweir:" #package "/" #interface "@1.0.0#" #function))) void        \
      __wasm_export_exports_wasmweir_##package##_##interface##_##function##_post_return(           \
          __attribute__((unused)) uint8_t *result)

// ---- arena.c ----

/// A growable array. Growth invalidates pointers to its items.
typedef struct {
  char *ptr;
  /// Both are in bytes.
  size_t size, capacity;
  /// Allocated by malloc instead of in the arena.
  bool is_persistent;
} ww_buffer;

void ww_buffer_grow(ww_buffer *buffer, size_t additional_size);

/// Appends `size` uninitialised bytes, and returns their start.
static inline void *ww_buffer_extend(ww_buffer *buffer, size_t size) {
  if (size > buffer->capacity - buffer->size)
    ww_buffer_grow(buffer, size);
  buffer->size += size;
  return buffer->ptr + buffer->size - size;
}
#define WW_ADD(buffer, type) ((type *)ww_buffer_extend(buffer, sizeof(type)))

/// Detaches all current allocations from the arena, so that they are never freed.
void ww_arena_persist(void);
void ww_arena_reset(void);

// ---- text.c ----

/// The length of the longest prefix that is valid UTF-8.
size_t ww_get_valid_utf8_length(ww_str bytes);

static inline ww_str ww_from_wit(bindings_string_t text) {
  return ww_slice(text.ptr, text.len);
}

static inline bindings_string_t ww_to_wit(ww_str text) {
  return (bindings_string_t){(uint8_t *)text.ptr, text.len};
}

static inline uint64_t ww_load_word(const char *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return word;
}

/// Returns a word that contains every byte of `text` and no other. `text.len` must be 1 to 8.
static inline uint64_t ww_load_short_text(ww_str text) {
  uint32_t first, last;
  if (text.len >= 4) {
    memcpy(&first, text.ptr, 4);
    memcpy(&last, text.ptr + text.len - 4, 4);
  } else {
    const uint8_t *bytes = (const uint8_t *)text.ptr;
    first = last = bytes[0] * 0x01010000U | bytes[text.len / 2] * 0x100U | bytes[text.len - 1];
  }
  return (uint64_t)first << 32 | last;
}

/// Copies `source` to `out` and returns the end of the copy. Short text is copied with overlapping
/// moves, because memcpy compiles to a call into the runtime.
static inline char *ww_copy(char *out, ww_str source) {
  size_t len = source.len;
  if (len > 128) {
    memcpy(out, source.ptr, len);
  } else if (len >= 8) {
    for (size_t i = 0; i < len - 8; i += 8)
      memcpy(out + i, source.ptr + i, 8);
    memcpy(out + len - 8, source.ptr + len - 8, 8);
  } else if (len >= 4) {
    memcpy(out, source.ptr, 4);
    memcpy(out + len - 4, source.ptr + len - 4, 4);
  } else if (len > 0) {
    out[0] = source.ptr[0];
    out[len / 2] = source.ptr[len / 2];
    out[len - 1] = source.ptr[len - 1];
  }
  return out + len;
}

static inline ww_str ww_clone(ww_str text) {
  return ww_slice(ww_cstr(text), text.len);
}

static inline bool ww_is_digit(char c) {
  return c >= '0' && c <= '9';
}

// ---- report.c ----

/// Returns whether the current record has failed. If so, sets `message` and clears the failure.
bool ww_take_failure(bindings_string_t *message);

// ---- parse.c ----

/// The tags of the flat interface's slots.
typedef enum {
  WW_TAG_MISSING,
  WW_TAG_NULL,
  WW_TAG_FALSE,
  WW_TAG_TRUE,
  WW_TAG_INTEGER,
  WW_TAG_NUMBER,
  WW_TAG_STRING,
  WW_TAG_ESCAPED_STRING,
  WW_TAG_ARRAY,
  WW_TAG_OBJECT,
  WW_TAG_PROJECTION,
} ww_tag;

typedef enum {
  /// From the parser, or a scalar that the module created. A number has only its text.
  WW_ORIGIN_TEXT,
  /// From a slot, a state or ww_number. A number is decoded; an array or object is not parsed yet.
  WW_ORIGIN_SLOT,
  /// A whole array or object from a slot, after its first read.
  WW_ORIGIN_PARSED_SLOT,
  /// From ww_object or ww_array. Its text is valid JSON after every append.
  WW_ORIGIN_BUILDER,
} ww_origin;

/// A node in an array in preorder: the children of a projection or parsed container follow it.
struct ww_json {
  /// A projection has no text.
  ww_str text;
  /// The unescaped name of an object's member.
  ww_str name;
  union {
    int64_t integer;
    double number;
    /// For WW_ORIGIN_PARSED_SLOT.
    const ww_json *parsed;
    /// For WW_ORIGIN_BUILDER. Zero once the text is shared, so that the next append copies it.
    size_t capacity;
  };
  /// The number of nodes for this value and its descendants.
  uint32_t span;
  uint8_t tag;
  uint8_t origin;
};

/// Parses an array or object that is known to be valid JSON. The root node has only its `span`.
const ww_json *ww_parse_container(ww_str text);

// ---- escape.c ----

/// The value of four hex digits, or -1.
int32_t ww_parse_hex4(const char *digits);
/// Decodes the escapes in `text`, a valid JSON string without its quotes.
ww_str ww_unescape(ww_str text);
/// The size of `text` with JSON escapes. Fails the record if it is not UTF-8.
size_t ww_get_escaped_size(ww_str text, const char *site);
/// Writes `text` with JSON escapes, and returns the end of the output.
char *ww_write_escaped(char *out, ww_str text);

static inline bool ww_needs_escape(char c) {
  return (uint8_t)c < ' ' || c == '"' || c == '\\';
}

#define WW_REPEAT_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/// Sets the top bit of the first byte of `word` that needs an escape, and of none before it.
static inline uint64_t ww_find_special_byte(uint64_t word) {
  uint64_t borrows = (word - WW_REPEAT_BYTE(' ')) |
                     ((word ^ WW_REPEAT_BYTE('"')) - WW_REPEAT_BYTE(1)) |
                     ((word ^ WW_REPEAT_BYTE('\\')) - WW_REPEAT_BYTE(1));
  return borrows & ~word & WW_REPEAT_BYTE(0x80);
}

/// Whether `text` is ASCII that needs no escapes.
static inline bool ww_is_plain(ww_str text) {
  uint64_t found = 0;
  for (size_t i = 0; i < text.len; i += 8) {
    uint64_t word = ww_load_short_text(ww_slice(text.ptr + i, text.len - i < 8 ? text.len - i : 8));
    found |= ww_find_special_byte(word) | (word & WW_REPEAT_BYTE(0x80));
  }
  return !found;
}

static inline ww_str ww_get_contents(const ww_json *string) {
  ww_str text = ww_slice(string->text.ptr + 1, string->text.len - 2);
  return string->tag == WW_TAG_ESCAPED_STRING ? ww_unescape(text) : text;
}

// ---- read.c ----

/// Fails the record with the actual type of `json` and the expected `type`.
void ww_fail_type_mismatch(const ww_json *json, ww_type type, const char *site);

static inline bool ww_expect_type(const ww_json *json, ww_type type, const char *site) {
  if (json && ww_type_of(json) == type)
    return true;
  ww_fail_type_mismatch(json, type, site);
  return false;
}

// ---- write.c ----

/// Returns whether `json` is neither missing nor a projection. If it is either, fails the record.
bool ww_expect_whole(const ww_json *json, const char *site);
ww_json *ww_new_scalar(ww_tag tag, ww_str text);

// ---- batch.c ----

/// The operations of the current batch. The buffer is reused for every batch.
extern ww_buffer ww_output;

/// Calls `process_record` for each record in `input`, and frees `input`. Returns `ww_output`.
bindings_list_u8_t ww_process_batch(bindings_list_u8_t input,
                                    void (*process_record)(const ww_record *record));

static inline void ww_write_code(ww_buffer *buffer, char code) {
  *WW_ADD(buffer, char) = code;
}

static inline void ww_write_operation(ww_buffer *buffer, char code, ww_str operand) {
  uint32_t len = (uint32_t)operand.len;
  char *out = ww_buffer_extend(buffer, 1 + sizeof len + len);
  *out = code;
  memcpy(out + 1, &len, sizeof len);
  ww_copy(out + 1 + sizeof len, operand);
}

/// Ends the record whose operations start at `record_start`. A failure replaces those operations.
static inline void ww_end_record(size_t record_start) {
  bindings_string_t message;
  if (ww_take_failure(&message)) {
    ww_output.size = record_start;
    ww_write_operation(&ww_output, '!', ww_from_wit(message));
  }
  ww_write_code(&ww_output, '.');
  ww_arena_reset();
}

// ---- mapper/events.c ----

// An edit operation applies to the latest event, but a module may edit any event of its record.
// Edits of an earlier event are deferred, and inserted after the module's function returns.
struct ww_event {
  ww_event *next;
  /// The offset in ww_output of the event's first operation.
  size_t offset;
  ww_buffer deferred_edits;
};

typedef struct {
  ww_event *first_event, *latest_event;
  bool has_deferred_edits;
  bool can_emit;
} ww_event_list;

/// The events of the current record.
extern ww_event_list ww_events;

void ww_insert_deferred_edits(void);

static inline void ww_begin_events(void) {
  ww_events = (ww_event_list){.can_emit = true};
}

static inline void ww_end_events(void) {
  if (ww_events.has_deferred_edits)
    ww_insert_deferred_edits();
}

#endif
