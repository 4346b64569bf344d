// Runs conformance/mapper.
#include "slots_host.h"

#define OP(op, value) "[{\"headers\":{\"op\":\"" op "\"},\"value\":" value "}]"
#define NUMBERS "[9007199254740993,18446744073709551616,0.10000000000000000001,1.10,1e400,-0,1E+2]"

static void test_payloads(void) {
  EXPECT(run_batch(OP("keep", "1")), "U.");
  EXPECT(run_batch(OP("drop", "1")), ".");
  EXPECT(run_batch(OP("echo", NUMBERS)), "J(" NUMBERS ").");
  EXPECT(run_batch(OP("wrap", "{\"text\":\"a\\n\",\"n\":1.0}")),
         "J({\"n\":1.0,\"text\":\"a\\né✓\"}).");
  EXPECT(run_batch(OP("bytes", "1")), "B(<00><ff><10>).");
  EXPECT(run_batch(OP("tombstone", "1")), "T.");
  EXPECT(run_batch(OP("explode", "{\"items\":[1,[ 2 ],{}]}")), "J(1)J([ 2 ])J({}).");
  EXPECT(
      run_batch("[{\"key\":null,\"headers\":{\"op\":\"envelope\"},\"topic\":\"t\",\"partition\":3,"
                "\"offset\":9,\"timestamp\":null,\"value\":1}]"),
      "J({\"key\":null,\"topic\":\"t\",\"partition\":3,\"offset\":9,\"timestamp\":null}).");
}

static void test_edits(void) {
  EXPECT(run_batch(OP("edit", "{\"card\":{\"number\":\"123é56\"},\"n\":1.10}")),
         "UN(value.card.last4)F(\"3é56\")f(value.card.number)N(value.copy)F(1.10).");
  EXPECT(run_batch(OP("hash", "{\"email\":\"a@b.c\"}")),
         "UN(value.email)F(\"hmac 1 s3cret 1 a@b.c\").");
  EXPECT(run_batch(OP("meta", "1")),
         "UK(k2)N(a)H(1)N(b)H(<00><ff>)Z(c)h(op)S(1700000000000)E(renamed)N(t)G(v).");
  EXPECT(run_batch(OP("binary-key", "1")), "UK(<00><04>\xd2).");
  EXPECT(run_batch(OP("no-key", "1")), "Uk.");
}

static void test_failure_discards_only_that_records_events(void) {
  EXPECT(run_batch("[{\"headers\":{\"op\":\"keep\"}},{\"headers\":{\"op\":\"hash\"}},{\"headers\":{"
                   "\"op\":\"log\"}}]"),
         "log 2 hello from a module;U.!(* is missing).U.");
}

void run_tests(void) {
  EXPECT(run_init("{}"), "error module.c:*: ww_get(config, \"secret\") is missing");
  EXPECT(run_init("{\"secret\":\"s3\\u0063ret\"}"), "all");
  test_payloads();
  test_edits();
  test_failure_discards_only_that_records_events();
}
