// Adapted without wit-bindgen from its output in ../mapper. `generate-bindings` replaces this file.
#ifndef __BINDINGS_BINDINGS_H
#define __BINDINGS_BINDINGS_H
#ifdef __cplusplus
extern "C" {
#endif

#include <stdint.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct bindings_string_t {
  uint8_t*ptr;
  size_t len;
} bindings_string_t;

typedef uint8_t wasmweir_guest_logging_level_t;

#define WASMWEIR_GUEST_LOGGING_LEVEL_DEBUG 0
#define WASMWEIR_GUEST_LOGGING_LEVEL_INFO 1
#define WASMWEIR_GUEST_LOGGING_LEVEL_WARN 2
#define WASMWEIR_GUEST_LOGGING_LEVEL_ERROR 3

// A JSON array of wrapped envelopes from one partition, in order, projected to the paths that
// `setup.init` returned. The host may repeat a call, or discard its result.
typedef bindings_string_t wasmweir_guest_types_batch_t;

// A record that the module failed to process. Only that record becomes poison.
typedef struct wasmweir_guest_types_failure_t {
  // The record's index in the batch.
  uint32_t   index;
  bindings_string_t   message;
} wasmweir_guest_types_failure_t;

typedef struct {
  uint8_t *ptr;
  size_t len;
} bindings_list_u8_t;

typedef struct wasmweir_guest_types_data_t {
  uint8_t tag;
  union {
    bindings_string_t     text;
    bindings_list_u8_t     bytes;
  } val;
} wasmweir_guest_types_data_t;

#define WASMWEIR_GUEST_TYPES_DATA_TEXT 0
#define WASMWEIR_GUEST_TYPES_DATA_BYTES 1

typedef struct {
  bool is_some;
  wasmweir_guest_types_data_t val;
} wasmweir_guest_types_option_data_t;

typedef struct wasmweir_guest_types_header_t {
  bindings_string_t   name;
  wasmweir_guest_types_option_data_t   value;
} wasmweir_guest_types_header_t;

typedef wasmweir_guest_types_data_t wasmweir_guest_crypto_data_t;

typedef struct {
  bool is_some;
  bindings_string_t val;
} bindings_option_string_t;

typedef struct {
  bool is_err;
  union {
    bindings_option_string_t ok;
    bindings_string_t err;
  } val;
} wasmweir_guest_tables_result_option_string_string_t;

typedef struct {
  bindings_string_t *ptr;
  size_t len;
} bindings_list_string_t;

typedef struct {
  bool is_some;
  bindings_list_string_t val;
} bindings_option_list_string_t;

typedef struct {
  bool is_err;
  union {
    bindings_option_list_string_t ok;
    bindings_string_t err;
  } val;
} exports_wasmweir_guest_setup_result_option_list_string_string_t;

// Imported Functions from `wasmweir:guest/logging@1.0.0`
extern void wasmweir_guest_logging_log(wasmweir_guest_logging_level_t level, bindings_string_t *message);

// Imported Functions from `wasmweir:guest/crypto@1.0.0`
extern void wasmweir_guest_crypto_sha256(wasmweir_guest_crypto_data_t *message, bindings_string_t *ret);
extern void wasmweir_guest_crypto_hmac_sha256(wasmweir_guest_crypto_data_t *secret, wasmweir_guest_crypto_data_t *message, bindings_string_t *ret);

// Imported Functions from `wasmweir:guest/tables@1.0.0`
// Returns the row's value as JSON, or none. An integer `key` is passed in decimal. Returns an
// error message if the step does not list `table`, or if `setup.init` has not returned.
extern bool wasmweir_guest_tables_get(bindings_string_t *table, bindings_string_t *key, bindings_option_string_t *ret, bindings_string_t *err);

// Exported Functions from `wasmweir:guest/setup@1.0.0`
bool exports_wasmweir_guest_setup_init(bindings_string_t *config, bindings_option_list_string_t *ret, bindings_string_t *err);

// Exported Functions from `wasmweir:guest/migration@1.0.0`
uint32_t exports_wasmweir_guest_migration_get_state_version(void);
bool exports_wasmweir_guest_migration_can_migrate(void);
bool exports_wasmweir_guest_migration_migrate(uint32_t version, bindings_string_t *state, bindings_string_t *ret, bindings_string_t *err);

// Exported Functions from `wasmweir:slots/processor@1.0.0`
void exports_wasmweir_slots_processor_process(bindings_list_u8_t *records, bindings_list_u8_t *states, bindings_list_u8_t *ret);

#ifdef __cplusplus
}
#endif
#endif
