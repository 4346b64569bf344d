// Tests slot reads, and the order of and guards on mapper output.
#include "sdk/wasmweir.h"
#include "slots_host.h"

static void (*mapper)(const ww_json *value);

void ww_setup(const ww_json *config) {
  (void)config;
  ww_reads("value.part.id", "value[\"a.b\"]", "value.items[1]");
}

void ww_map(const ww_record *record) {
  mapper(record->value);
}

static void run_with_mapper(void (*function)(const ww_json *value)) {
  mapper = function;
  run_batch("[{\"value\":{\"part\":{\"id\":9007199254740993},\"a.b\":{\"c\":[ 2 "
            "]},\"items\":[{},{\"d\":3}]}}]");
}

static void emit_value(const ww_json *value) {
  ww_emit(value);
}
static void nest_value(const ww_json *value) {
  ww_put(ww_object(), "order", value);
}
static void list_members(const ww_json *value) {
  ww_as_object(value);
}
static void move_part(const ww_json *value) {
  ww_set_field(ww_emit_unchanged(), "value.moved", ww_get(value, "part"));
}
static void dump_value(const ww_json *value) {
  ww_dump(value);
}
static void push_value(const ww_json *value) {
  ww_push(ww_array(), value);
}

static void emit_first_item(const ww_json *value) {
  ww_emit(ww_as_array(ww_get(value, "items")).at[0]);
}

static void read_slots(const ww_json *value) {
  CHECK(ww_as_int(ww_get(ww_get(value, "part"), "id")) == 9007199254740993);
  CHECK(ww_type_of(value) == WW_OBJECT && !ww_get(value, "id") && !ww_get(value, "undeclared"));
}

static void emit_complete_values(const ww_json *value) {
  ww_emit(ww_get(ww_get(value, "part"), "id"));
  ww_emit(ww_get(ww_get(value, "a.b"), "c"));
  ww_emit(ww_as_array(ww_get(value, "items")).at[1]);
  ww_emit(ww_as_array(ww_get(value, "items")).at[0]);
  ww_emit(ww_parse("[4]"));
}

static void set_invalid_utf8_key(const ww_json *value) {
  (void)value;
  ww_set_key(ww_emit_unchanged(), "\xff");
}

static void edit_earlier_events(const ww_json *value) {
  (void)value;
  char name[] = "a";
  ww_event *first = ww_set_name(ww_emit_unchanged(), name);
  name[0] = 'b';
  ww_event *second = ww_emit_bytes(name);
  ww_remove_key(first);
  ww_event *third = ww_emit_tombstone();
  ww_set_tag(second, "t", name);
  ww_set_key(third, "3");
  ww_set_key(first, "1");
}

static void declare_path_after_setup(const ww_json *value) {
  (void)value;
  ww_reads("key");
}

#define PROJECTION_ERROR "!(* contains only the declared paths: use field edits*)."

void run_tests(void) {
  EXPECT(run_init("{}"), "value.part.id;value[\"a.b\"];value.items[1];");
  set_tree(
      (const tree_node[]){{"", 5}, {"value", 4}, {"part", 1}, {"id", 0}, {"a.b", 0}, {"items", 0}});
  EXPECT(run_with_mapper(read_slots), ".");
  EXPECT(run_with_mapper(emit_value), PROJECTION_ERROR);
  EXPECT(run_with_mapper(nest_value), PROJECTION_ERROR);
  EXPECT(run_with_mapper(list_members), PROJECTION_ERROR);
  EXPECT(run_with_mapper(move_part), PROJECTION_ERROR);
  EXPECT(run_with_mapper(dump_value), PROJECTION_ERROR);
  EXPECT(run_with_mapper(push_value), PROJECTION_ERROR);
  EXPECT(run_with_mapper(emit_complete_values),
         "J(9007199254740993)J([ 2 ])J({\"d\":3})J({})J([4]).");
  EXPECT(run_with_mapper(set_invalid_utf8_key), "!(* is not valid UTF-8).");
  EXPECT(run_with_mapper(edit_earlier_events), "UE(a)kK(1)B(b)N(t)G(b)TK(3).");
  EXPECT(run_with_mapper(declare_path_after_setup), "!(ww_reads must be called from ww_setup).");

  // A value that is not an object is passed whole, even at an inner node.
  mapper = emit_value;
  EXPECT(run_batch("[{\"value\":[1.10]},{\"value\":{}},{\"value\":null}]"),
         "J([1.10])." PROJECTION_ERROR "J(null).");

  // The nodes that are parsed from one record's slot are not reused for the next record.
  mapper = emit_first_item;
  EXPECT(run_batch("[{\"value\":{\"items\":[1]}},{\"value\":{\"items\":[\"\\u0061\"]}}]"),
         "J(1).J(\"\\u0061\").");
}
