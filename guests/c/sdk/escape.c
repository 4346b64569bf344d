// Escaping and unescaping of JSON strings.
#include "internal.h"

// The letters of the short escapes, and the characters that they represent.
static const char escape_letters[] = "\"\\bfnrt";
static const char escaped_characters[] = "\"\\\b\f\n\r\t";

int32_t ww_parse_hex4(const char *digits) {
  int32_t value = 0;
  for (int i = 0; i < 4; i++) {
    int lower = digits[i] | 0x20;
    if (ww_is_digit(digits[i]))
      value = value * 16 + digits[i] - '0';
    else if (lower >= 'a' && lower <= 'f')
      value = value * 16 + lower - 'a' + 10;
    else
      return -1;
  }
  return value;
}

static char *write_utf8(char *out, int32_t code_point) {
  static const uint8_t lead_bytes[] = {0, 0xc0, 0xe0, 0xf0};
  int continuation_count = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  *out++ = (char)(lead_bytes[continuation_count] | code_point >> 6 * continuation_count);
  while (continuation_count-- > 0)
    *out++ = (char)(0x80 | (code_point >> 6 * continuation_count & 0x3f));
  return out;
}

ww_str ww_unescape(ww_str text) {
  char *start = ww_alloc(text.len);
  char *out = start;
  for (const char *cursor = text.ptr; cursor < text.ptr + text.len;) {
    if (*cursor != '\\') {
      *out++ = *cursor++;
    } else if (cursor[1] != 'u') {
      const char *letter = strchr(escape_letters, cursor[1]);
      *out++ = (char)(letter ? escaped_characters[letter - escape_letters] : '/');
      cursor += 2;
    } else {
      int32_t code_point = ww_parse_hex4(cursor + 2);
      cursor += 6;
      if (code_point >= 0xd800 && code_point < 0xdc00) {
        code_point = 0x10000 + (code_point - 0xd800) * 0x400 + ww_parse_hex4(cursor + 2) - 0xdc00;
        cursor += 6;
      }
      out = write_utf8(out, code_point);
    }
  }
  return ww_slice(start, (size_t)(out - start));
}

static const char *find_short_escape(char c) {
  return memchr(escaped_characters, c, sizeof escaped_characters - 1);
}

size_t ww_get_escaped_size(ww_str text, const char *site) {
  size_t size = text.len;
  ww_check_utf8_(text, site);
  for (size_t i = 0; i < text.len; i++) {
    if (ww_needs_escape(text.ptr[i]))
      size += find_short_escape(text.ptr[i]) ? 1 : 5;
  }
  return size;
}

static char *write_character(char *out, char c) {
  if (!ww_needs_escape(c))
    return ww_copy(out, ww_slice(&c, 1));
  const char *found = find_short_escape(c);
  if (found)
    return ww_copy(out, ww_slice((char[]){'\\', escape_letters[found - escaped_characters]}, 2));
  char hex[] = {'\\', 'u', '0', '0', "01"[c >> 4], "0123456789abcdef"[c & 15]};
  return ww_copy(out, ww_slice(hex, sizeof hex));
}

char *ww_write_escaped(char *out, ww_str text) {
  for (size_t i = 0; i < text.len; i++)
    out = write_character(out, text.ptr[i]);
  return out;
}
