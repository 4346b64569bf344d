// Helpers for ww_str.
#include "internal.h"

bool ww_equal_(ww_str a, ww_str b) {
  return a.len == b.len && (a.len == 0 || memcmp(a.ptr, b.ptr, a.len) == 0);
}

ww_str ww_concat_(ww_str a, ww_str b) {
  char *joined = ww_alloc(a.len + b.len);
  ww_copy(ww_copy(joined, a), b);
  return ww_slice(joined, a.len + b.len);
}

char *ww_cstr(ww_str text) {
  char *copy = ww_alloc(text.len + 1);
  *ww_copy(copy, text) = '\0';
  return copy;
}

bool ww_split(ww_str *rest, char separator, ww_str *part) {
  if (!rest->ptr)
    return false;
  const char *found = memchr(rest->ptr, separator, rest->len);
  *part = found ? ww_slice(rest->ptr, (size_t)(found - rest->ptr)) : *rest;
  *rest = found ? ww_slice(found + 1, rest->len - part->len - 1) : ww_slice(NULL, 0);
  return true;
}

// Returns the size of the non-ASCII character at `cursor`, or 0 if it is invalid.
static size_t get_character_size(const uint8_t *cursor, size_t available) {
  static const uint32_t min_code_points[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  size_t size = cursor[0] >= 0xf0 ? 4 : cursor[0] >= 0xe0 ? 3 : 2;
  if (cursor[0] < 0xc0 || cursor[0] > 0xf4 || size > available)
    return 0;
  uint32_t code_point = cursor[0] & (0x7fU >> size);
  for (size_t i = 1; i < size; i++) {
    if ((cursor[i] & 0xc0) != 0x80)
      return 0;
    code_point = code_point << 6 | (cursor[i] & 0x3fU);
  }
  bool surrogate = code_point >= 0xd800 && code_point <= 0xdfff;
  return code_point < min_code_points[size] || code_point > 0x10ffff || surrogate ? 0 : size;
}

size_t ww_get_valid_utf8_length(ww_str bytes) {
  const uint8_t *cursor = (const uint8_t *)bytes.ptr;
  size_t valid_length = 0;
  while (valid_length < bytes.len) {
    size_t size = cursor[valid_length] < 0x80
                      ? 1
                      : get_character_size(cursor + valid_length, bytes.len - valid_length);
    if (size == 0)
      break;
    valid_length += size;
  }
  return valid_length;
}

bool ww_is_utf8(ww_str bytes) {
  return ww_is_plain(bytes) || ww_get_valid_utf8_length(bytes) == bytes.len;
}

// Invalid UTF-8 in any result would fail the whole batch.
ww_str ww_check_utf8_(ww_str text, const char *site) {
  if (ww_is_utf8(text))
    return text;
  ww_fail("%s is not valid UTF-8", site);
  return WW_STR("");
}
