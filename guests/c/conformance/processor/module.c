// The conformance processor, which behaves the same in every language. The header `op` selects a
// case.
#include "sdk/wasmweir.h"

const uint32_t ww_state_version = 2;

static const ww_json *build_total(const ww_json *total) {
  ww_json *object = ww_object();
  ww_put(object, "total", total);
  return object;
}

static void emit_state(const ww_state *state) {
  ww_json *object = ww_object();
  ww_put(object, "key", ww_string(state->key));
  ww_put(object, "time", ww_int(state->time));
  ww_put(object, "state", state->value ? state->value : ww_null());
  ww_put(object, "timer", state->timer == WW_NO_TIMER ? ww_null() : ww_int(state->timer));
  ww_emit(object);
}

static void add_to_total(const ww_state *state, int64_t amount) {
  int64_t total = state->value ? ww_as_int(ww_get(state->value, "total")) : 0;
  ww_set_state(build_total(ww_int(total + amount)));
  ww_emit(state->value);
}

static void update_timer(const ww_json *time) {
  if (time)
    ww_set_timer(ww_as_int(time));
  else
    ww_clear_timer();
}

static void reset_and_keep(void) {
  ww_set_state(build_total(ww_int(0)));
  ww_emit_unchanged();
}

static void update_and_fail(void) {
  ww_set_state(build_total(ww_int(-1)));
  ww_set_timer(1);
  ww_fail("requested failure");
}

void ww_process(const ww_record *record, const ww_state *state) {
  const ww_json *op = ww_get(record->headers, "op");
  if (ww_is(op, "get"))
    emit_state(state);
  else if (ww_is(op, "add"))
    add_to_total(state, ww_as_int(ww_get(record->value, "n")));
  else if (ww_is(op, "set"))
    ww_set_state(ww_get(record->value, "state"));
  else if (ww_is(op, "clear"))
    ww_clear_state();
  else if (ww_is(op, "timer"))
    update_timer(ww_get(record->value, "at"));
  else if (ww_is(op, "keep"))
    reset_and_keep();
  else if (ww_is(op, "fail"))
    update_and_fail();
  else
    ww_fail("unknown op");
}

void ww_on_timer(const ww_state *state) {
  emit_state(state);
  ww_clear_state();
}

const ww_json *ww_migrate(const ww_json *value, uint32_t version) {
  if (version != 1)
    ww_fail("unknown state version %u", version);
  return build_total(value);
}
