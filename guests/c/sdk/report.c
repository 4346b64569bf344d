// Formatted text: failures, log lines and ww_format.
#include "internal.h"

#include <stdarg.h>
#include <stdio.h>

static ww_str failure;

static ww_str format_text(const char *format, va_list arguments) {
  char stack_buffer[256];
  va_list arguments_copy;
  va_copy(arguments_copy, arguments);
  int written = vsnprintf(stack_buffer, sizeof stack_buffer, format, arguments);
  size_t len = written < 0 ? 0 : (size_t)written;
  char *text = ww_alloc(len + 1);
  if (len < sizeof stack_buffer)
    ww_copy(text, ww_slice(stack_buffer, len));
  else
    vsnprintf(text, len + 1, format, arguments_copy);
  va_end(arguments_copy);
  return ww_slice(text, len);
}

// Replaces invalid UTF-8 bytes with `?`, so that the message can still be reported.
static ww_str format_message(const char *format, va_list arguments) {
  ww_str message = format_text(format, arguments);
  char *text = (char *)message.ptr;
  for (size_t offset = 0; offset < message.len; offset++) {
    offset += ww_get_valid_utf8_length(ww_slice(text + offset, message.len - offset));
    if (offset < message.len)
      text[offset] = '?';
  }
  return message;
}

ww_str ww_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  ww_str text = format_text(format, arguments);
  va_end(arguments);
  return text;
}

void ww_log(ww_level level, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  bindings_string_t message = ww_to_wit(format_message(format, arguments));
  va_end(arguments);
  wasmweir_guest_logging_log((unsigned)level < WW_ERROR ? (uint8_t)level : WW_ERROR, &message);
}

bool ww_fail(const char *format, ...) {
  if (!ww_failed()) {
    va_list arguments;
    va_start(arguments, format);
    failure = format_message(format, arguments);
    va_end(arguments);
  }
  return false;
}

bool ww_failed(void) {
  return failure.ptr != NULL;
}

bool ww_take_failure(bindings_string_t *message) {
  if (!ww_failed())
    return false;
  *message = ww_to_wit(failure);
  failure.ptr = NULL;
  return true;
}
