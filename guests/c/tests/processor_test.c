// Runs conformance/processor.
#include "slots_host.h"

#define OP(op, value) "{\"headers\":{\"op\":\"" op "\"},\"value\":" value "}"
#define GET OP("get", "{}")
#define ADD(n) OP("add", "{\"n\":" #n "}")
#define SET(state) OP("set", "{\"state\":" state "}")
#define TOTAL(n) "{\"total\":" #n "}"
#define ADDED(n) "J(" TOTAL(n) ")V(" TOTAL(n) ")."
#define STATE(time, value, timer)                                                                  \
  "J({\"key\":\"a\",\"time\":" #time ",\"state\":" value ",\"timer\":" #timer "})"

static void run_one_key(const char *value, const char *key_indexes, const char *envelopes) {
  run_processor(KEYS({"a", value, INT64_MIN}), key_indexes, envelopes);
}

static void test_one_state_per_key(void) {
  // A repeated call has the same result.
  for (int repetition = 0; repetition < 2; repetition++) {
    EXPECT(run_processor(KEYS({"a", "", INT64_MIN}, {"é", TOTAL(5), 7}), "0101",
                         "[" ADD(1) "," ADD(1) "," ADD(2) "," ADD(0) "]"),
           ADDED(1) ADDED(6) ADDED(3) "J(" TOTAL(6) ").");
  }
  EXPECT(run_one_key("", "", "[]"), "");
}

#define EXPECT_STORED(value)                                                                       \
  EXPECT(run_one_key("", "00", "[" SET(value) "," GET "]"),                                        \
         "V(" value ")." STATE(1001, value, null) ".");                                            \
  EXPECT(run_one_key(value, "0", "[" GET "]"), STATE(1000, value, null) ".")

static void test_stores_any_json(void) {
  EXPECT_STORED("0");
  EXPECT_STORED("false");
  EXPECT_STORED("\"\"");
  EXPECT_STORED("[1,\"é\\n\"]");
  EXPECT_STORED("9007199254740993");
  EXPECT(run_one_key("1", "00", "[" SET("null") "," ADD(1) "]"), "V(null)." ADDED(1));
}

static void test_timers(void) {
  EXPECT(run_one_key("", "0000",
                     "[" OP("timer", "{\"at\":7}") "," GET "," OP("timer", "{}") "," GET "]"),
         "W(7)." STATE(1001, "null", 7) ".w." STATE(1003, "null", null) ".");
  EXPECT(run_processor(KEYS({"a", "1", 7}), "00", "[" OP("clear", "{}") "," GET "]"),
         "V(null)w." STATE(1001, "null", null) ".");
  EXPECT(run_one_key("1", "0", NULL), STATE(1000, "1", null) "V(null).");
}

static void test_failure_keeps_state(void) {
  EXPECT(run_one_key("", "000", "[" ADD(1) "," OP("fail", "{}") "," GET "]"),
         ADDED(1) "!(requested failure)." STATE(1002, TOTAL(1), null) ".");
}

static void test_migration(void) {
  CHECK(EXPORT(migration_get_state_version)() == 2 && EXPORT(migration_can_migrate)());
  EXPECT(run_migration(0, "7"), "error unknown state version 0");
  EXPECT(run_migration(1, "9007199254740993"), TOTAL(9007199254740993));
}

void run_tests(void) {
  EXPECT(run_init("{}"), "all");
  test_one_state_per_key();
  test_stores_any_json();
  test_timers();
  test_failure_keeps_state();
  test_migration();
}
