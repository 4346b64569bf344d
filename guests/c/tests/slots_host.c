#include "slots_host.h"

#include <errno.h>

#ifdef TEST_FILTER
#define PROCESS __wasm_export_exports_wasmweir_slots_filter_select
#define POST_RETURN __wasm_export_exports_wasmweir_slots_filter_select_post_return
#elif defined(TEST_PROCESSOR)
#define PROCESS __wasm_export_exports_wasmweir_slots_processor_process
#define POST_RETURN __wasm_export_exports_wasmweir_slots_processor_process_post_return
#else
#define PROCESS __wasm_export_exports_wasmweir_slots_mapper_transform
#define POST_RETURN __wasm_export_exports_wasmweir_slots_mapper_transform_post_return
#endif

void POST_RETURN(uint8_t *result);

static const tree_node *tree = &(const tree_node){"", 0};

static struct {
  char bytes[1 << 16];
  uint32_t table_size, size;
} input;

void set_tree(const tree_node *nodes) {
  tree = nodes;
}

static void write_table(const void *bytes, size_t len) {
  memcpy(input.bytes + input.table_size, bytes, len);
  input.table_size += len;
}

static void write_u32(uint32_t value) {
  write_table(&value, sizeof value);
}

// Appends to the text, and writes its offset to the table.
static void write_text(const char *text, size_t len) {
  write_u32(input.size);
  memcpy(input.bytes + input.size, text, len);
  input.size += len;
}

// Returns the separator or closing bracket after the value or name at `cursor`.
static const char *skip_value(const char *cursor) {
  for (int depth = 0; depth > 0 || !strchr(",:]}", *cursor); cursor++) {
    depth += (*cursor == '[' || *cursor == '{') - (*cursor == ']' || *cursor == '}');
    if (*cursor == '"') {
      for (cursor++; *cursor != '"'; cursor++)
        cursor += *cursor == '\\';
    }
  }
  return cursor;
}

static const char *find_member(const char *object, const char *name) {
  size_t len = strlen(name);
  for (const char *cursor = object; *cursor != '}' && cursor[1] == '"';) {
    const char *value = skip_value(cursor + 1) + 1;
    if ((size_t)(value - cursor) == len + 4 && strncmp(cursor + 2, name, len) == 0)
      return value;
    cursor = skip_value(value);
  }
  return NULL;
}

static uint32_t get_leaf_tag(const char *text, size_t len, void *number) {
  static const char first_characters[] = " nft  \" [{";
  const char *found = strchr(first_characters, *text);
  if (found)
    return (uint32_t)(found - first_characters) + (*text == '"' && memchr(text, '\\', len));
  char *end;
  errno = 0;
  int64_t integer = strtoll(text, &end, 10);
  double nearest = strtod(text, NULL);
  bool is_integer = errno == 0 && end == text + len && strncmp(text, "-0", 2) != 0;
  memcpy(number, is_integer ? (void *)&integer : &nearest, 8);
  return is_integer ? 4 : 5;
}

// `value` is a null pointer if it is missing.
static void write_slots(const tree_node *node, const char *value) {
  bool is_projection = value && *value == '{' && node->descendant_count > 0;
  size_t len = value && !is_projection ? (size_t)(skip_value(value) - value) : 0;
  char number[8] = {0};
  write_text(value ? value : "", len);
  write_u32(len * 16 + (is_projection ? 10 : value ? get_leaf_tag(value, len, number) : 0));
  write_table(number, sizeof number);
  for (const tree_node *child = node + 1; child <= node + node->descendant_count;
       child += child->descendant_count + 1) {
    const char *member = is_projection ? find_member(value, child->name) : NULL;
    write_slots(child, !member && node == tree ? "null" : member);
  }
}

static void encode_batch(const char *envelopes) {
  uint32_t node_count = tree->descendant_count + 1, record_count = 0;
  for (const char *cursor = envelopes; cursor[1] == '{'; cursor = skip_value(cursor + 1))
    record_count++;
  input.table_size = 0;
  input.size = 8 + node_count * (12 + 16 * record_count);
  write_u32(node_count);
  write_u32(record_count);
  for (const tree_node *node = tree; node < tree + node_count; node++) {
    write_text(node->name, strlen(node->name));
    write_u32(strlen(node->name));
    write_u32(node->descendant_count);
  }
  for (const char *cursor = envelopes; cursor[1] == '{'; cursor = skip_value(cursor + 1))
    write_slots(tree, cursor + 1);
}

static bindings_list_u8_t copy_input(void) {
  return (bindings_list_u8_t){memcpy(malloc(input.size), input.bytes, input.size), input.size};
}

static void append_operations(uint8_t *return_area) {
  const bindings_list_u8_t *output = (void *)return_area;
  for (size_t offset = 0; offset < output->len;) {
    uint8_t code = output->ptr[offset++];
    append_format("%c", code);
    if (strchr(".UTkw", code))
      continue;
    uint32_t len;
    memcpy(&len, output->ptr + offset, sizeof len);
    append_format("(");
    append_bytes(output->ptr + offset + sizeof len, len);
    append_format(")");
    offset += sizeof len + len;
  }
  POST_RETURN(return_area);
}

#ifdef TEST_PROCESSOR
uint8_t *PROCESS(uint8_t *batch, size_t len, uint8_t *states, size_t states_len);
uint8_t *EXPORT(migration_migrate)(int32_t version, uint8_t *state, size_t len);
void EXPORT(migration_migrate_post_return)(uint8_t *result);

static void encode_states(const key_state *keys, const char *key_indexes, bool is_timer_batch) {
  uint32_t key_count = 0, record_count = strlen(key_indexes);
  while (keys[key_count].key)
    key_count++;
  input.table_size = 0;
  input.size = 16 + 24 * key_count + 16 * record_count;
  write_table((uint32_t[]){key_count, record_count, is_timer_batch, 0}, 16);
  for (const key_state *key = keys; key->key; key++) {
    write_text(key->key, strlen(key->key));
    write_u32(strlen(key->key));
    write_text(key->value, strlen(key->value));
    write_u32(strlen(key->value));
    write_table(&key->timer, sizeof key->timer);
  }
  for (uint32_t index = 0; index < record_count; index++)
    write_table((int64_t[]){key_indexes[index] - '0', 1000 + index}, 16);
}

void run_processor(const key_state *keys, const char *key_indexes, const char *envelopes) {
  encode_states(keys, key_indexes, !envelopes);
  bindings_list_u8_t states = copy_input(), batch = {allocate_argument("").ptr, 0};
  if (envelopes) {
    encode_batch(envelopes);
    batch = copy_input();
  }
  append_operations(PROCESS(batch.ptr, batch.len, states.ptr, states.len));
}

void run_migration(int32_t version, const char *value) {
  bindings_string_t text = allocate_argument(value);
  uint8_t *return_area = EXPORT(migration_migrate)(version, text.ptr, text.len);
  append_format("%s", return_area[0] ? "error " : "");
  APPEND_TEXT(*(bindings_string_t *)(return_area + sizeof(void *)));
  EXPORT(migration_migrate_post_return)(return_area);
}
#else
uint8_t *PROCESS(uint8_t *batch, size_t len);

void run_batch(const char *envelopes) {
  encode_batch(envelopes);
  bindings_list_u8_t batch = copy_input();
  append_operations(PROCESS(batch.ptr, batch.len));
}
#endif
