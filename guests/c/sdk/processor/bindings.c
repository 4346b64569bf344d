// Adapted without wit-bindgen from its output in ../mapper. `generate-bindings` replaces this file.
#include "bindings.h"
#include <stdlib.h>
#include <string.h>

// Imported Functions from `wasmweir:guest/logging@1.0.0`

__attribute__((__import_module__("wasmweir:guest/logging@1.0.0"), __import_name__("log")))
extern void __wasm_import_wasmweir_guest_logging_log(int32_t, uint8_t *, size_t);

// Imported Functions from `wasmweir:guest/crypto@1.0.0`

__attribute__((__import_module__("wasmweir:guest/crypto@1.0.0"), __import_name__("sha256")))
extern void __wasm_import_wasmweir_guest_crypto_sha256(int32_t, uint8_t *, size_t, uint8_t *);

__attribute__((__import_module__("wasmweir:guest/crypto@1.0.0"), __import_name__("hmac-sha256")))
extern void __wasm_import_wasmweir_guest_crypto_hmac_sha256(int32_t, uint8_t *, size_t, int32_t, uint8_t *, size_t, uint8_t *);

// Imported Functions from `wasmweir:guest/tables@1.0.0`

__attribute__((__import_module__("wasmweir:guest/tables@1.0.0"), __import_name__("get")))
extern void __wasm_import_wasmweir_guest_tables_get(uint8_t *, size_t, uint8_t *, size_t, uint8_t *);

// Exported Functions from `wasmweir:guest/setup@1.0.0`

__attribute__((__weak__, __export_name__("cabi_post_wasmweir:guest/setup@1.0.0#init")))
void __wasm_export_exports_wasmweir_guest_setup_init_post_return(uint8_t * arg0) {
  switch ((int32_t) (int32_t) *((uint8_t*) (arg0 + 0))) {
    case 0: {
      switch ((int32_t) (int32_t) *((uint8_t*) (arg0 + sizeof(void*)))) {
        case 0: {
          break;
        }
        case 1: {
          size_t len = *((size_t*) (arg0 + (3*sizeof(void*))));
          if (len > 0) {
            uint8_t *ptr = *((uint8_t **) (arg0 + (2*sizeof(void*))));
            for (size_t i = 0; i < len; i++) {
              uint8_t *base = ptr + i * (2*sizeof(void*));
              (void) base;
              if ((*((size_t*) (base + sizeof(void*)))) > 0) {
                free(*((uint8_t **) (base + 0)));
              }
            }
            free(ptr);
          }
          break;
        }
      }
      break;
    }
    case 1: {
      if ((*((size_t*) (arg0 + (2*sizeof(void*))))) > 0) {
        free(*((uint8_t **) (arg0 + sizeof(void*))));
      }
      break;
    }
  }
}

// Exported Functions from `wasmweir:guest/migration@1.0.0`

__attribute__((__weak__, __export_name__("cabi_post_wasmweir:guest/migration@1.0.0#migrate")))
void __wasm_export_exports_wasmweir_guest_migration_migrate_post_return(uint8_t * arg0) {
  if ((*((size_t*) (arg0 + (2*sizeof(void*))))) > 0) {
    free(*((uint8_t **) (arg0 + sizeof(void*))));
  }
}

// Exported Functions from `wasmweir:slots/processor@1.0.0`

__attribute__((__weak__, __export_name__("cabi_post_wasmweir:slots/processor@1.0.0#process")))
void __wasm_export_exports_wasmweir_slots_processor_process_post_return(uint8_t * arg0) {
  size_t len = *((size_t*) (arg0 + sizeof(void*)));
  if (len > 0) {
    uint8_t *ptr = *((uint8_t **) (arg0 + 0));
    for (size_t i = 0; i < len; i++) {
      uint8_t *base = ptr + i * 1;
      (void) base;
    }
    free(ptr);
  }
}

// Canonical ABI intrinsics

__attribute__((__weak__, __export_name__("cabi_realloc")))
void *cabi_realloc(void *ptr, size_t old_size, size_t align, size_t new_size) {
  (void) old_size;
  if (new_size == 0) return (void*) align;
  void *ret = realloc(ptr, new_size);
  if (!ret) abort();
  return ret;
}

__attribute__((__aligned__(sizeof(void*))))
static uint8_t RET_AREA[(4*sizeof(void*))];

// Component Adapters

