// Tests the copies of and guards on a processor's state, and its defaults.
#include "sdk/wasmweir.h"
#include "slots_host.h"

typedef void handler(const ww_json *value, const ww_state *state);
static handler *current_handler;

void ww_setup(const ww_json *config) {
  (void)config;
  ww_reads("value.n");
}

void ww_process(const ww_record *record, const ww_state *state) {
  current_handler(record->value, state);
}

#ifdef TEST_NO_TIMER_FUNCTION
#define TIMER_ERROR "!(a timer fired, but the processor has no timer function*)."
#else
#define TIMER_ERROR "!(a timer has no record*)."
void ww_on_timer(const ww_state *state) {
  current_handler(NULL, state);
}
#endif

// Runs two records of one key, whose initial value is `value`.
static void run_with_handler(handler *function, const char *value) {
  current_handler = function;
  run_processor(KEYS({"a", value, WW_NO_TIMER}), "00",
                "[{\"value\":{\"n\":1}},{\"value\":{\"n\":2}}]");
}

static void store_projection(const ww_json *value, const ww_state *state) {
  ww_set_state(value);
  CHECK(!state->value);
}

static void store_missing_value(const ww_json *value, const ww_state *state) {
  ww_set_state(ww_get(value, "absent"));
  CHECK(ww_as_int(state->value) == 1);
}

static void modify_after_storing(const ww_json *value, const ww_state *state) {
  const ww_json *previous = state->value;
  ww_json *array = ww_array();
  ww_push(array, ww_get(value, "n"));
  ww_set_state(array);
  ww_push(array, ww_null());
  ww_emit(ww_as_array(previous).at[0]);
  ww_emit(ww_as_array(state->value).at[0]);
}

static void add_fraction(const ww_json *value, const ww_state *state) {
  ww_set_state(ww_number(ww_as_number(state->value) + ww_as_number(ww_get(value, "n")) / 10));
}

static void edit_earlier_event(const ww_json *value, const ww_state *state) {
  ww_event *first = ww_emit_unchanged();
  ww_emit(state->value);
  ww_set_state(value ? ww_get(value, "n") : ww_null());
  ww_set_name(first, "n");
}

static void grow_output(const ww_json *value, const ww_state *state) {
  (void)value;
  enum { SIZE = 1 << 16 };
  if (!state->value) {
    ww_set_state(ww_string("é\n"));
    return;
  }
  ww_emit_bytes(ww_slice(memset(ww_alloc(SIZE), 0, SIZE), SIZE));
  ww_fail("%s", ww_is(state->value, "é\n") ? "intact" : "corrupt");
}

#define PROJECTION_ERROR "!(* contains only the declared paths*)."

void run_tests(void) {
  EXPECT(run_init("{}"), "value.n;");
  set_tree((const tree_node[]){{"", 2}, {"value", 1}, {"n", 0}});
  EXPECT(run_with_handler(store_projection, ""), PROJECTION_ERROR PROJECTION_ERROR);
  EXPECT(run_with_handler(store_missing_value, "1"), "!(* is missing).!(* is missing).");
  EXPECT(run_with_handler(modify_after_storing, "[0]"), "J(0)J(1)V([1]).J(1)J(2)V([2]).");
  EXPECT(run_with_handler(add_fraction, "0"), "V(0.1).V(0.30000000000000004).");
  EXPECT(run_with_handler(grow_output, ""), "V(\"é\\n\").!(intact).");
  EXPECT(run_with_handler(edit_earlier_event, "0"), "UE(n)J(0)V(1).UE(n)J(1)V(2).");
  EXPECT(run_processor(KEYS({"a", "0", WW_NO_TIMER}), "0", NULL), TIMER_ERROR);

  CHECK(EXPORT(migration_get_state_version)() == 1 && !EXPORT(migration_can_migrate)());
  EXPECT(run_migration(0, "1"), "error the processor has no migration*");
  ww_set_timer(1);
  EXPECT(run_migration(0, "1"), "error the state can only be changed in ww_process*");
}
