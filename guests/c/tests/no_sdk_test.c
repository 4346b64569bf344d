// Runs examples/no-sdk.
#include "host.h"

uint8_t *EXPORT(filter_select)(uint8_t *batch, size_t len);
void EXPORT(filter_select_post_return)(uint8_t *result);

// Calls the filter, and appends its verdicts to the transcript.
static void run_filter(const char *batch) {
  bindings_string_t text = allocate_argument(batch);
  uint8_t *return_area = EXPORT(filter_select)(text.ptr, text.len);
  const exports_wasmweir_guest_filter_verdicts_t *verdicts = (void *)return_area;
  for (size_t i = 0; i < verdicts->keep.len; i++)
    append_format("keep %u;", verdicts->keep.ptr[i]);
  for (size_t i = 0; i < verdicts->failures.len; i++) {
    append_format("fail %u ", verdicts->failures.ptr[i].index);
    APPEND_TEXT(verdicts->failures.ptr[i].message);
    append_format(";");
  }
  EXPORT(filter_select_post_return)(return_area);
}

void run_tests(void) {
  EXPECT(run_init("{}"), "value.amount;");
  EXPECT(run_filter("[]"), "");
  EXPECT(run_filter("[{\"value\":{\"amount\":1000}},{\"value\":{\"amount\":1001}},{\"value\":{"
                    "\"amount\":1e400}},{\"value\":{ \"amount\" : 1, \"\\u0061mount\" : 2E3 }}]"),
         "keep 1;keep 2;keep 3;");
  EXPECT(run_filter(
             "[{},{\"value\":null},{\"value\":\"\\\"}{:\"},{\"value\":{\"amount\":{\"a\":2000}}}"
             ",{\"value\":{\"amount\":2000}}]"),
         "keep 4;fail 0 *;fail 1 *;fail 2 *;fail 3 *;");
}