void wasmweir_guest_logging_log(wasmweir_guest_logging_level_t level, bindings_string_t *message) {
  __wasm_import_wasmweir_guest_logging_log((int32_t) level, (uint8_t *) (*message).ptr, (*message).len);
}

void wasmweir_guest_crypto_sha256(wasmweir_guest_crypto_data_t *message, bindings_string_t *ret) {
  __attribute__((__aligned__(sizeof(void*))))
  uint8_t ret_area[(2*sizeof(void*))];
  int32_t variant;
  uint8_t * variant1;
  size_t variant2;
  switch ((int32_t) (*message).tag) {
    case 0: {
      const bindings_string_t *payload = &(*message).val.text;
      variant = 0;
      variant1 = (uint8_t *) (*payload).ptr;
      variant2 = (*payload).len;
      break;
    }
    case 1: {
      const bindings_list_u8_t *payload0 = &(*message).val.bytes;
      variant = 1;
      variant1 = (uint8_t *) (*payload0).ptr;
      variant2 = (*payload0).len;
      break;
    }
  }
  uint8_t *ptr = (uint8_t *) &ret_area;
  __wasm_import_wasmweir_guest_crypto_sha256(variant, variant1, variant2, ptr);
  *ret = (bindings_string_t) { (uint8_t*)(*((uint8_t **) (ptr + 0))), (*((size_t*) (ptr + sizeof(void*)))) };
}

void wasmweir_guest_crypto_hmac_sha256(wasmweir_guest_crypto_data_t *secret, wasmweir_guest_crypto_data_t *message, bindings_string_t *ret) {
  __attribute__((__aligned__(sizeof(void*))))
  uint8_t ret_area[(2*sizeof(void*))];
  int32_t variant;
  uint8_t * variant1;
  size_t variant2;
  switch ((int32_t) (*secret).tag) {
    case 0: {
      const bindings_string_t *payload = &(*secret).val.text;
      variant = 0;
      variant1 = (uint8_t *) (*payload).ptr;
      variant2 = (*payload).len;
      break;
    }
    case 1: {
      const bindings_list_u8_t *payload0 = &(*secret).val.bytes;
      variant = 1;
      variant1 = (uint8_t *) (*payload0).ptr;
      variant2 = (*payload0).len;
      break;
    }
  }
  int32_t variant5;
  uint8_t * variant6;
  size_t variant7;
  switch ((int32_t) (*message).tag) {
    case 0: {
      const bindings_string_t *payload3 = &(*message).val.text;
      variant5 = 0;
      variant6 = (uint8_t *) (*payload3).ptr;
      variant7 = (*payload3).len;
      break;
    }
    case 1: {
      const bindings_list_u8_t *payload4 = &(*message).val.bytes;
      variant5 = 1;
      variant6 = (uint8_t *) (*payload4).ptr;
      variant7 = (*payload4).len;
      break;
    }
  }
  uint8_t *ptr = (uint8_t *) &ret_area;
  __wasm_import_wasmweir_guest_crypto_hmac_sha256(variant, variant1, variant2, variant5, variant6, variant7, ptr);
  *ret = (bindings_string_t) { (uint8_t*)(*((uint8_t **) (ptr + 0))), (*((size_t*) (ptr + sizeof(void*)))) };
}

bool wasmweir_guest_tables_get(bindings_string_t *table, bindings_string_t *key, bindings_option_string_t *ret, bindings_string_t *err) {
  __attribute__((__aligned__(sizeof(void*))))
  uint8_t ret_area[(4*sizeof(void*))];
  uint8_t *ptr = (uint8_t *) &ret_area;
  __wasm_import_wasmweir_guest_tables_get((uint8_t *) (*table).ptr, (*table).len, (uint8_t *) (*key).ptr, (*key).len, ptr);
  wasmweir_guest_tables_result_option_string_string_t result;
  switch ((int32_t) *((uint8_t*) (ptr + 0))) {
    case 0: {
      result.is_err = false;
      bindings_option_string_t option;
      switch ((int32_t) *((uint8_t*) (ptr + sizeof(void*)))) {
        case 0: {
          option.is_some = false;
          break;
        }
        case 1: {
          option.is_some = true;
          option.val = (bindings_string_t) { (uint8_t*)(*((uint8_t **) (ptr + (2*sizeof(void*))))), (*((size_t*) (ptr + (3*sizeof(void*))))) };
          break;
        }
      }

      result.val.ok = option;
      break;
    }
    case 1: {
      result.is_err = true;
      result.val.err = (bindings_string_t) { (uint8_t*)(*((uint8_t **) (ptr + sizeof(void*)))), (*((size_t*) (ptr + (2*sizeof(void*))))) };
      break;
    }
  }
  if (!result.is_err) {
    *ret = result.val.ok;
    return 1;
  } else {
    *err = result.val.err;
    return 0;
  }
}

