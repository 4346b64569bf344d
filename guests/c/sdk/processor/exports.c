// The `processor` and `migration` exports: run ww_process, ww_on_timer and ww_migrate.
#include "state.h"

#include <stdlib.h>

// The address of each is a null pointer unless the module defines it.
#pragma weak ww_on_timer
#pragma weak ww_state_version
#pragma weak ww_migrate

static void process_record(const ww_record *record) {
  ww_begin_events();
  ww_process(record, ww_load_state());
  ww_end_events();
  ww_commit_state();
}

static void fire_timer(void) {
  ww_begin_events();
  const ww_state *state = ww_load_state();
  if (ww_on_timer)
    ww_on_timer(state);
  else
    ww_fail("a timer fired, but the processor has no timer function: define ww_on_timer");
  for (const ww_event *event = ww_events.first_event; event; event = event->next) {
    if (ww_output.ptr[event->offset] == 'U')
      ww_fail("a timer has no record, so it cannot call ww_emit_unchanged: emit a new value");
  }
  ww_end_events();
  ww_commit_state();
}

static bindings_list_u8_t fire_timers(uint32_t timer_count) {
  ww_output.size = 0;
  for (uint32_t index = 0; index < timer_count; index++) {
    size_t record_start = ww_output.size;
    fire_timer();
    ww_end_record(record_start);
  }
  return (bindings_list_u8_t){(uint8_t *)ww_output.ptr, ww_output.size};
}

void exports_wasmweir_slots_processor_process(bindings_list_u8_t *records,
                                              bindings_list_u8_t *states, bindings_list_u8_t *ret) {
  ww_states_header header = ww_read_states((const char *)states->ptr);
  if (header.is_timer_batch) {
    *ret = fire_timers(header.record_count);
    // An empty argument's pointer is a placeholder.
    if (records->len > 0)
      free(records->ptr);
  } else {
    *ret = ww_process_batch(*records, process_record);
  }
  free(states->ptr);
}

WW_POST_RETURN(slots, processor, process) {}

uint32_t exports_wasmweir_guest_migration_get_state_version(void) {
  return &ww_state_version ? ww_state_version : 1;
}

bool exports_wasmweir_guest_migration_can_migrate(void) {
  return ww_migrate != NULL;
}

bool exports_wasmweir_guest_migration_migrate(uint32_t version, bindings_string_t *state,
                                              bindings_string_t *ret, bindings_string_t *err) {
  const ww_json *value = ww_read_stored_value(ww_clone(ww_from_wit(*state)));
  free(state->ptr);
  ww_events = (ww_event_list){.can_emit = false};
  if (ww_migrate)
    *ret = ww_to_wit(ww_get_text_(ww_migrate(value, version), "the result of ww_migrate"));
  else
    ww_fail("the processor has no migration: define ww_migrate");
  return !ww_take_failure(err);
}

WW_POST_RETURN(guest, migration, migrate) {
  ww_arena_reset();
}
