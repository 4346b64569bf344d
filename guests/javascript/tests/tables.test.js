import assert from "node:assert/strict";
import { test } from "node:test";
import { defineDecoder, defineMapper, emit, table } from "../sdk/wasmweir.js";
import { customerRows, getFailureMessage, getPayloads } from "./host.js";

const customers = table("customers");
const createMapper = (build, reads) => defineMapper({ reads }, ({ value }) => emit(build(value)));
const lookUp = createMapper((key) => customers.get(key) ?? "missing");

test("reading a table throws before init", () => {
  assert.throws(() => customers.get(1), /top-level code cannot read a table/);
});

test("a key is a string or an exact integer", () => {
  customerRows.set("0", "0").set("42", "1").set("9007199254740993", "2");
  assert.deepEqual(
    getPayloads(lookUp, "-0", "42", '"42"', "9007199254740993", "9007199254740992", '"042"'),
    ["0", "1", "1", "2", '"missing"', '"missing"'],
  );
  assert.equal(customers.get(9007199254740993n), 2);
  for (const key of ["1.5", "null", "true", "[42]"]) {
    assert.match(getFailureMessage(lookUp, key), /key must be a string or an integer/);
  }
});

test("the host's error fails the record", () => {
  const readOrders = createMapper(() => table("orders").get(1));
  assert.match(getFailureMessage(readOrders), /^Error: not listed/);
});

test("a row keeps its exact numbers and member order", () => {
  for (const row of [
    "9007199254740993",
    "[1,-1e-400]",
    '{"rate":0.10000000000000000001}',
    '{"b":1,"7":2}',
    '{"id":9007199254740993,"parent":9007199254740992}',
  ]) {
    customerRows.set("a", row);
    assert.deepEqual(getPayloads(lookUp, '"a"'), [row]);
  }
});

test("a row's number text applies only to the record that read it", () => {
  customerRows.set("a", "9007199254740993");
  const mapper = createMapper((value) => (value === "a" ? customers.get(value) : value));
  const expected = ["9007199254740993", "9007199254740992"];
  assert.deepEqual(getPayloads(mapper, '"a"', "9007199254740992"), expected);

  const { decoder } = defineDecoder({}, ({ value }) => [value[0] ? customers.get("a") : 2 ** 53]);
  const records = [1, 0].map((byte) => ({ headers: [], value: Uint8Array.of(byte) }));
  assert.deepEqual(
    decoder.decode("t", records).flatMap(({ val }) => val),
    expected,
  );
});

test("a record's number is never written as a row's number that rounds to the same double", () => {
  for (const [recordId, rowId] of [
    ["9007199254740992", "9007199254740993"],
    ["9007199254740993", "9007199254740992"],
  ]) {
    customerRows.set("a", `{"id":${rowId}}`);
    for (const reads of [undefined, ["value.id"]]) {
      const copyBoth = createMapper(({ id }) => [id, customers.get("a").id], reads);
      assert.match(getFailureMessage(copyBoth, `{"id":${recordId}}`), /ambiguous/);
      const copyRow = createMapper(() => customers.get("a"), reads);
      assert.deepEqual(getPayloads(copyRow, `{"id":${recordId}}`), [`{"id":${rowId}}`]);
    }
  }
});
