// The `filter` export: runs ww_filter over a batch.
#include "../internal.h"

static void filter_record(const ww_record *record) {
  if (ww_filter(record))
    ww_write_code(&ww_output, 'U');
}

void exports_wasmweir_slots_filter_select(bindings_list_u8_t *records, bindings_list_u8_t *ret) {
  *ret = ww_process_batch(*records, filter_record);
}

WW_POST_RETURN(slots, filter, select) {}
