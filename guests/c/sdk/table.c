// Lookup tables, whose rows the host stores.
#include "internal.h"

#include <stdlib.h>

// Returns whether the JSON `number` is `integer`, optionally followed by a fraction of zeros.
static bool split_integer(ww_str number, ww_str *integer) {
  size_t offset = 1;
  while (offset < number.len && ww_is_digit(number.ptr[offset]))
    offset++;
  *integer = ww_slice(number.ptr, offset);
  while (offset < number.len && (number.ptr[offset] == '.' || number.ptr[offset] == '0'))
    offset++;
  return offset == number.len;
}

static ww_str get_key_text(const ww_json *key, const char *site) {
  if (ww_type_of(key) == WW_STRING)
    return ww_get_contents(key);
  ww_str integer;
  if (ww_type_of(key) == WW_NUMBER && split_integer(key->text, &integer))
    return ww_equal(integer, "-0") ? WW_STR("0") : integer;
  ww_fail("%s is a table key, which must be a string or an integer", site);
  return WW_STR("");
}

const ww_json *ww_table_get_(ww_str table, const ww_json *key, const char *site) {
  bindings_string_t name = ww_to_wit(ww_check_utf8_(table, "a table name"));
  bindings_string_t key_text = ww_to_wit(get_key_text(key, site));
  // A miss makes the host catch up with the table, which is wasted on a failed record.
  if (ww_failed())
    return NULL;
  bindings_option_string_t row;
  bindings_string_t error;
  if (!wasmweir_guest_tables_get(&name, &key_text, &row, &error)) {
    ww_fail("%.*s", (int)error.len, (const char *)error.ptr);
    free(error.ptr);
    return NULL;
  }
  if (!row.is_some)
    return NULL;
  const ww_json *json = ww_parse_(ww_from_wit(row.val), "a table row");
  free(row.val.ptr);
  return json;
}
