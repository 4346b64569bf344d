// {{name}}: reports each account whose total within an hour exceeds `limit` in the step's config.
#include "sdk/wasmweir.h"

enum { HOUR_IN_MILLISECONDS = 60 * 60 * 1000 };

static double limit;

void ww_setup(const ww_json *config) {
  // The module receives only the paths that it declares.
  ww_reads("value.amount");
  limit = ww_as_number(ww_get(config, "limit"));
}

// `state` belongs to the record's key. Its value is the account's total.
void ww_process(const ww_record *record, const ww_state *state) {
  // An amount that is missing, or not a number, fails the record and leaves the state unchanged.
  double total = ww_as_number(ww_get(record->value, "amount"));
  if (state->value)
    total += ww_as_number(state->value);
  else
    ww_set_timer(state->time + HOUR_IN_MILLISECONDS);
  ww_set_state(ww_number(total));

  if (total > limit) {
    ww_json *alert = ww_object();
    ww_put(alert, "account", ww_string(state->key));
    ww_put(alert, "total", state->value);
    ww_emit(alert);
  }
}

void ww_on_timer(const ww_state *state) {
  (void)state;
  ww_clear_state();
}
