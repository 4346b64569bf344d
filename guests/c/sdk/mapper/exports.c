// The `mapper` export: runs ww_map over a batch.
#include "../internal.h"

static void map_record(const ww_record *record) {
  ww_begin_events();
  ww_map(record);
  ww_end_events();
}

void exports_wasmweir_slots_mapper_transform(bindings_list_u8_t *records, bindings_list_u8_t *ret) {
  *ret = ww_process_batch(*records, map_record);
}

WW_POST_RETURN(slots, mapper, transform) {}
