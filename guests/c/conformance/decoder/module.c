// The conformance decoder, which behaves the same in every language.
#include "sdk/wasmweir.h"

void ww_decode(const ww_encoded *record) {
  if (ww_find_header(record, "fail")) {
    ww_fail("asked to fail");
    return;
  }
  ww_str rest = record->value;
  for (ww_str line; ww_split(&rest, '\n', &line);) {
    if (line.len == 0)
      continue;
    ww_json *value = ww_object();
    ww_put(value, "topic", ww_string(record->topic));
    ww_put(value, "line", ww_string(line));
    ww_yield(value);
  }
}
