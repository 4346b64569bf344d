// The states of a batch. The module modifies a copy, so a failure needs no rollback.
#include "state.h"

typedef struct __attribute__((packed)) {
  uint32_t key_offset, key_length, value_offset, value_length;
  int64_t timer;
} input_key;

typedef struct __attribute__((packed)) {
  uint32_t key_index, padding;
  int64_t time;
} input_record;

/// A key's state after its latest record that succeeded.
typedef struct {
  ww_str key;
  /// Its text is empty for no value. Until `output_offset` is set, it has only its text.
  ww_json value;
  /// The offset in ww_output of the value's text, or 0 while that is in the input.
  size_t output_offset;
  int64_t timer;
} committed_state;

static ww_buffer keys = {.is_persistent = true}; // of committed_state
static const input_record *next_record;

static struct {
  /// A null pointer outside ww_process and ww_on_timer.
  committed_state *committed;
  const ww_json *loaded_value;
  ww_state state;
} current;

ww_states_header ww_read_states(const char *states) {
  ww_states_header header = *(const ww_states_header *)states;
  const input_key *key = (const input_key *)(states + sizeof header);
  keys.size = 0;
  for (uint32_t index = 0; index < header.key_count; index++, key++) {
    *WW_ADD(&keys, committed_state) =
        (committed_state){.key = {states + key->key_offset, key->key_length},
                          .value.text = {states + key->value_offset, key->value_length},
                          .timer = key->timer};
  }
  next_record = (const input_record *)key;
  return header;
}

// Returns a node for `text` with the type and decoded number of `json`, but without its children.
static const ww_json *copy_node(const ww_json *json, ww_str text) {
  ww_json *copy = ww_new_scalar(json->tag, text);
  bool is_container = json->tag == WW_TAG_ARRAY || json->tag == WW_TAG_OBJECT;
  copy->origin = is_container ? WW_ORIGIN_SLOT : json->origin;
  copy->integer = json->integer;
  return copy;
}

const ww_json *ww_read_stored_value(ww_str text) {
  if (*text.ptr != '[' && *text.ptr != '{')
    return ww_parse_(text, "a stored state");
  return copy_node(&(ww_json){.tag = *text.ptr == '[' ? WW_TAG_ARRAY : WW_TAG_OBJECT}, text);
}

static const ww_json *load_value(const committed_state *committed) {
  ww_str text = committed->value.text;
  if (text.len == 0)
    return NULL;
  if (committed->output_offset == 0)
    return ww_read_stored_value(text);
  // The text is copied, because ww_output moves when it grows.
  text.ptr = ww_output.ptr + committed->output_offset;
  return copy_node(&committed->value, ww_clone(text));
}

const ww_state *ww_load_state(void) {
  input_record record = *next_record++;
  committed_state *committed = (committed_state *)keys.ptr + record.key_index;
  current.committed = committed;
  current.loaded_value = load_value(committed);
  current.state = (ww_state){committed->key, current.loaded_value, record.time, committed->timer};
  return &current.state;
}

static ww_str get_stored_text(const ww_json *value) {
  return value ? value->text : WW_STR("null");
}

void ww_commit_state(void) {
  committed_state *committed = current.committed;
  current.committed = NULL;
  if (ww_failed())
    return;
  const ww_json *value = current.state.value;
  ww_str text = get_stored_text(value);
  if (value != current.loaded_value && !ww_equal(text, get_stored_text(current.loaded_value))) {
    ww_write_operation(&ww_output, 'V', text);
    committed->value = value ? *value : (ww_json){0};
    committed->output_offset = ww_output.size - text.len;
  }
  if (current.state.timer == committed->timer)
    return;
  committed->timer = current.state.timer;
  if (committed->timer == WW_NO_TIMER)
    ww_write_code(&ww_output, 'w');
  else
    ww_write_operation(&ww_output, 'W', ww_int(committed->timer)->text);
}

static ww_state *get_mutable_state(void) {
  if (!current.committed)
    ww_fail("the state can only be changed in ww_process and ww_on_timer");
  return &current.state;
}

void ww_set_state_(const ww_json *json, const char *site) {
  ww_state *state = get_mutable_state();
  if (ww_expect_whole(json, site))
    state->value = json->tag == WW_TAG_NULL ? NULL : copy_node(json, ww_get_text_(json, site));
}

void ww_set_timer(int64_t unix_milliseconds) {
  get_mutable_state()->timer = unix_milliseconds;
}

void ww_clear_timer(void) {
  ww_set_timer(WW_NO_TIMER);
}

void ww_clear_state(void) {
  get_mutable_state()->value = NULL;
  ww_clear_timer();
}