__attribute__((__export_name__("wasmweir:guest/setup@1.0.0#init")))
uint8_t * __wasm_export_exports_wasmweir_guest_setup_init(uint8_t * arg, size_t arg0) {
  bindings_string_t arg1 = (bindings_string_t) { (uint8_t*)(arg), (arg0) };
  exports_wasmweir_guest_setup_result_option_list_string_string_t ret;
  bindings_option_list_string_t ok;
  bindings_string_t err;
  ret.is_err = !exports_wasmweir_guest_setup_init(&arg1, &ok, &err);
  if (ret.is_err) {
    ret.val.err = err;
  }
  if (!ret.is_err) {
    ret.val.ok = ok;
  }
  uint8_t *ptr = (uint8_t *) &RET_AREA;
  if ((ret).is_err) {
    const bindings_string_t *payload4 = &(ret).val.err;*((int8_t*)(ptr + 0)) = 1;
    *((size_t*)(ptr + (2*sizeof(void*)))) = (*payload4).len;
    *((uint8_t **)(ptr + sizeof(void*))) = (uint8_t *) (*payload4).ptr;
  } else {
    const bindings_option_list_string_t *payload = &(ret).val.ok;*((int8_t*)(ptr + 0)) = 0;
    if ((*payload).is_some) {
      const bindings_list_string_t *payload3 = &(*payload).val;
      *((int8_t*)(ptr + sizeof(void*))) = 1;
      *((size_t*)(ptr + (3*sizeof(void*)))) = (*payload3).len;
      *((uint8_t **)(ptr + (2*sizeof(void*)))) = (uint8_t *) (*payload3).ptr;
    } else {
      *((int8_t*)(ptr + sizeof(void*))) = 0;
    }
  }
  return ptr;
}

__attribute__((__export_name__("wasmweir:guest/migration@1.0.0#get-state-version")))
int32_t __wasm_export_exports_wasmweir_guest_migration_get_state_version(void) {
  return (int32_t) exports_wasmweir_guest_migration_get_state_version();
}

__attribute__((__export_name__("wasmweir:guest/migration@1.0.0#can-migrate")))
int32_t __wasm_export_exports_wasmweir_guest_migration_can_migrate(void) {
  return exports_wasmweir_guest_migration_can_migrate();
}

__attribute__((__export_name__("wasmweir:guest/migration@1.0.0#migrate")))
uint8_t * __wasm_export_exports_wasmweir_guest_migration_migrate(int32_t arg, uint8_t * arg0, size_t arg1) {
  bindings_string_t arg2 = (bindings_string_t) { (uint8_t*)(arg0), (arg1) };
  bindings_string_t ok;
  bindings_string_t err;
  bool is_err = !exports_wasmweir_guest_migration_migrate((uint32_t) (arg), &arg2, &ok, &err);
  const bindings_string_t *payload = is_err ? &err : &ok;
  uint8_t *ptr = (uint8_t *) &RET_AREA;
  *((int8_t*)(ptr + 0)) = is_err;
  *((size_t*)(ptr + (2*sizeof(void*)))) = (*payload).len;
  *((uint8_t **)(ptr + sizeof(void*))) = (uint8_t *) (*payload).ptr;
  return ptr;
}

__attribute__((__export_name__("wasmweir:slots/processor@1.0.0#process")))
uint8_t * __wasm_export_exports_wasmweir_slots_processor_process(uint8_t * arg, size_t arg0, uint8_t * arg1, size_t arg2) {
  bindings_list_u8_t arg3 = (bindings_list_u8_t) { (uint8_t*)(arg), (arg0) };
  bindings_list_u8_t arg4 = (bindings_list_u8_t) { (uint8_t*)(arg1), (arg2) };
  bindings_list_u8_t ret;
  exports_wasmweir_slots_processor_process(&arg3, &arg4, &ret);
  uint8_t *ptr = (uint8_t *) &RET_AREA;
  *((size_t*)(ptr + sizeof(void*))) = (ret).len;
  *((uint8_t **)(ptr + 0)) = (uint8_t *) (ret).ptr;
  return ptr;
}
