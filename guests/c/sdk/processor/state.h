// The states of a processor's batch.
#ifndef WASMWEIR_STATE_H
#define WASMWEIR_STATE_H

#include "../internal.h"

// The parts of `states`, as defined by docs/guests/flat-interface.md in wasmweir's repository.
// Packed, because the buffer guarantees no alignment.
typedef struct __attribute__((packed)) {
  uint32_t key_count, record_count, is_timer_batch, padding;
} ww_states_header;

/// Starts a batch. `states` must stay valid until its last record has ended.
ww_states_header ww_read_states(const char *states);

/// Returns the state for the next record of the batch.
const ww_state *ww_load_state(void);

/// Writes the changes to the loaded state as operations, unless the record has failed. It must be
/// called after ww_end_events, because later records read the value from its offset in ww_output.
void ww_commit_state(void);

/// Returns the value for `text`, which is valid JSON. An array or object is parsed when it is read.
const ww_json *ww_read_stored_value(ww_str text);

#endif
