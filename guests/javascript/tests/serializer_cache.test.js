// A serializer is compiled for the first object of a shape, and serializes later ones.

import assert from "node:assert/strict";
import { test } from "node:test";
import { serializersByFirstName } from "../sdk/serializer_cache.js";
import { defineMapper, emit } from "../sdk/wasmweir.js";
import { createBatch, getFailureMessage, getPayloads, runModule } from "./host.js";

const createMapper = (values) => defineMapper({}, ({ value }) => emit(values[value]));
const serializeValues = (...values) => getPayloads(createMapper(values), ...values.keys());
const serializeCached = (value) =>
  serializersByFirstName[Object.keys(value)[0]]?.(value, Object.keys(value));
const stringifyValues = (values) => values.map((value) => JSON.stringify(value));

/** The message with which `value` fails after a serializer is compiled for `cachedValue`. */
function getFailureAfterCaching(cachedValue, value) {
  const { keptIndices, failures } = runModule(
    createMapper([cachedValue, value]),
    createBatch(0, 0, 1, 0),
  );
  assert.deepEqual([keptIndices.length, failures.length], [3, 1]);
  return failures[0].message;
}

test("a cached serializer matches JSON.stringify from the second object of a shape", () => {
  const value = { s: "a", n: -1e21, yes: true, none: null, list: [{ a: "\n" }], last: "é😀" };
  assert.equal(serializeCached(value), undefined);
  assert.deepEqual(serializeValues(value), [JSON.stringify(value)]);
  assert.equal(serializeCached(value), JSON.stringify(value));
});

test("escapes strings where required", () => {
  const texts = ["", "", '"', "\\", "\n", "\0", "\u2028", "😀", "\\ud", "plain"];
  const values = texts.flatMap((text) => [
    { text, other: "" },
    { text: "", other: text },
  ]);
  assert.deepEqual(serializeValues(...values), stringifyValues(values));
});

test("member names are never evaluated as code", () => {
  const names = ['"]; throw 1; //', "\\", "`\n\u2028", "", "__proto__", "constructor", "undefined"];
  const values = names.flatMap((name) => Array(2).fill({ [name]: "a", z: 1 }));
  assert.deepEqual(serializeValues(...values, {}), stringifyValues([...values, {}]));
});

test("distinguishes shapes with the same first name by names, order and types", () => {
  const shapes = [
    { id: 1, a: "1" },
    { id: 1, a: 1 },
    { id: 1, b: 1, a: 1 },
    { id: 1, a: 1, b: 1 },
    { id: 1, a: null },
    { id: 1, a: undefined },
    { id: 1 },
  ];
  assert.deepEqual(serializeValues(...shapes, ...shapes), stringifyValues([...shapes, ...shapes]));
});

test("type changes do not exhaust the shape limit", () => {
  const samples = ["a", 1, null, true, '"'];
  const values = samples.flatMap((u) => samples.map((v) => ({ u, v })));
  assert.deepEqual(serializeValues(...values, ...values), stringifyValues([...values, ...values]));
  assert.deepEqual(values.map(serializeCached), stringifyValues(values));
});

test("a cached serializer does not corrupt values that JSON.stringify would", () => {
  assert.match(getFailureAfterCaching({ x: 1 }, { x: Number.NaN }), /NaN/);
  assert.match(getFailureAfterCaching({ x: 1 }, { x: -1 / 0 }), /Infinity/);
  assert.match(
    getFailureAfterCaching({ p: "", q: "" }, { p: "\ud83d", q: "\ude00" }),
    /unpaired surrogate/,
  );
  assert.match(getFailureAfterCaching({ o: {} }, { o: new Set() }), /not a Set/);
  const hidden = Object.defineProperty({ x: 1 }, "toJSON", { value: () => "own" });
  assert.deepEqual(serializeValues({ o: new Map([["a", 1n]]) }, hidden), [
    '{"o":{"a":1}}',
    '"own"',
  ]);
});

test("rejects a projection whose shape has a cached serializer", () => {
  const reads = ["value.k"];
  const selectingMapper = defineMapper({ reads }, ({ value: { k } }) => [
    emit({ k }),
    emit({ w: { k } }),
  ]);
  assert.equal(getPayloads(selectingMapper, '{"k":"a"}', '{"k":"a"}').length, 4);
  for (const build of [(value) => value, (value) => ({ ...value }), (w) => ({ w })]) {
    const module = defineMapper({ reads }, ({ value }) => emit(build(value)));
    assert.match(getFailureMessage(module, '{"k":"a"}'), /field edits/);
  }
});

test("source number text and member order override a cached serializer", () => {
  const echo = defineMapper({}, ({ value }) => emit(value));
  const values = [
    ...[
      '{"m":1.5}',
      '{"m":1.5}',
      '{"m":1.50000000000000000001}',
      '{"l":[1]}',
      '{"l":[1]}',
      '{"l":[1e400]}',
    ],
    ...['{"1":"a","b":"c"}', '{"1":"a","b":"c"}', '{"b":"c","1":"a"}'],
  ];
  assert.deepEqual(getPayloads(echo, ...values), values);
});

test("serializes objects after the cache is full", () => {
  const values = Array.from({ length: 200 }, (_, n) => ({ [`name${n}`]: n }));
  assert.deepEqual(serializeValues(...values, ...values), stringifyValues([...values, ...values]));
  assert.equal(serializeCached(values[199]), undefined);
});
