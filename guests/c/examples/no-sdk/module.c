// A filter with no SDK, on wit-bindgen's plain bindings: keeps the records whose amount is above
// 1000. In this directory, this builds a core module for the world `wasmweir:guest/filter-module`:
//
//   clang --target=wasm32-wasi -O2 -mexec-model=reactor -Wl,--strip-debug \
//     module.c bindings.c -o core.wasm
//
// The guest frees its arguments, and the bindings free its results, which must come from malloc.
#include "bindings.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void *resize_block(void *block, size_t size) {
  block = realloc(block, size);
  if (!block)
    abort();
  return block;
}

// Reserves space for one more item in a list whose capacity is the next power of two.
static void *grow_list(void *list, size_t len, size_t item_size) {
  bool full = (len & (len - 1)) == 0;
  return full ? resize_block(list, (len ? 2 * len : 1) * item_size) : list;
}

static bindings_string_t copy_string(const char *text) {
  size_t len = strlen(text);
  return (bindings_string_t){memcpy(resize_block(NULL, len), text, len), len};
}

bool exports_wasmweir_guest_setup_init(bindings_string_t *config,
                                       bindings_option_list_string_t *ret, bindings_string_t *err) {
  (void)err;
  free(config->ptr);
  bindings_string_t *paths = resize_block(NULL, sizeof(bindings_string_t));
  paths[0] = copy_string("value.amount");
  *ret = (bindings_option_list_string_t){.is_some = true, .val = {paths, 1}};
  return true;
}

static void add_verdict(exports_wasmweir_guest_filter_verdicts_t *verdicts, uint32_t index,
                        double amount) {
  if (isnan(amount)) {
    exports_wasmweir_guest_filter_list_failure_t *failures = &verdicts->failures;
    failures->ptr = grow_list(failures->ptr, failures->len, sizeof *failures->ptr);
    failures->ptr[failures->len++] = (exports_wasmweir_guest_filter_failure_t){
        index, copy_string("value.amount is not a number")};
  } else if (amount > 1000) {
    bindings_list_u32_t *keep = &verdicts->keep;
    keep->ptr = grow_list(keep->ptr, keep->len, sizeof *keep->ptr);
    keep->ptr[keep->len++] = index;
  }
}

static const char *find_closing_quote(const char *cursor) {
  for (cursor++; *cursor != '"'; cursor++)
    cursor += *cursor == '\\';
  return cursor;
}

static double parse_number_or_nan(const char *cursor) {
  char *end;
  double number = strtod(cursor, &end);
  return end == cursor ? NAN : number;
}

// The batch is valid JSON, such as [{"value":{"amount":4200}},{"value":null}]. The host omits all
// undeclared members, so a colon at depth 3 always precedes the amount.
void exports_wasmweir_guest_filter_select(exports_wasmweir_guest_filter_batch_t *records,
                                          exports_wasmweir_guest_filter_verdicts_t *ret) {
  *ret = (exports_wasmweir_guest_filter_verdicts_t){0};
  const char *text = (const char *)records->ptr;
  uint32_t index = 0;
  int depth = 0;
  double amount = NAN;
  for (const char *cursor = text; cursor < text + records->len; cursor++) {
    if (*cursor == '"') {
      cursor = find_closing_quote(cursor);
    } else if (*cursor == ':' && depth == 3) {
      amount = parse_number_or_nan(cursor + 1);
    } else if (*cursor == '{' || *cursor == '[') {
      depth++;
    } else if (*cursor == '}' || *cursor == ']') {
      if (--depth == 1) {
        add_verdict(ret, index++, amount);
        amount = NAN;
      }
    }
  }
  free(records->ptr);
}
