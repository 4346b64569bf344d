// Runs conformance/decoder.
#include "host.h"

uint8_t *EXPORT(decoder_decode)(uint8_t *topic, size_t topic_len, uint8_t *records, size_t count);
void EXPORT(decoder_decode_post_return)(uint8_t *result);

static exports_wasmweir_guest_decoder_encoded_t build_record(const char *header,
                                                             const char *value) {
  wasmweir_guest_types_header_t *headers = calloc(2, sizeof *headers);
  headers[0] = (wasmweir_guest_types_header_t){.name = allocate_argument(header)};
  headers[1] = (wasmweir_guest_types_header_t){allocate_argument("b"),
                                               {true, {.val.text = allocate_argument("1")}}};
  bindings_string_t bytes = allocate_argument(value);
  return (exports_wasmweir_guest_decoder_encoded_t){{headers, 2}, {bytes.ptr, bytes.len}};
}

// Decodes a batch of the given record and a valid record.
static void run_decoder(const char *header, const char *value) {
  exports_wasmweir_guest_decoder_encoded_t *records = calloc(2, sizeof *records);
  records[0] = build_record(header, value);
  records[1] = build_record("", "z");
  bindings_string_t topic = allocate_argument("t");
  uint8_t *return_area = EXPORT(decoder_decode)(topic.ptr, topic.len, (uint8_t *)records, 2);
  const exports_wasmweir_guest_decoder_list_result_list_string_string_t *results =
      (void *)return_area;
  for (size_t i = 0; i < results->len; i++) {
    exports_wasmweir_guest_decoder_result_list_string_string_t result = results->ptr[i];
    if (result.is_err)
      APPEND_TEXT(result.val.err);
    for (size_t j = 0; !result.is_err && j < result.val.ok.len; j++)
      APPEND_TEXT(result.val.ok.ptr[j]);
    append_format(";");
  }
  EXPORT(decoder_decode_post_return)(return_area);
}

#define LINE(text) "{\"topic\":\"t\",\"line\":\"" text "\"}"

void run_tests(void) {
  EXPECT(run_init("{}"), "all");
  EXPECT(run_decoder("a", "x\n\ny\r\n"), LINE("x") LINE("y\\r") ";" LINE("z") ";");
  EXPECT(run_decoder("a", ""), ";" LINE("z") ";");
  EXPECT(run_decoder("fail", "x"), "asked to fail;" LINE("z") ";");
  EXPECT(run_decoder("a", "x\n\xff"), "module.c:*: line is not valid UTF-8;" LINE("z") ";");
}
