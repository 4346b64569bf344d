// Tests JSON reading and building, and the text helpers.
#include "host.h"
#include "sdk/internal.h"

#include <math.h>

bool ww_filter(const ww_record *record) {
  return record != NULL;
}

// Appends the pending failure, or else `json`, to the transcript.
static void append_json(const ww_json *json) {
  ww_str text = ww_dump(json);
  bindings_string_t failure;
  if (ww_take_failure(&failure))
    text = ww_from_wit(failure);
  APPEND_TEXT(text);
}

static void test_dump_is_compact_with_minimal_escapes(void) {
  EXPECT(append_json(ww_parse(" { \"a\" : [ 1.10 , true,false, null, { } ] ,\"b\":\"x y\"} ")),
         "{\"a\":[1.10,true,false,null,{}],\"b\":\"x y\"}");
  EXPECT(
      append_json(ww_parse(
          "{\"\\u00e9\":\"\\ud83d\\ude00\\/\\u003c\\u000A\\u001F\\u0000\\\\\\\"\\b\\f\\r\\t\"}")),
      "{\"é\":\"😀/<\\n\\u001f\\u0000\\\\\\\"\\b\\f\\r\\t\"}");
}

static void test_parse_rejects_invalid_json(void) {
  static const char *const invalid_inputs[] = {"",
                                               "1 2",
                                               "01",
                                               "1.",
                                               "-",
                                               "1e",
                                               "+1",
                                               "tru",
                                               "[1,]",
                                               "[1}",
                                               "[",
                                               "{\"a\"}",
                                               "{\"a\":1,}",
                                               "{1:2}",
                                               "\"a",
                                               "\"\\",
                                               "\"\\x\"",
                                               "\"\\u12\"",
                                               "\"\\ud800\"",
                                               "\"\\udc00\\udc00\"",
                                               "\"\\ud800\\u0041\"",
                                               "\"\n\"",
                                               "\"\xff\""};
  for (size_t i = 0; i < sizeof invalid_inputs / sizeof *invalid_inputs; i++)
    EXPECT(append_json(ww_parse(invalid_inputs[i])), "* is not valid JSON*");
  EXPECT(append_json(ww_parse(ww_slice("1\0", 2))), "* is not valid JSON*");

  char deep[2 * 257];
  memset(deep, '[', 257);
  memset(deep + 257, ']', 257);
  EXPECT(append_json(ww_parse(ww_slice(deep + 1, sizeof deep - 2))), "[[*]]");
  EXPECT(append_json(ww_parse(ww_slice(deep, sizeof deep))), "* nested at most 256 deep");
}

static void test_last_duplicate_key_wins(void) {
  const ww_json *object = ww_parse("{\"a\":1,\"b\":{\"a\":2},\"\\u0061\":3}");
  EXPECT(append_json(ww_get(object, "a")), "3");
  ww_members members = ww_as_object(object);
  CHECK(members.len == 2 && ww_equal(members.at[0].key, "a") &&
        ww_as_int(members.at[0].value) == 3);
  CHECK(ww_get(ww_get(object, "c"), "a") == NULL);
}

static void test_number_parsing_matches_strtod(void) {
  static const char *const texts[] = {"0",
                                      "-0",
                                      "0.1",
                                      "-12.75",
                                      "999999999999999",
                                      "0.0000000000001",
                                      "1.5e3",
                                      "1E+2",
                                      "9007199254740993",
                                      "0.10000000000000000001",
                                      "1e400",
                                      "-1e-400"};
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
    double actual = ww_as_number(ww_parse(texts[i]));
    double expected = strtod(texts[i], NULL);
    CHECK(actual == expected && !signbit(actual) == !signbit(expected));
  }
}

static void append_int(const char *text) {
  append_json(ww_int(ww_as_int(ww_parse(text))));
}

static void test_integers_are_exact_or_fail(void) {
  EXPECT(append_int("9223372036854775807"), "9223372036854775807");
  EXPECT(append_int("-9223372036854775808"), "-9223372036854775808");
  EXPECT(append_int("1E+2"), "100");
  EXPECT(append_int("9223372036854775808"), "* is not a 64-bit integer");
  EXPECT(append_int("18446744073709551617"), "* is not a 64-bit integer");
  EXPECT(append_int("1.5"), "* is not a 64-bit integer");
}

static void test_doubles_round_trip(void) {
  EXPECT(append_json(ww_number(3)), "3");
  EXPECT(append_json(ww_number(0.1)), "0.1");
  EXPECT(append_json(ww_number(0.1 + 0.2)), "0.30000000000000004");
  EXPECT(append_json(ww_number(1e300)), "1e+300");
  EXPECT(append_json(ww_number(NAN)), "* is not finite*");
}

