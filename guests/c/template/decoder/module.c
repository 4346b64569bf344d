// {{name}}: reads text such as `id=7;status=paid` as an object of strings.
#include "sdk/wasmweir.h"

void ww_decode(const ww_encoded *record) {
  ww_json *fields = ww_object();
  ww_str rest = record->value;
  for (ww_str part; ww_split(&rest, ';', &part);) {
    // Moves the text before `=` to `name`, and leaves the text after it in `part`.
    ww_str name;
    ww_split(&part, '=', &name);
    if (!part.ptr) {
      ww_fail("a part has no `=`");
      return;
    }
    // Invalid UTF-8 fails the record.
    ww_put(fields, name, ww_string(part));
  }
  ww_yield(fields);
}
