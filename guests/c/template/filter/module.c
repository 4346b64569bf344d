// {{name}}: keeps the records whose amount is above `min` in the step's config.
#include "sdk/wasmweir.h"

static double min;

void ww_setup(const ww_json *config) {
  // The module receives only the paths that it declares.
  ww_reads("value.amount");
  min = ww_as_number(ww_get(config, "min"));
}

bool ww_filter(const ww_record *record) {
  // An amount that is missing, or not a number, fails the record.
  return ww_as_number(ww_get(record->value, "amount")) > min;
}
