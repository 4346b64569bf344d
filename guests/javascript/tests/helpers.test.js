import assert from "node:assert/strict";
import { test } from "node:test";
import { nextRandom, resetSeed } from "../sdk/random.js";
import { decodeUtf8, defineFilter, encodeUtf8, hmacSha256, log, sha256 } from "../sdk/wasmweir.js";
import { logEntries } from "./host.js";

test("hashing throws before init", () => {
  assert.throws(() => sha256(""), /top-level code cannot call/);
});

test("UTF-8 encoding and decoding reject invalid input", () => {
  const text = "\ufeff\0%41+é✓😀".repeat(999);
  assert.deepEqual(encodeUtf8(text), new TextEncoder().encode(text));
  assert.equal(decodeUtf8(encodeUtf8(text)), text);
  for (const invalid of [
    [0xff],
    [0xc3],
    [0xc0, 0x80],
    [0xed, 0xa0, 0x80],
    [0xf4, 0x90, 0x80, 0x80],
  ]) {
    assert.throws(() => decodeUtf8(Uint8Array.from(invalid)), /not valid UTF-8/);
  }
  assert.throws(() => encodeUtf8("\ud800"), /unpaired surrogate/);
});

test("buffers log entries until init, and redirects console to the log", () => {
  console.log("early", { a: 1 }, 2n);
  assert.deepEqual(logEntries, []);
  defineFilter({}, () => true).setup.init("{}");
  log.error("\ud800");
  assert.deepEqual(logEntries, [
    ["info", 'early {"a":1} 2'],
    ["error", "\ufffd"],
  ]);
});

test("hashing validates its arguments and calls the host", () => {
  defineFilter({}, () => true).setup.init("{}");
  assert.match(sha256("abc"), /^ba7816bf8f01cfea/);
  assert.match(hmacSha256("s3cret", "usér@example.com"), /^b7ef76b4957ff556/);
  assert.throws(() => hmacSha256(undefined, "x"), /secret must be a string/);
  assert.throws(() => sha256("\ud800"), /unpaired surrogate/);
});

test("each seed produces a different sequence within [0, 1)", () => {
  const [first, second] = [0, 1].map(() => {
    resetSeed();
    return Array.from({ length: 1000 }, nextRandom);
  });
  assert.notDeepEqual(first, second);
  assert.ok(first.every((number) => number >= 0 && number < 1));
});
