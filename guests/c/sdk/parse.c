// The JSON parser, for ww_parse and for reads inside whole arrays and objects. It finds the start
// and end of each value, which is decoded only when read.
//
// Each matcher returns the end of its match, or a null pointer. The text must be valid or
// NUL-terminated, so that no matcher reads past its end.
#include "internal.h"

enum { MAX_DEPTH = 256, MAX_INITIAL_CAPACITY = 8192 };

typedef struct {
  const char *end;
  ww_buffer nodes;
  uint32_t remaining_depth;
} json_parser;

static inline const char *skip_whitespace(const char *cursor) {
  while (*cursor <= ' ' &&
         (*cursor == ' ' || *cursor == '\n' || *cursor == '\t' || *cursor == '\r'))
    cursor++;
  return cursor;
}

static inline const char *match_literal(const char *cursor, const char *word) {
  while (*word && *cursor == *word)
    cursor++, word++;
  return *word ? NULL : cursor;
}

static inline const char *match_digits(const char *start) {
  const char *cursor = start;
  while (ww_is_digit(*cursor))
    cursor++;
  return cursor > start ? cursor : NULL;
}

static const char *match_number(const char *cursor) {
  cursor += *cursor == '-';
  cursor = *cursor == '0' ? cursor + 1 : match_digits(cursor);
  if (cursor && *cursor == '.')
    cursor = match_digits(cursor + 1);
  if (cursor && (*cursor == 'e' || *cursor == 'E'))
    cursor = match_digits(cursor + 1 + (cursor[1] == '+' || cursor[1] == '-'));
  return cursor;
}

static const char *match_escape(const char *cursor) {
  if (cursor[1] != 'u')
    return cursor[1] && strchr("\"\\/bfnrt", cursor[1]) ? cursor + 2 : NULL;
  int32_t unit = ww_parse_hex4(cursor + 2);
  if (unit < 0xd800 || unit > 0xdfff)
    return unit < 0 ? NULL : cursor + 6;
  int32_t low = unit < 0xdc00 && match_literal(cursor + 6, "\\u") ? ww_parse_hex4(cursor + 8) : -1;
  return low >= 0xdc00 && low <= 0xdfff ? cursor + 12 : NULL;
}

static inline const char *find_special_byte(const char *cursor, const char *end) {
  for (; end - cursor >= 8; cursor += 8) {
    uint64_t found = ww_find_special_byte(ww_load_word(cursor));
    if (found)
      return cursor + __builtin_ctzll(found) / 8;
  }
  while (!ww_needs_escape(*cursor))
    cursor++;
  return cursor;
}

// `cursor` is at the opening quote.
__attribute__((always_inline)) static inline const char *
match_string(const char *cursor, const char *end, ww_tag *tag) {
  *tag = WW_TAG_STRING;
  for (cursor++; cursor; cursor = match_escape(cursor)) {
    cursor = find_special_byte(cursor, end);
    if (*cursor != '\\')
      return *cursor == '"' ? cursor + 1 : NULL;
    *tag = WW_TAG_ESCAPED_STRING;
  }
  return NULL;
}

// Matches a member's name and the colon after it.
static inline const char *match_name(const char *start, const char *end, ww_str *name) {
  ww_tag tag;
  const char *cursor = *start == '"' ? match_string(start, end, &tag) : NULL;
  if (!cursor)
    return NULL;
  *name = ww_slice(start + 1, (size_t)(cursor - start) - 2);
  if (tag == WW_TAG_ESCAPED_STRING)
    *name = ww_unescape(*name);
  return match_literal(skip_whitespace(cursor), ":");
}

static const char *match_container(json_parser *parser, const char *cursor, char close);

// Appends the nodes of the value, and matches the whitespace around it.
__attribute__((always_inline)) static inline const char *
match_value(json_parser *parser, const char *cursor, ww_str name) {
  size_t node_offset = parser->nodes.size;
  WW_ADD(&parser->nodes, ww_json);
  const char *start = skip_whitespace(cursor);
  ww_tag tag = WW_TAG_NUMBER;
  if (*start == '"') {
    cursor = match_string(start, parser->end, &tag);
  } else if (*start <= '9') {
    cursor = match_number(start);
  } else if (*start == '{' || *start == '[') {
    tag = *start == '{' ? WW_TAG_OBJECT : WW_TAG_ARRAY;
    cursor = match_container(parser, start, *start == '{' ? '}' : ']');
  } else {
    static const char *const literals[] = {[WW_TAG_NULL] = "null", "false", "true"};
    tag = *start == 't' ? WW_TAG_TRUE : *start == 'f' ? WW_TAG_FALSE : WW_TAG_NULL;
    cursor = match_literal(start, literals[tag]);
  }
  if (!cursor)
    return NULL;
  *(ww_json *)(parser->nodes.ptr + node_offset) = (ww_json){
      .text = {start, (size_t)(cursor - start)},
      .name = name,
      .span = (uint32_t)((parser->nodes.size - node_offset) / sizeof(ww_json)),
      .tag = (uint8_t)tag,
  };
  return skip_whitespace(cursor);
}

static const char *match_container(json_parser *parser, const char *cursor, char close) {
  if (parser->remaining_depth == 0)
    return NULL;
  if (*skip_whitespace(cursor + 1) == close)
    return skip_whitespace(cursor + 1) + 1;
  parser->remaining_depth--;
  do {
    ww_str name = {0};
    cursor =
        close == '}' ? match_name(skip_whitespace(cursor + 1), parser->end, &name) : cursor + 1;
    cursor = cursor ? match_value(parser, cursor, name) : NULL;
  } while (cursor && *cursor == ',');
  parser->remaining_depth++;
  return cursor && *cursor == close ? cursor + 1 : NULL;
}

static json_parser create_parser(ww_str text, uint32_t max_depth) {
  // Typical JSON has one node per 8 bytes or more.
  size_t capacity =
      text.len < MAX_INITIAL_CAPACITY / 4 ? sizeof(ww_json) + 4 * text.len : MAX_INITIAL_CAPACITY;
  return (json_parser){
      text.ptr + text.len, {.ptr = ww_alloc(capacity), .capacity = capacity}, max_depth};
}

const ww_json *ww_parse_container(ww_str text) {
  json_parser parser = create_parser(text, UINT32_MAX);
  const char *start = skip_whitespace(text.ptr);
  WW_ADD(&parser.nodes, ww_json);
  match_container(&parser, start, *start == '{' ? '}' : ']');
  ww_json *root = (ww_json *)parser.nodes.ptr;
  *root = (ww_json){.span = (uint32_t)(parser.nodes.size / sizeof(ww_json))};
  return root;
}

const ww_json *ww_parse_(ww_str text, const char *site) {
  text = ww_clone(text);
  json_parser parser = create_parser(text, MAX_DEPTH);
  if (ww_is_utf8(text) && match_value(&parser, text.ptr, (ww_str){0}) == parser.end)
    return (const ww_json *)parser.nodes.ptr;
  ww_fail("%s is not valid JSON nested at most %d deep", site, MAX_DEPTH);
  return NULL;
}
