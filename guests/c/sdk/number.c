// Number parsing and formatting. A number that is passed on keeps its source text.
#include "internal.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

// Every integer below this magnitude is exactly representable as a double.
static const double exact_integer_limit = 0x1p53;

// Appends the digits at `cursor` to `value`, and returns their end. `value` wraps beyond 19 digits.
static const char *read_digits(const char *cursor, const char *end, uint64_t *value) {
  for (; cursor < end && ww_is_digit(*cursor); cursor++)
    *value = *value * 10 + (uint64_t)(*cursor - '0');
  return cursor;
}

double ww_as_number_(const ww_json *json, const char *site) {
  if (json && json->tag == WW_TAG_INTEGER)
    return (double)json->integer;
  if (json && json->tag == WW_TAG_NUMBER && json->origin == WW_ORIGIN_SLOT)
    return json->number;
  if (!ww_expect_type(json, WW_NUMBER, site))
    return 0;
  bool negative = json->text.ptr[0] == '-';
  const char *start = json->text.ptr + negative;
  const char *end = json->text.ptr + json->text.len;
  // Up to 15 digits and a power of ten are both exact, so their quotient is correctly rounded.
  if (end - start <= 15) {
    uint64_t digits = 0;
    const char *point = read_digits(start, end, &digits);
    if (point == end || (*point == '.' && read_digits(point + 1, end, &digits) == end)) {
      double scale = 1;
      for (ptrdiff_t decimals = end - point - 1; decimals > 0; decimals--)
        scale *= 10;
      double value = (double)digits / scale;
      return negative ? -value : value;
    }
  }
  return strtod(ww_cstr(json->text), NULL);
}

static bool is_exact_integer(double value) {
  return fabs(value) < exact_integer_limit && value == trunc(value);
}

int64_t ww_as_int_(const ww_json *json, const char *site) {
  if (json && json->tag == WW_TAG_INTEGER)
    return json->integer;
  if (!ww_expect_type(json, WW_NUMBER, site))
    return 0;
  bool negative = json->text.ptr[0] == '-';
  const char *start = json->text.ptr + negative;
  const char *end = json->text.ptr + json->text.len;
  uint64_t digits = 0;
  if (end - start <= 19 && read_digits(start, end, &digits) == end &&
      digits <= (uint64_t)INT64_MAX + negative)
    return (int64_t)(negative ? 0 - digits : digits);
  // Other notations, such as 1.0 and 1E+2.
  double value = ww_as_number_(json, site);
  if (is_exact_integer(value))
    return (int64_t)value;
  ww_fail("%s is not a 64-bit integer", site);
  return 0;
}

const ww_json *ww_int(int64_t value) {
  enum { MAX_LENGTH = sizeof "-9223372036854775808" - 1 };
  char *end = (char *)ww_alloc(MAX_LENGTH) + MAX_LENGTH;
  char *cursor = end;
  uint64_t rest = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
  do {
    *--cursor = (char)('0' + rest % 10);
    rest /= 10;
  } while (rest > 0);
  if (value < 0)
    *--cursor = '-';
  return ww_new_scalar(WW_TAG_NUMBER, ww_slice(cursor, (size_t)(end - cursor)));
}

// Formats a non-integer of magnitude 2^-7 or more with the fewest digits that round-trip, by Steele
// and White's algorithm. In that range the fraction times 10 fits 64 bits.
static ww_str format_fixed_point(double value) {
  enum { MAX_FRACTION_DIGITS = 19, SCALE = 60 };
  const uint64_t one = UINT64_C(1) << SCALE;
  double magnitude = fabs(value);
  ww_str integer = ww_int((int64_t)magnitude)->text;
  char *start = ww_alloc(integer.len + sizeof "-." + MAX_FRACTION_DIGITS);
  *start = '-';
  char *out = ww_copy(start + (value < 0), integer);
  *out++ = '.';
  uint64_t fraction = (uint64_t)((magnitude - trunc(magnitude)) * (double)one);
  // Half the distance to the next double. Any text within this margin parses as `value`.
  uint64_t margin = UINT64_C(1) << (SCALE + ilogb(magnitude) - DBL_MANT_DIG);
  for (;;) {
    fraction *= 10, margin *= 10;
    uint64_t digit = fraction >> SCALE;
    fraction %= one;
    bool is_last = fraction < margin || fraction + margin > one;
    bool rounds_up = is_last && fraction + digit % 2 > one / 2;
    *out++ = (char)('0' + digit + rounds_up);
    if (is_last)
      return ww_slice(start, (size_t)(out - start));
  }
}

static ww_str format_with_printf(double value) {
  // 17 digits always round-trip, but would format 0.1 as 0.10000000000000001.
  for (int precision = 15;; precision++) {
    ww_str text = ww_format("%.*g", precision, value);
    if (precision == 17 || strtod(ww_cstr(text), NULL) == value)
      return text;
  }
}

const ww_json *ww_number_(double value, const char *site) {
  if (!isfinite(value)) {
    ww_fail("%s is not finite, so JSON cannot represent it", site);
    return NULL;
  }
  if (is_exact_integer(value))
    return ww_int((int64_t)value);
  // printf and strtod are slow in WebAssembly, which emulates their long double.
  bool is_fixed_point = fabs(value) >= 0x1p-7 && fabs(value) < exact_integer_limit;
  ww_str text = is_fixed_point ? format_fixed_point(value) : format_with_printf(value);
  ww_json *json = ww_new_scalar(WW_TAG_NUMBER, text);
  json->number = value;
  json->origin = WW_ORIGIN_SLOT;
  return json;
}
