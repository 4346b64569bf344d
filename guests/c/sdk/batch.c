// Reads a batch of slots, as defined by docs/guests/flat-interface.md in wasmweir's repository.
#include "internal.h"

#include <stdlib.h>

// The parts of the input. Packed, because the buffer guarantees no alignment.
typedef struct __attribute__((packed)) {
  uint32_t node_count, record_count;
} input_header;

typedef struct __attribute__((packed)) {
  uint32_t name_offset, name_length, descendant_count;
} input_node;

typedef struct __attribute__((packed)) {
  uint32_t text_offset, length_and_tag;
  int64_t number_bits;
} input_slot;

ww_buffer ww_output = {.is_persistent = true};

// Returns one ww_json per node of the tree. Each record overwrites their values.
static ww_json *read_tree(const char *input, const input_node *nodes, uint32_t node_count) {
  static ww_buffer tree = {.is_persistent = true};
  tree.size = 0;
  for (const input_node *node = nodes; node < nodes + node_count; node++) {
    *WW_ADD(&tree, ww_json) = (ww_json){.name = {input + node->name_offset, node->name_length},
                                        .span = node->descendant_count + 1};
  }
  return (ww_json *)tree.ptr;
}

static void read_envelope(const ww_json *envelope, ww_record *record) {
  record->key = ww_get(envelope, "key");
  record->headers = ww_get(envelope, "headers");
  record->topic = ww_get(envelope, "topic");
  record->partition = ww_get(envelope, "partition");
  record->offset = ww_get(envelope, "offset");
  record->timestamp = ww_get(envelope, "timestamp");
  record->value = ww_get(envelope, "value");
}

bindings_list_u8_t ww_process_batch(bindings_list_u8_t input,
                                    void (*process_record)(const ww_record *record)) {
  const char *start = (const char *)input.ptr;
  input_header header = *(const input_header *)start;
  const input_node *nodes = (const input_node *)(start + sizeof header);
  const input_slot *slot = (const input_slot *)(nodes + header.node_count);
  ww_json *tree = read_tree(start, nodes, header.node_count);
  ww_record record;
  ww_output.size = 0;
  for (uint32_t index = 0; index < header.record_count; index++) {
    for (ww_json *json = tree; json < tree + header.node_count; json++, slot++) {
      json->text = ww_slice(start + slot->text_offset, slot->length_and_tag / 16);
      json->integer = slot->number_bits;
      json->tag = slot->length_and_tag % 16;
      json->origin = WW_ORIGIN_SLOT;
    }
    // The members of a projected root are never missing, so every record has the same pointers.
    if (index == 0 || tree->tag != WW_TAG_PROJECTION)
      read_envelope(tree, &record);

    size_t record_start = ww_output.size;
    process_record(&record);
    ww_end_record(record_start);
  }
  free(input.ptr);
  return (bindings_list_u8_t){(uint8_t *)ww_output.ptr, ww_output.size};
}
