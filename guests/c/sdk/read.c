// Accessors for JSON values.
#include "internal.h"

ww_type ww_type_of(const ww_json *json) {
  // Indexed by ww_tag.
  static const uint8_t types[] = {WW_MISSING, WW_NULL,   WW_BOOL,  WW_BOOL,   WW_NUMBER, WW_NUMBER,
                                  WW_STRING,  WW_STRING, WW_ARRAY, WW_OBJECT, WW_OBJECT};
  return json ? types[json->tag] : WW_MISSING;
}

void ww_fail_type_mismatch(const ww_json *json, ww_type type, const char *site) {
  static const char *const names[] = {
      [WW_NULL] = "null",       [WW_BOOL] = "a boolean", [WW_NUMBER] = "a number",
      [WW_STRING] = "a string", [WW_ARRAY] = "an array", [WW_OBJECT] = "an object",
  };
  if (!json)
    ww_fail("%s is missing", site);
  else
    ww_fail("%s is %s, not %s", site, names[ww_type_of(json)], names[type]);
}

// Returns the node that the children of a whole array or object follow.
static const ww_json *ensure_parsed(const ww_json *container) {
  // A builder is rarely read, and may change afterwards, so its nodes are not cached.
  if (container->origin == WW_ORIGIN_BUILDER)
    return ww_parse_container(ww_get_text_(container, ""));
  if (container->origin == WW_ORIGIN_SLOT) {
    ww_json *slot = (ww_json *)container;
    slot->parsed = ww_parse_container(slot->text);
    slot->origin = WW_ORIGIN_PARSED_SLOT;
  }
  return container->origin == WW_ORIGIN_PARSED_SLOT ? container->parsed : container;
}

// Compares inline, because names are too short to amortize a call to memcmp.
__attribute__((always_inline)) static inline bool text_equals(ww_str a, ww_str b) {
  if (a.len != b.len)
    return false;
  if (a.len < 8)
    return a.len == 0 || ww_load_short_text(a) == ww_load_short_text(b);
  for (size_t i = 0; i < a.len - 8; i += 8) {
    if (ww_load_word(a.ptr + i) != ww_load_word(b.ptr + i))
      return false;
  }
  return ww_load_word(a.ptr + a.len - 8) == ww_load_word(b.ptr + a.len - 8);
}

__attribute__((noinline)) static const ww_json *find_last_member(const ww_json *object,
                                                                 ww_str key) {
  object = ensure_parsed(object);
  const ww_json *found = NULL;
  for (const ww_json *node = object + 1; node < object + object->span; node += node->span) {
    if (text_equals(node->name, key))
      found = node;
  }
  return found;
}

const ww_json *ww_get_(const ww_json *object, ww_str key) {
  if (!object || object->tag != WW_TAG_PROJECTION)
    return object && object->tag == WW_TAG_OBJECT ? find_last_member(object, key) : NULL;
  for (const ww_json *node = object + 1; node < object + object->span; node += node->span) {
    if (text_equals(node->name, key))
      return node->tag == WW_TAG_MISSING ? NULL : node;
  }
  return NULL;
}

bool ww_is_(const ww_json *json, ww_str text) {
  return ww_type_of(json) == WW_STRING && text_equals(ww_get_contents(json), text);
}

bool ww_as_bool_(const ww_json *json, const char *site) {
  return ww_expect_type(json, WW_BOOL, site) && json->tag == WW_TAG_TRUE;
}

ww_str ww_as_string_(const ww_json *json, const char *site) {
  return ww_expect_type(json, WW_STRING, site) ? ww_get_contents(json) : WW_STR("");
}

static size_t count_children(const ww_json *container) {
  size_t count = 0;
  for (const ww_json *node = container + 1; node < container + container->span; node += node->span)
    count++;
  return count;
}

ww_items ww_as_array_(const ww_json *json, const char *site) {
  if (!ww_expect_type(json, WW_ARRAY, site))
    return (ww_items){0};
  json = ensure_parsed(json);
  ww_items items = {.at = ww_alloc(count_children(json) * sizeof(const ww_json *))};
  for (const ww_json *node = json + 1; node < json + json->span; node += node->span)
    items.at[items.len++] = node;
  return items;
}

static uint32_t hash_fnv1a(ww_str text) {
  uint32_t hash = 2166136261;
  for (size_t i = 0; i < text.len; i++)
    hash = (hash ^ (uint8_t)text.ptr[i]) * 16777619;
  return hash;
}

ww_members ww_as_object_(const ww_json *json, const char *site) {
  // Iterating over a projection could copy it without its omitted members.
  if (!ww_expect_type(json, WW_OBJECT, site) || !ww_expect_whole(json, site))
    return (ww_members){0};
  json = ensure_parsed(json);
  size_t count = count_children(json);
  ww_members members = {.at = ww_alloc(count * sizeof(ww_member))};

  // A hash table finds duplicate keys, so that a large object does not take quadratic time.
  size_t slot_count = 2 * count + 1;
  ww_member **table = ww_alloc(slot_count * sizeof(ww_member *));
  memset(table, 0, slot_count * sizeof(ww_member *));
  for (const ww_json *node = json + 1; node < json + json->span; node += node->span) {
    ww_str key = node->name;
    size_t slot = hash_fnv1a(key) % slot_count;
    while (table[slot] && !ww_equal(table[slot]->key, key))
      slot = (slot + 1) % slot_count;
    if (!table[slot])
      table[slot] = &members.at[members.len++];
    *table[slot] = (ww_member){key, node};
  }
  return members;
}
