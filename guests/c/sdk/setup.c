// The `setup` export, which all kinds share.
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>

static ww_buffer declared_paths; // of bindings_string_t
static bool is_setup_complete;

void ww_reads_(const char *const *paths) {
  if (is_setup_complete) {
    ww_fail("ww_reads must be called from ww_setup");
    return;
  }
  for (; *paths; paths++) {
    ww_str path = ww_clone(ww_check_utf8_(WW_STR(*paths), "a declared path"));
    *WW_ADD(&declared_paths, bindings_string_t) = ww_to_wit(path);
  }
}

__attribute__((weak)) void ww_setup(const ww_json *config) {
  (void)config;
}

bool exports_wasmweir_guest_setup_init(bindings_string_t *config,
                                       bindings_option_list_string_t *ret, bindings_string_t *err) {
  // A module never exits, so nothing else would flush what it prints.
  setvbuf(stdout, NULL, _IOLBF, 0);
  ww_setup(ww_parse_(ww_from_wit(*config), "the config"));
  is_setup_complete = true;
  ret->val.ptr = (bindings_string_t *)declared_paths.ptr;
  ret->val.len = declared_paths.size / sizeof(bindings_string_t);
  ret->is_some = ret->val.len > 0;
  if (config->len > 0)
    free(config->ptr);
  return !ww_take_failure(err);
}

// The module may retain views of its config and other values allocated in ww_setup.
WW_POST_RETURN(guest, setup, init) {
  ww_arena_persist();
}
