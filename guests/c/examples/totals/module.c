// Emits each order's ID with the running total of its key.
#include "sdk/wasmweir.h"

void ww_setup(const ww_json *config) {
  (void)config;
  ww_reads("value.order_id", "value.amount");
}

void ww_process(const ww_record *record, const ww_state *state) {
  double total = state->value ? ww_as_number(state->value) : 0;
  ww_set_state(ww_number(total + ww_as_number(ww_get(record->value, "amount"))));

  ww_json *running_total = ww_object();
  ww_put(running_total, "order_id", ww_get(record->value, "order_id"));
  ww_put(running_total, "total", state->value);
  ww_emit(running_total);
}
