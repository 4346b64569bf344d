// A mock host for native builds of the SDK. Calls go through the generated bindings, so that the
// sanitizers also check the ownership of arguments and results.
#ifndef TESTS_HOST_H
#define TESTS_HOST_H

#include "bindings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT(name) __wasm_export_exports_wasmweir_guest_##name

uint8_t *EXPORT(setup_init)(uint8_t *config, size_t len);
void EXPORT(setup_init_post_return)(uint8_t *result);

/// Appends to the transcript, which the tests compare with a pattern.
void append_format(const char *format, ...) __attribute__((format(printf, 1, 2)));
/// Appends text or bytes to the transcript, with unprintable bytes formatted as <ff>.
void append_bytes(const void *bytes, size_t len);
#define APPEND_TEXT(text) append_bytes((text).ptr, (text).len)

/// Compares the transcript with a pattern in which `*` is any text, and clears it.
void expect_transcript(const char *pattern, const char *file, int line);
#define EXPECT(action, pattern) ((void)(action), expect_transcript(pattern, __FILE__, __LINE__))
#define CHECK(condition)                                                                           \
  EXPECT(append_format("%s", (condition) ? "true" : "not " #condition), "true")

/// Returns a copy of `text` from malloc, not NUL-terminated, as the host would pass it.
bindings_string_t allocate_argument(const char *text);
/// Calls setup.init, and appends the declared paths, `all` or the error to the transcript.
void run_init(const char *config);
/// Each test file defines this.
void run_tests(void);

#endif
