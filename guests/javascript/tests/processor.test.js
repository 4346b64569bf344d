import assert from "node:assert/strict";
import { test } from "node:test";
import { defineProcessor } from "../sdk/processor.js";
import { emit, table } from "../sdk/wasmweir.js";
import { createBatch, customerRows, fireTimer, runProcessor } from "./host.js";

const LARGE_ID = "9007199254740993";
/** Rounds to the same double as LARGE_ID. */
const ROUNDED_ID = "9007199254740992";

const doNothing = () => {};
const emitState = (state) => emit([state.value, state.timer]);
const createSetter = (value) => (state) => {
  state.value = value;
};
const createAppender = (item) => (state) => void state.value.push(item);

/** Calls each `fn(state, value)` for one record of the same key, in one batch. */
function runFunctions(functions, { json = null, timer = null, values = [], reads } = {}) {
  const pending = [...functions];
  const module = defineProcessor({ reads }, ({ value }, state) => pending.shift()(state, value));
  const envelopes = createBatch(...functions.map((_, index) => values[index] ?? "{}"));
  const records = envelopes.map((envelope) => ["a", 0, envelope]);
  return runProcessor(module, records, { states: { a: [json, timer] } });
}

test("only changes of the value and the timer are written", () => {
  const steps = [
    [doNothing, ""],
    [createAppender(2), "V[1,2]"],
    [(state) => state.setTimer(new Date(1000)), 'W"1000"'],
    [(state) => state.setTimer(1000), ""],
    [createSetter(0), "V0"],
    [createSetter(0), ""],
    [createSetter(undefined), "Vnull"],
    [createSetter(""), 'V""'],
    [(state) => state.clear(), "Vnull w"],
    [(state) => state.clear(), ""],
  ];
  assert.deepEqual(
    runFunctions(
      steps.map(([fn]) => fn),
      { json: "[1]" },
    ),
    steps.map(([, expected]) => expected),
  );
});

test("the next record gets the value as if it were stored", () => {
  const shared = [];
  const outputs = runFunctions([
    createSetter(new Map([["a", [shared, shared, new Date(0)]]])),
    (state) => void state.value.a[0].push(typeof state.value.a[2]),
    createSetter(-0),
    (state) => emit(Object.is(state.value, 0)),
  ]);
  assert.equal(outputs[1], 'V{"a":[["string"],[],"1970-01-01T00:00:00.000Z"]}');
  assert.deepEqual([outputs[3], shared], ["Jtrue", []]);
});

test("a generator's changes are stored, and do not affect its earlier events", () => {
  function* appendTwice(state) {
    for (const item of [1, 2]) {
      yield emit(state.value);
      state.value.push(item);
    }
  }
  assert.deepEqual(runFunctions([appendTwice], { json: "[]" }), ["J[] J[1] V[1,2]"]);
});

test("a failure restores the state for later records", () => {
  for (const [message, fail] of [
    [/TypeError/, (state) => state.missing.member],
    [/a processor must return events/, () => 1],
    [/not a Promise/, async () => {}],
    [/NaN/, () => emit({ n: Number.NaN })],
    [/a timer must be/, (state) => state.setTimer(1.5)],
    [/a timer must be/, (state) => void Object.assign(state, { timer: "1" })],
    [/state.value cannot be stored: .*Infinity/, createSetter(1 / 0)],
    [/state.value cannot be stored: .*Set/, createSetter([new Set()])],
    [/state.value cannot be stored: .*circular/, (state) => void state.value.push(state.value)],
  ]) {
    const mutateAndFail = (state) => {
      state.value.push(3);
      state.setTimer(9);
      return fail(state);
    };
    const functions = [createAppender(2), mutateAndFail, emitState];
    const [, failure, next] = runFunctions(functions, { json: "[1]", timer: 5 });
    assert.match(failure, message);
    assert.equal(next, "J[[1,2],5]");
  }
});

test("a projection cannot be stored", () => {
  for (const wrap of [(value) => value, (value) => ({ last: [value] })]) {
    const store = (state, value) => createSetter(wrap(value))(state);
    const options = { reads: ["value.id"], values: ['{"id":1}', "{}", `{"id":${LARGE_ID}}`] };
    for (const output of runFunctions([store, store, store], options)) {
      assert.match(output, /^!.*state.value .* only the paths in `reads`/);
    }
  }
});

test("a value keeps its inexact numbers and its member order", () => {
  const json = `[{"b":1,"7":${LARGE_ID}},1e400]`;
  assert.deepEqual(runFunctions([doNothing, createAppender(1)], { json }), [
    "",
    `V${json.slice(0, -1)},1]`,
  ]);
  const store = (state, value) => createSetter(value)(state);
  for (const setLargeId of [store, createSetter(BigInt(LARGE_ID))]) {
    assert.deepEqual(runFunctions([setLargeId, emitState], { values: [LARGE_ID] }), [
      `V${LARGE_ID}`,
      `J[${LARGE_ID},null]`,
    ]);
  }
});

test("a number of the state is never confused with one that rounds to the same double", () => {
  const store = (state, value) => createSetter(value)(state);
  for (const [json, value] of [
    [LARGE_ID, ROUNDED_ID],
    [ROUNDED_ID, LARGE_ID],
  ]) {
    const values = ["{}", value, value];
    const [, unchanged, stored] = runFunctions([doNothing, doNothing, store], { json, values });
    assert.equal(unchanged, "");
    assert.match(stored, /^!.*ambiguous/);
  }
  customerRows.set("a", LARGE_ID);
  const readRow = () => void table("customers").get("a");
  assert.match(runFunctions([readRow], { json: ROUNDED_ID })[0], /^!.*ambiguous/);
});

test("the state version is 1, and a timer or a migration fails, by default", () => {
  const module = defineProcessor({}, doNothing);
  const { migration } = module;
  assert.deepEqual([migration.getStateVersion(), migration.canMigrate()], [1, false]);
  assert.throws(() => migration.migrate(1, "1"), { payload: /no `migrate` option/ });
  assert.match(fireTimer(module, "a", 5, "1"), /^!.*no `onTimer` option/);
});

test("a migration clears a value with null, but not with undefined", () => {
  const { migration } = defineProcessor({ migrate: (value) => value.next }, doNothing);
  assert.equal(migration.migrate(1, '{"next":null}'), "null");
  assert.throws(() => migration.migrate(1, "{}"), { payload: /must return the new value/ });
});

test("invalid options fail the build", () => {
  for (const [options, message] of [
    ...[0, 1.5, 2 ** 32, "2"].map((stateVersion) => [{ stateVersion }, /`stateVersion` must be/]),
    [{ onTimer: 1 }, /`onTimer` must be a function/],
    [{ migrate: null }, /`migrate` must be a function/],
    [{ ontimer: doNothing }, /unknown option `ontimer`.*`onTimer`/],
  ]) {
    assert.throws(() => defineProcessor(options, doNothing), message);
  }
});