static void test_fractions_match_printf(void) {
  uint64_t random = 1;
  for (int index = 0; index < 20000; index++) {
    random = random * 6364136223846793005 + 1442695040888963407;
    // In turn: a full mantissa, an amount in cents, and a power of two or a short mantissa.
    double values[] = {ldexp((double)(random >> 11), -(index % 64)), (double)(random >> 40) / 100,
                       ldexp((double)(1 + (random >> 61)), -(index % 16))};
    double value = values[index % 3] * (index % 7 == 0 ? -1 : 1);
    if (value == trunc(value))
      continue;
    char expected[32] = "0";
    for (int precision = 15; strtod(expected, NULL) != value; precision++)
      snprintf(expected, sizeof expected, "%.*g", precision, value);
    EXPECT(append_json(ww_number(value)), expected);
    ww_arena_reset();
  }
}

static void test_append_after_dump(void) {
  ww_json *array = ww_array();
  ww_push(array, ww_bool(true));
  ww_str before = ww_dump(array);
  ww_push(array, array);
  ww_push(array, ww_null());
  EXPECT(APPEND_TEXT(before), "[true]");
  EXPECT(append_json(array), "[true,[true],null]");

  ww_json *object = ww_object();
  for (int i = 0; i < 1000; i++)
    ww_put(object, ww_format("\"%d", i), ww_int(i));
  CHECK(ww_as_object(object).len == 1000 && ww_as_int(ww_get(object, "\"999")) == 999);
  ww_push(object, ww_null());
  EXPECT(append_json(array), "* can only be pushed to an array*");
}

static void test_output_is_valid_utf8(void) {
  static const char *const invalid_inputs[] = {"\x80",
                                               "\xc0\x80",
                                               "\xc3",
                                               "\xc3z",
                                               "\xe0\x80\x80",
                                               "\xed\xa0\x80",
                                               "\xf0\x80\x80\x80",
                                               "\xf4\x90\x80\x80"};
  for (size_t i = 0; i < sizeof invalid_inputs / sizeof *invalid_inputs; i++)
    EXPECT(append_json(ww_string(invalid_inputs[i])), "* is not valid UTF-8");
  EXPECT(append_json(ww_string("é\u2028😀&")), "\"é\u2028😀&\"");
  EXPECT(ww_log(WW_INFO, "%s", "a\xffé\xc3"), "log 1 a?é?;");
  CHECK(ww_format("%300s", "").len == 300);
}

static void test_digests_come_from_the_host(void) {
  ww_str digest = ww_sha256("abc");
  EXPECT(APPEND_TEXT(digest), "sha256 1 abc");
  digest = ww_hmac_sha256("", "abc");
  EXPECT(APPEND_TEXT(digest), "hmac 1  1 abc");
}

static void test_table_keys_are_strings_or_integers(void) {
  EXPECT(append_json(ww_table_get("t", ww_int(-42))), "[\"-42\",1e400]");
  EXPECT(append_json(ww_table_get("t", ww_parse("-0"))), "[\"0\",1e400]");
  EXPECT(append_json(ww_table_get("t", ww_parse("\"\\u00e9\""))), "[\"é\",1e400]");
  CHECK(!ww_table_get("t", ww_string("")) && !ww_failed());
  EXPECT(append_json(ww_table_get("t", ww_parse("1.5"))), "* must be a string or an integer");
  EXPECT(append_json(ww_table_get("t", NULL)), "* must be a string or an integer");
  EXPECT(append_json(ww_table_get("orders", ww_int(1))), "not listed");
}

// The word-sized copies, comparisons and scans must cover every index of text of every length.
static void test_every_byte_of_a_string_is_read(void) {
  for (size_t len = 1; len < 20; len++) {
    for (size_t index = 0; index < len; index++) {
      char *text = memset(ww_alloc(len), 'a', len);
      const ww_json *plain = ww_string(ww_slice(text, len));
      CHECK(ww_is(plain, ww_slice(text, len)));
      for (const char *special = "\"\\\x1f"; *special; special++) {
        text[index] = *special;
        CHECK(!ww_is(plain, ww_slice(text, len)));
        CHECK(ww_is(ww_parse(ww_string(ww_slice(text, len))->text), ww_slice(text, len)));
      }
      text[index] = '\x80';
      CHECK(!ww_is_utf8(ww_slice(text, len)));
    }
  }
}

void run_tests(void) {
  test_dump_is_compact_with_minimal_escapes();
  test_parse_rejects_invalid_json();
  test_last_duplicate_key_wins();
  test_number_parsing_matches_strtod();
  test_integers_are_exact_or_fail();
  test_doubles_round_trip();
  test_fractions_match_printf();
  test_append_after_dump();
  test_output_is_valid_utf8();
  test_digests_come_from_the_host();
  test_table_keys_are_strings_or_integers();
  test_every_byte_of_a_string_is_read();
  ww_arena_reset();
}
