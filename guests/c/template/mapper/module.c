// {{name}}: replaces each email address with a keyed hash of it.
#include "sdk/wasmweir.h"

static ww_str secret;

void ww_setup(const ww_json *config) {
  // The module receives only the paths that it declares.
  ww_reads("value.email");
  secret = ww_as_string(ww_get(config, "secret"));
}

void ww_map(const ww_record *record) {
  // An email that is missing, or not a string, fails the record.
  ww_str email = ww_as_string(ww_get(record->value, "email"));
  ww_event *event = ww_emit_unchanged();
  ww_set_field(event, "value.email", ww_string(ww_hmac_sha256(secret, email)));
}
