// Runs conformance/filter.
#include "slots_host.h"

void run_tests(void) {
  EXPECT(run_init("{\"min\":1000}"), "value.amount;headers.mode;");
  set_tree((const tree_node[]){{"", 4}, {"headers", 1}, {"mode", 0}, {"value", 1}, {"amount", 0}});
  EXPECT(run_batch("[]"), "");
  EXPECT(
      run_batch("[{\"value\":{\"amount\":1000}},{\"value\":{\"amount\":1e400}},{\"value\":null}]"),
      ".U.U.");
  EXPECT(run_batch("[{\"value\":{\"amount\":1000.5}},{\"value\":{\"amount\":-2000}}]"), "U..");
  EXPECT(
      run_batch("[{\"headers\":{\"mode\":\"fail\"},\"value\":null},{\"value\":{\"amount\":2000}}]"),
      "!(asked to fail).U.");
  EXPECT(run_batch("[{\"value\":{}}]"),
         "!(module.c:*: ww_get(record->value, \"amount\") is missing).");
  EXPECT(run_batch("[{\"value\":[2000]}]"), "!(* is missing).");
  EXPECT(run_batch("[{\"value\":{\"amount\":\"9\"}}]"), "!(* is a string, not a number).");
}
