// Building JSON. Values are stored as text, so there is no tree to serialize.
#include "internal.h"

enum { INITIAL_CAPACITY = 128 };

bool ww_expect_whole(const ww_json *json, const char *site) {
  if (!json)
    return ww_fail("%s is missing", site);
  return json->tag != WW_TAG_PROJECTION ||
         ww_fail("%s contains only the declared paths: use field edits (ww_set_field on "
                 "ww_emit_unchanged), or remove the ww_reads declaration",
                 site);
}

// All JSON output passes through this function, so it rejects projections.
static inline ww_str get_text(const ww_json *json, const char *site) {
  if (!json || json->tag == WW_TAG_PROJECTION) {
    ww_expect_whole(json, site);
    return WW_STR("null");
  }
  if (json->origin == WW_ORIGIN_BUILDER)
    ((ww_json *)json)->capacity = 0;
  return json->text;
}

ww_str ww_get_text_(const ww_json *json, const char *site) {
  return get_text(json, site);
}

ww_json *ww_new_scalar(ww_tag tag, ww_str text) {
  ww_json *json = ww_alloc(sizeof(ww_json));
  *json = (ww_json){.text = text, .span = 1, .tag = (uint8_t)tag};
  return json;
}

const ww_json *ww_null(void) {
  return ww_new_scalar(WW_TAG_NULL, WW_STR("null"));
}

const ww_json *ww_bool(bool value) {
  return ww_new_scalar(value ? WW_TAG_TRUE : WW_TAG_FALSE, WW_STR(value ? "true" : "false"));
}

static inline size_t get_quoted_size(ww_str text, const char *site) {
  return 2 + (ww_is_plain(text) ? text.len : ww_get_escaped_size(text, site));
}

// Writes `text` as a JSON string of `size` bytes, and returns the end of the output.
__attribute__((always_inline)) static inline char *write_quoted(char *out, ww_str text,
                                                                size_t size) {
  *out++ = '"';
  out = size == text.len + 2 ? ww_copy(out, text) : ww_write_escaped(out, text);
  *out++ = '"';
  return out;
}

const ww_json *ww_string_(ww_str text, const char *site) {
  size_t size = get_quoted_size(text, site);
  char *quoted = ww_alloc(size);
  write_quoted(quoted, text, size);
  return ww_new_scalar(size == text.len + 2 ? WW_TAG_STRING : WW_TAG_ESCAPED_STRING,
                       ww_slice(quoted, size));
}

static ww_json *new_builder(ww_tag tag, ww_str empty_text) {
  ww_json *builder = ww_alloc(sizeof(ww_json) + INITIAL_CAPACITY);
  ww_copy((char *)(builder + 1), empty_text);
  *builder = (ww_json){.text = ww_slice(builder + 1, empty_text.len),
                       .capacity = INITIAL_CAPACITY,
                       .span = 1,
                       .tag = (uint8_t)tag,
                       .origin = WW_ORIGIN_BUILDER};
  return builder;
}

ww_json *ww_object(void) {
  return new_builder(WW_TAG_OBJECT, WW_STR("{}"));
}

ww_json *ww_array(void) {
  return new_builder(WW_TAG_ARRAY, WW_STR("[]"));
}

// Reserves `size` bytes for one more member or item, before the closing bracket.
static inline char *extend_builder(ww_json *builder, size_t size) {
  ww_str old = builder->text;
  bool comma = old.len > 2;
  size_t len = old.len + comma + size;
  char *text = (char *)old.ptr;
  if (len > builder->capacity) {
    builder->capacity = 2 * len;
    text = memcpy(ww_alloc(builder->capacity), old.ptr, old.len);
  }
  text[len - 1] = text[old.len - 1];
  text[old.len - 1] = ',';
  builder->text = ww_slice(text, len);
  return text + old.len - 1 + comma;
}

void ww_put_(ww_json *object, ww_str key, const ww_json *json, const char *site,
             const char *key_site) {
  if (!object || object->tag != WW_TAG_OBJECT || object->origin != WW_ORIGIN_BUILDER) {
    ww_fail("%s can only be put in an object from ww_object", site);
    return;
  }
  ww_str value = get_text(json, site);
  size_t key_size = get_quoted_size(key, key_site);
  char *out = write_quoted(extend_builder(object, key_size + 1 + value.len), key, key_size);
  *out = ':';
  ww_copy(out + 1, value);
}

void ww_push_(ww_json *array, const ww_json *json, const char *site) {
  if (!array || array->tag != WW_TAG_ARRAY || array->origin != WW_ORIGIN_BUILDER) {
    ww_fail("%s can only be pushed to an array from ww_array", site);
    return;
  }
  ww_str item = get_text(json, site);
  ww_copy(extend_builder(array, item.len), item);
}

// Removes whitespace and unnecessary escapes, which never makes the text longer.
ww_str ww_dump_(const ww_json *json, const char *site) {
  ww_str text = get_text(json, site);
  char *start = ww_alloc(text.len);
  char *out = start;
  for (const char *cursor = text.ptr; cursor < text.ptr + text.len; cursor++) {
    if (*cursor == '"') {
      const char *first = ++cursor;
      while (*cursor != '"')
        cursor += *cursor == '\\' ? 2 : 1;
      ww_str contents = ww_unescape(ww_slice(first, (size_t)(cursor - first)));
      out = write_quoted(out, contents, get_quoted_size(contents, site));
    } else if (*cursor > ' ') {
      *out++ = *cursor;
    }
  }
  return ww_slice(start, (size_t)(out - start));
}
