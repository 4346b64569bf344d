// The conformance filter, which behaves the same in every language.
#include "sdk/wasmweir.h"

static double min;

void ww_setup(const ww_json *config) {
  ww_reads("value.amount", "headers.mode");
  min = ww_as_number(ww_get(config, "min"));
}

bool ww_filter(const ww_record *record) {
  if (ww_is(ww_get(record->headers, "mode"), "fail"))
    return ww_fail("asked to fail");
  if (ww_type_of(record->value) == WW_NULL)
    return true;
  return ww_as_number(ww_get(record->value, "amount")) > min;
}
