// SHA-256 and HMAC, which the host computes.
#include "internal.h"

#include <stdlib.h>

static wasmweir_guest_crypto_data_t wrap_bytes(ww_str bytes) {
  return (wasmweir_guest_crypto_data_t){WASMWEIR_GUEST_TYPES_DATA_BYTES,
                                        {.bytes = {(uint8_t *)bytes.ptr, bytes.len}}};
}

static ww_str move_to_arena(bindings_string_t digest) {
  ww_str copy = ww_clone(ww_from_wit(digest));
  free(digest.ptr);
  return copy;
}

ww_str ww_sha256_(ww_str text) {
  wasmweir_guest_crypto_data_t message = wrap_bytes(text);
  bindings_string_t digest;
  wasmweir_guest_crypto_sha256(&message, &digest);
  return move_to_arena(digest);
}

ww_str ww_hmac_sha256_(ww_str secret, ww_str text) {
  wasmweir_guest_crypto_data_t key = wrap_bytes(secret), message = wrap_bytes(text);
  bindings_string_t digest;
  wasmweir_guest_crypto_hmac_sha256(&key, &message, &digest);
  return move_to_arena(digest);
}
