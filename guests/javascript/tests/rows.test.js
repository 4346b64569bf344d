import assert from "node:assert/strict";
import { test } from "node:test";
import { defineFilter, defineMapper, emit, log, unchanged } from "../sdk/wasmweir.js";
import {
  createBatch,
  encodeRows,
  getFailureMessage,
  getPayloads,
  logEntries,
  runModule,
} from "./host.js";

const reads = ["value.id", "value.customer.id", "value.items[0].sku"];
/** Values whose rows have tags 0, 1 and 2. */
const VALUES = [
  '{"id":1,"customer":{"id":2,"unread":0},"items":[{"sku":3},4]}',
  '{"customer":{"id":2}}',
  '{"id":1e400,"customer":{"id":2}}',
];

test("the mock host encodes rows with each tag", () => {
  assert.deepEqual(JSON.parse(encodeRows(reads, createBatch(...VALUES))), [
    '[["value","id"],["value","customer","id"],["value","items"]]',
    ...[0, 1, 2, [{ sku: 3 }, 4]],
    ...[1, { value: { customer: { id: 2 } } }],
    ...[2, '{"value":{"id":1e400,"customer":{"id":2}}}'],
  ]);
});

test("reads a batch of mixed tags, and builds new objects for each record", () => {
  const records = [];
  const module = defineMapper({ reads }, (record) => {
    records.push(record);
    return emit([record.value.id, record.value.customer.id, record.value.items]);
  });
  const expected = ['[1,2,[{"sku":3},4]]', "[null,2,null]", "[1e400,2,null]"];
  assert.deepEqual(getPayloads(module, ...VALUES, ...VALUES), [...expected, ...expected]);
  assert.equal(new Set(records.map(({ value }) => value.customer)).size, 6);
});

test("an empty `reads` gives an empty envelope", () => {
  assert.deepEqual(getPayloads(defineMapper({ reads: [] }, emit), "1", "2"), ["{}", "{}"]);
});

test("rejects every kind of copy of a projection, at any depth and for each tag", () => {
  const copyWithForIn = (object) => {
    const copy = {};
    for (const name in object) copy[name] = object[name];
    return copy;
  };
  for (const copyObject of [
    (object) => object,
    (object) => ({ wrapped: [object] }),
    (object) => new Map([["a", object]]),
    (object) => ({ ...object }),
    ({ id, ...rest }) => rest,
    (object) => Object.assign({}, object),
    (object) => JSON.stringify({ object }),
    Object.entries,
    Object.values,
    copyWithForIn,
  ]) {
    for (const map of [
      ({ value }) => emit(copyObject(value)),
      ({ value }) => unchanged().set("value.x", copyObject(value.customer)),
      (record) => emit(record),
      ({ value }) => value,
    ]) {
      for (const value of VALUES) {
        assert.match(
          getFailureMessage(defineMapper({ reads }, map), value),
          /field edits.*drop the `reads`/,
        );
      }
    }
  }
});

test("does not guard whole values, headers or a filter's record", () => {
  const echo = defineMapper({ reads }, ({ value }) => emit(value));
  assert.deepEqual(getPayloads(echo, "null", "7", '[{"a":1}]'), ["null", "7", '[{"a":1}]']);
  const whole = defineMapper({ reads: ["value.id", "value"] }, ({ value }) => emit(value));
  assert.deepEqual(getPayloads(whole, ...VALUES), VALUES);
  const headers = defineMapper({ reads: ["headers.a"] }, emit);
  assert.deepEqual(getPayloads(headers, '1,"headers":{"a":"b"}'), ['{"headers":{"a":"b"}}']);
  const filter = defineFilter({ reads }, ({ value }) => Object.keys(value).length > 1);
  assert.deepEqual(runModule(filter, createBatch(...VALUES)).keptIndices, [0, 2]);
});

test("a projection can be logged, and is guarded afterwards", () => {
  const module = defineMapper({ reads }, ({ value }) => {
    log.info(value);
    return emit(value);
  });
  assert.match(getFailureMessage(module, VALUES[1]), /field edits/);
  assert.deepEqual(logEntries.at(-1), ["info", VALUES[1]]);
});

test("member names are never evaluated as code, and never set a prototype", () => {
  for (const name of ['"]; throw 1; //\\\u2028', "__proto__", "constructor", ""]) {
    const options = { reads: [`value[${JSON.stringify(name)}].a`, "value.b"] };
    const values = [{ [name]: { a: 1 }, b: 2 }, { [name]: { a: 1 } }, {}].map((value) =>
      JSON.stringify(value),
    );
    const probe = defineMapper(options, ({ value }) => {
      assert.equal(Object.getPrototypeOf(value), Object.prototype);
      return emit(Object.hasOwn(value, name) && value[name].a);
    });
    assert.deepEqual(getPayloads(probe, ...values), ["1", "1", "false"]);
    const copy = defineMapper(options, ({ value }) => emit(value[name]));
    for (const value of values.slice(0, 2))
      assert.match(getFailureMessage(copy, value), /field edits/);
  }
});
