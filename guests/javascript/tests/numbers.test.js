import assert from "node:assert/strict";
import { test } from "node:test";
import { defineFilter, defineMapper, emit, numberText, unchanged } from "../sdk/wasmweir.js";
import { getFailureMessage, getPayloads } from "./host.js";

const INEXACT_NUMBERS = [
  "9007199254740993",
  "18446744073709551616",
  "0.10000000000000000001",
  "1e400",
  "-1e-400",
];
const COLLIDING_IDS = '{"id":9007199254740993,"parent":9007199254740992}';

const createMapper = (build) => defineMapper({}, ({ value }) => emit(build(value)));
const echo = createMapper((value) => value);

test("an inexact number keeps its source text in any member", () => {
  const move = createMapper(({ n }) => ({ n, other: n, list: [n] }));
  for (const n of INEXACT_NUMBERS) {
    assert.deepEqual(getPayloads(echo, n, `[ ${n} ]`), [n, `[${n}]`]);
    assert.deepEqual(getPayloads(move, `{"n":\n${n}}`), [`{"n":${n},"other":${n},"list":[${n}]}`]);
  }
});

test("user code receives primitive numbers", () => {
  const probe = createMapper(({ a, z }) => [typeof a, a === 1.1, a > 1, a * 2, !z, z === 0]);
  assert.deepEqual(getPayloads(probe, '{"a":1.10,"z":0.0}'), [
    '["number",true,true,2.2,true,true]',
  ]);
});

test("an exact number has its canonical text, also beside an inexact one", () => {
  assert.deepEqual(getPayloads(echo, "[1.10,-0,1E+2,1.0,1]", "[1.10,-0,1E+2,1.0,1,0.0,1e400]"), [
    "[1.1,0,100,1,1]",
    "[1.1,0,100,1,1,0,1e400]",
  ]);
});

test("numbers that round to one double are exact while they stay in their members", () => {
  const values = [
    COLLIDING_IDS,
    "[9007199254740993,9007199254740992]",
    "[1e400,1e401]",
    "[0,1e-400]",
  ];
  assert.deepEqual(getPayloads(echo, ...values), values);
});

test("a moved ambiguous number fails the record only if it is written", () => {
  const edit = defineMapper({}, ({ value }) => unchanged().set("value.id", value.parent));
  const rename = createMapper(({ parent }) => ({ id: parent }));
  const overwrite = createMapper((value) => Object.assign(value, { id: value.parent }));
  for (const module of [edit, rename, overwrite]) {
    assert.match(getFailureMessage(module, COLLIDING_IDS), /are ambiguous/);
  }
  const compare = createMapper(({ id }) => id > 0);
  assert.deepEqual(getPayloads(compare, COLLIDING_IDS), ["true"]);
  assert.deepEqual(getPayloads(echo, "[9007199254740993,9007199254740993.0]"), [
    "[9007199254740993,9007199254740993]",
  ]);
});

test("calls the function once per record", () => {
  let callCount = 0;
  const module = createMapper((value) => [++callCount, value]);
  assert.equal(getPayloads(module, COLLIDING_IDS, '{"n":5.0}').length, 2);
  assert.equal(callCount, 2);
});

test("number text does not leak between records", () => {
  const values = ["0.10000000000000000001", "0.1", '[1e400,{"b":"\\\\\\"},{:1.0"}]', "2.5"];
  assert.deepEqual(getPayloads(echo, ...values), values);
});

test("preserves member order, and uses the last duplicate member", () => {
  const ordered = '{"b":1,"2":{"9":0,"1":0},"1":true,"__proto__":{"x":1e400},"constructor":null}';
  assert.deepEqual(getPayloads(echo, ordered), [ordered]);
  assert.deepEqual(getPayloads(echo, '{"a":1e400,"\\u0061" : 1e401}'), ['{"a":1e401}']);
  assert.deepEqual(getPayloads(echo, '{"b":"x","\\u0031":"y"}'), ['{"b":"x","1":"y"}']);
});

test("a record of maximum depth round-trips", () => {
  const deep = `${"[".repeat(254)}1e400,1${"]".repeat(254)}`;
  assert.deepEqual(getPayloads(echo, deep), [deep]);
});

test("numberText returns the exact text", () => {
  const module = createMapper(({ id }) => numberText(id));
  const texts = getPayloads(module, '{"id":9007199254740993}', '{"id":7.50}');
  assert.deepEqual(texts, ['"9007199254740993"', '"7.5"']);
  assert.match(getFailureMessage(module, COLLIDING_IDS), /are ambiguous/);
});

test("numberText is exact in a filter", () => {
  const module = defineFilter({}, ({ value }) => numberText(value) === "9007199254740993");
  assert.equal(getPayloads(module, "9007199254740993", "9007199254740992").length, 1);
});
