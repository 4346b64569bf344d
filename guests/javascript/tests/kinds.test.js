import assert from "node:assert/strict";
import { test } from "node:test";
import {
  bytes,
  defineDecoder,
  defineFilter,
  defineMapper,
  emit,
  unchanged,
} from "../sdk/wasmweir.js";
import { createBatch, getFailureMessage, getPayloads, runModule } from "./host.js";

test("a filter's exception or non-boolean result fails only that record", () => {
  const module = defineFilter({}, ({ value }) => value.keep);
  const { keptIndices, failures } = runModule(
    module,
    createBatch('{"keep":true}', "null", '{"keep":"private"}', '{"keep":false}', '{"keep":true}'),
  );
  assert.deepEqual(keptIndices, [0, 4]);
  assert.deepEqual(
    failures.map(({ index }) => index),
    [1, 2],
  );
  assert.match(failures[0].message, /^TypeError: .*kinds\.test\.js:\d+\)$/);
  assert.match(failures[1].message, /must return true or false, not a String/);
  assert.doesNotMatch(failures[1].message, /private/);
});

test("an empty batch produces no events", () => {
  assert.deepEqual(getPayloads(defineMapper({}, () => emit(1))), []);
});

test("a rejected config throws an init error with a payload", () => {
  const config = () => assert.fail("no");
  const { setup } = defineFilter({ config }, () => true);
  assert.throws(() => setup.init("{}"), { payload: /^AssertionError: no/ });
});

test("rejects invalid definitions", () => {
  assert.throws(() => defineFilter(() => true), /options, then a function/);
  assert.throws(() => defineFilter({ read: [] }, () => true), /unknown option `read`/);
  assert.throws(() => defineFilter({ reads: "key" }, () => true), /array of paths/);
});

test("a generator fans out, and an exception discards its earlier events", () => {
  const module = defineMapper({}, function* ({ value }) {
    for (const item of value) yield emit(item.id);
  });
  assert.deepEqual(getPayloads(module, '[{"id":1},{"id":2}]', "[]"), ["1", "2"]);
  assert.match(getFailureMessage(module, '[{"id":1},null]'), /^TypeError/);
});

test("rejects values that would trap in the bindings or be silently corrupted", () => {
  const cycle = {};
  cycle.self = cycle;
  for (const [map, message] of [
    [() => ({ a: 1 }), /must return events.*not an Object/],
    [() => [unchanged(), null], /must return events.*not null/],
    [async () => unchanged(), /not a Promise/],
    [() => emit(undefined), /JSON value, not undefined/],
    [() => emit({ a: new Set() }), /JSON value, not a Set/],
    [() => emit([new Uint8Array(1)]), /JSON value, not a Uint8Array/],
    [() => emit({ a: Number.NaN }), /NaN/],
    [() => emit({ a: "\ud800" }), /unpaired surrogate/],
    [() => emit({ "\udc00": 1 }), /unpaired surrogate/],
    [() => emit(cycle), /is circular/],
    [() => bytes([1]), /Uint8Array, not an Array/],
    [() => unchanged().key(7), /a key must be/],
    [() => unchanged().key(undefined), /a key must be/],
    [() => unchanged().header("a", "\ud800"), /unpaired surrogate/],
    [() => unchanged().tag("a", 1), /a tag must be a string/],
    [() => unchanged().timestamp(1.5), /timestamp/],
    [() => unchanged().timestamp(2n ** 63n), /timestamp/],
    [() => unchanged().timestamp(new Date("never")), /timestamp/],
  ]) {
    assert.match(getFailureMessage(defineMapper({}, map)), message);
  }
});

test("formats any thrown value as a bounded, well-formed message", () => {
  for (const thrown of [
    null,
    Symbol(),
    Object.create(null),
    "\ud800",
    new Error("😀".repeat(999)),
  ]) {
    const message = getFailureMessage(
      defineMapper({}, () => {
        throw thrown;
      }),
    );
    assert.ok(message.isWellFormed() && message.length < 600);
  }
});

test("JSON is compact and unescaped, and supports Map, Date and BigInt", () => {
  const text = "<é&\u2028>\\ud";
  const value = {
    text,
    omitted: undefined,
    at: new Date(0),
    big: 2n ** 64n,
    map: new Map([["a", []]]),
  };
  assert.deepEqual(
    getPayloads(
      defineMapper({}, () => emit(value)),
      "0",
    ),
    [
      '{"text":"<é&\u2028>\\\\ud","at":"1970-01-01T00:00:00.000Z","big":18446744073709551616,"map":{"a":[]}}',
    ],
  );
});

test("copies bytes, so a buffer may be reused", () => {
  const buffer = new Uint8Array(1);
  const module = defineMapper({}, ({ value }) => bytes(buffer.fill(value)));
  assert.deepEqual(getPayloads(module, "1", "2"), ["[1]", "[2]"]);
});

test("an event can be shared by records, and its edits affect no other event", () => {
  const shared = unchanged();
  const results = [shared, shared, [shared, shared], unchanged().name("n"), unchanged()];
  const module = defineMapper({}, ({ value }) => results[value]);
  const { records } = runModule(module, createBatch(0, 1, 2, 3, 4));
  assert.deepEqual(
    records.map((operations) => operations.flat().join("")),
    ["U", "U", "UU", 'UE"n"', "U"],
  );
});

test("a decoder receives headers by name, and must return an array", () => {
  const headers = [
    { name: "a", value: { tag: "text", val: "first" } },
    { name: "a", value: { tag: "text", val: "last" } },
    { name: "quickjs", value: null },
    { name: "spidermonkey", value: undefined },
  ];
  const decode = (read) =>
    defineDecoder({}, read).decoder.decode("t", [{ headers, value: new Uint8Array() }])[0].val;
  assert.deepEqual(
    decode((record) => [record.headers]),
    ['{"a":"last","quickjs":null,"spidermonkey":null}'],
  );
  assert.match(
    decode(() => "text"),
    /must return an array of values, not a String/,
  );
});
