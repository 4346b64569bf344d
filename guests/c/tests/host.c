#include "host.h"

#include <fnmatch.h>
#include <stdarg.h>

static char transcript[4096];
static int failures;

void append_format(const char *format, ...) {
  size_t len = strlen(transcript);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(transcript + len, sizeof transcript - len, format, arguments);
  va_end(arguments);
}

void append_bytes(const void *bytes, size_t len) {
  for (size_t i = 0; i < len; i++) {
    uint8_t byte = ((const uint8_t *)bytes)[i];
    append_format(byte < ' ' || byte > 0xf4 ? "<%02x>" : "%c", byte);
  }
}

void expect_transcript(const char *pattern, const char *file, int line) {
  char glob[2 * sizeof transcript];
  char *out = glob;
  for (const char *cursor = pattern; *cursor; *out++ = *cursor++) {
    if (strchr("[]?\\", *cursor))
      *out++ = '\\';
  }
  *out = '\0';
  if (fnmatch(glob, transcript, 0) != 0) {
    fprintf(stderr, "%s:%d:\n  expected %s\n  actual   %s\n", file, line, pattern, transcript);
    failures++;
  }
  transcript[0] = '\0';
}

bindings_string_t allocate_argument(const char *text) {
  size_t len = strlen(text);
  // For an empty argument, cabi_realloc returns a pointer that must not be freed.
  static uint8_t placeholder;
  return (bindings_string_t){len ? memcpy(malloc(len), text, len) : &placeholder, len};
}

// Memory allocated in ww_setup is never freed, by design.
void __lsan_disable(void);
void __lsan_enable(void);

void run_init(const char *config) {
  __lsan_disable();
  bindings_string_t text = allocate_argument(config);
  uint8_t *return_area = EXPORT(setup_init)(text.ptr, text.len);
  const exports_wasmweir_guest_setup_result_option_list_string_string_t *result =
      (void *)return_area;
  if (result->is_err) {
    append_format("error ");
    APPEND_TEXT(result->val.err);
  } else if (!result->val.ok.is_some) {
    append_format("all");
  } else {
    for (size_t i = 0; i < result->val.ok.val.len; i++) {
      APPEND_TEXT(result->val.ok.val.ptr[i]);
      append_format(";");
    }
  }
  EXPORT(setup_init_post_return)(return_area);
  __lsan_enable();
}

void __wasm_import_wasmweir_guest_logging_log(int32_t level, uint8_t *message, size_t len) {
  append_format("log %d ", level);
  append_bytes(message, len);
  append_format(";");
}

// The mock digests quote their arguments, so that a test can check what the host received.
void __wasm_import_wasmweir_guest_crypto_sha256(int32_t tag, uint8_t *message, size_t len,
                                                uint8_t *result) {
  char digest[256];
  snprintf(digest, sizeof digest, "sha256 %d %.*s", tag, (int)len, message);
  *(bindings_string_t *)result = allocate_argument(digest);
}

void __wasm_import_wasmweir_guest_crypto_hmac_sha256(int32_t secret_tag, uint8_t *secret,
                                                     size_t secret_len, int32_t tag,
                                                     uint8_t *message, size_t len,
                                                     uint8_t *result) {
  char digest[256];
  snprintf(digest, sizeof digest, "hmac %d %.*s %d %.*s", secret_tag, (int)secret_len, secret, tag,
           (int)len, message);
  *(bindings_string_t *)result = allocate_argument(digest);
}

// Only the table `t` is listed. Each row quotes its key, and the empty key has no row.
void __wasm_import_wasmweir_guest_tables_get(uint8_t *table, size_t table_len, uint8_t *key,
                                             size_t key_len, uint8_t *result) {
  char row[256];
  snprintf(row, sizeof row, "[\"%.*s\",1e400]", (int)key_len, key);
  // The result and the option each start with a discriminant, padded to a word.
  result[0] = table_len != 1 || table[0] != 't';
  result[sizeof(void *)] = key_len > 0;
  if (result[0])
    *(bindings_string_t *)(result + sizeof(void *)) = allocate_argument("not listed");
  else if (key_len > 0)
    *(bindings_string_t *)(result + 2 * sizeof(void *)) = allocate_argument(row);
}

int main(void) {
  run_tests();
  return failures > 0;
}
