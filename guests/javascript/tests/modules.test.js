// Runs the templates, the conformance modules and the examples, in both languages.

import assert from "node:assert/strict";
import { test } from "node:test";
import { encodeUtf8, hmacSha256 } from "../sdk/wasmweir.js";
import {
  createBatch,
  fireTimer,
  getFailureMessage,
  getPayloads,
  logEntries,
  runModule,
  runProcessor,
} from "./host.js";

const getIndices = (list) => list.map(({ index }) => index);
const createEncodedRecord = (text, headers = []) => ({ headers, value: encodeUtf8(text) });

for (const [language, extension] of Object.entries({ javascript: "js", typescript: "ts" })) {
  const testModule = (directory, body) =>
    test(`${language}/${directory}`, async () =>
      body(await import(`../../${language}/${directory}/module.${extension}`)));

  testModule("template/filter", (module) => {
    const { setup } = module;
    assert.throws(() => setup.init("{}"), /config\.min/);
    assert.deepEqual(setup.init('{"min":5}'), ["value.amount"]);
    const { keptIndices, failures } = runModule(
      module,
      createBatch('{"amount":5}', '{"amount":5.10}', "{}"),
      { min: 5 },
    );
    assert.deepEqual([keptIndices, getIndices(failures)], [[1], [2]]);
  });

  testModule("template/mapper", (module) => {
    const { records, failures } = runModule(module, createBatch('{"email":"a"}', "{}"), {
      secret: "s",
    });
    assert.deepEqual(records[0], [
      ["U"],
      ["N", '"value.email"'],
      ["F", `"${hmacSha256("s", "a")}"`],
    ]);
    assert.deepEqual(getIndices(failures), [1]);
  });

  testModule("template/decoder", ({ decoder }) => {
    const [valid, invalid] = decoder.decode("t", [
      createEncodedRecord("id=7;2=a=b;__proto__="),
      createEncodedRecord("id"),
    ]);
    assert.deepEqual(valid, { tag: "ok", val: ['{"id":"7","2":"a=b","__proto__":""}'] });
    assert.equal(invalid.tag, "err");
  });

  testModule("conformance/filter", (module) => {
    const values = ["null", '{"amount":1e400}', '{"amount":1000.0}', '{"amount":"1"}'];
    const { keptIndices, failures } = runModule(
      module,
      createBatch(...values, 'null,"headers":{"mode":"fail"}'),
      { min: 1000 },
    );
    assert.deepEqual(
      [keptIndices, getIndices(failures)],
      [
        [0, 1],
        [3, 4],
      ],
    );
    assert.match(failures[1].message, /asked to fail/);
  });

  testModule("conformance/mapper", (module) => {
    const envelope = '"key":null,"topic":"t","partition":0,"offset":1,"timestamp":null';
    const value = '{"n":1e400,"text":"a","items":[1,1.5],"card":{"number":"123456"}}';
    const runOperation = (op) =>
      runModule(module, [`{${envelope},"headers":{"op":"${op}"},"value":${value}}`], {
        secret: "s",
      });
    for (const [op, expected] of Object.entries({
      keep: "U",
      drop: "",
      tombstone: "T",
      log: "U",
      echo: `J${value}`,
      wrap: 'J{"n":1e400,"text":"aé✓"}',
      bytes: "B[0,255,16]",
      explode: "J1 J1.5",
      envelope: `J{${envelope}}`,
      edit: 'U N"value.card.last4" F"3456" f"value.card.number" N"value.copy" F1e400',
      meta: 'U K"k2" N"a" H"1" N"b" H[0,255] Z"c" h"op" S"1700000000000" E"renamed" N"t" G"v"',
      "binary-key": "U K[0,4,210]",
      "no-key": "U k",
    })) {
      const [operations] = runOperation(op).records;
      assert.equal(operations.map((operation) => operation.join("")).join(" "), expected);
    }
    assert.deepEqual(logEntries.at(-1), ["warn", "hello from a module"]);
    assert.match(runOperation("fail").failures[0].message, /asked to fail/);
  });

  testModule("conformance/decoder", ({ decoder }) => {
    const invalid = { headers: [], value: Uint8Array.of(0xff) };
    const records = [
      createEncodedRecord("a\n\né\n"),
      createEncodedRecord("a", [{ name: "fail" }]),
      invalid,
    ];
    const [lines, ...failed] = decoder.decode("t", records);
    assert.deepEqual(lines.val, ['{"topic":"t","line":"a"}', '{"topic":"t","line":"é"}']);
    assert.deepEqual(
      failed.map(({ tag }) => tag),
      ["err", "err"],
    );
  });

  testModule("template/processor", (module) => {
    const payments = [
      ["a", 400],
      ["b", 900],
      ["a", 700],
    ];
    const records = payments.map(([key, amount]) => [key, 7, `{"value":{"amount":${amount}}}`]);
    assert.deepEqual(runProcessor(module, records, { config: { limit: 1000 } }), [
      'V400 W"3600007"',
      'V900 W"3600007"',
      'J{"account":"a","total":1100} V1100',
    ]);
    assert.equal(fireTimer(module, "a", 9, "1100"), "Vnull");
  });

  testModule("conformance/processor", (module) => {
    const steps = [
      ["get", "{}", 'J{"key":"é","time":7,"state":null,"timer":null}'],
      ["add", '{"n":1}', 'J{"total":1} V{"total":1}'],
      ["timer", '{"at":9}', 'W"9"'],
      ["fail", "{}", "requested failure"],
      ["get", "{}", 'J{"key":"é","time":7,"state":{"total":1},"timer":9}'],
      ["timer", "{}", "w"],
      ["set", '{"state":9007199254740993}', "V9007199254740993"],
      ["get", "{}", 'J{"key":"é","time":7,"state":9007199254740993,"timer":null}'],
      ["keep", "{}", 'U V{"total":0}'],
      ["clear", "{}", "Vnull"],
    ];
    const records = steps.map(([op, value]) => [
      "é",
      7,
      `{"headers":{"op":"${op}"},"value":${value}}`,
    ]);
    assert.deepEqual(
      runProcessor(module, records).map((text) => text.replace(/^!"Error: ([a-z ]+) \(.*/, "$1")),
      steps.map(([, , expected]) => expected),
    );
    assert.equal(
      fireTimer(module, "a", 9, "1"),
      'J{"key":"a","time":9,"state":1,"timer":null} Vnull',
    );

    const { migration } = module;
    assert.deepEqual([migration.getStateVersion(), migration.canMigrate()], [2, true]);
    assert.equal(migration.migrate(1, "1e400"), '{"total":1e400}');
    assert.throws(() => migration.migrate(0, "7"), { payload: /unknown state version 0/ });
  });

  testModule("examples/totals", (module) => {
    const record = ["a", 0, '{"value":{"order_id":"o","amount":1.5}}'];
    assert.deepEqual(runProcessor(module, [record, record]), [
      'J{"order_id":"o","total":1.5} V1.5',
      'J{"order_id":"o","total":3} V3',
    ]);
  });

  testModule("examples/orders", (module) => {
    const createOrder = (amount) =>
      `{"order_id":"o","amount":${amount},"currency":"EUR","customer":{"id":"c","country":"DE"}}`;
    assert.deepEqual(getPayloads(module, createOrder("1000"), createOrder("1000.50")), [
      '{"order_id":"o","customer_id":"c","country":"DE","amount":1000.5,"currency":"EUR"}',
    ]);
    assert.match(getFailureMessage(module, '{"amount":2000}'), /^TypeError/);
  });
}

test("javascript/examples/bots", async () => {
  const module = await import("../examples/bots/module.js");
  const batch = createBatch(
    '{"user_agent":"Googlebot","country":"DE"}',
    '{"user_agent":"Firefox"}',
    "{}",
  );
  const { records, failures } = runModule(module, batch, { regions: { DE: "emea" } });
  const fields = records.flat().filter(([code]) => code === "F");
  assert.deepEqual(
    fields.map(([, json]) => json),
    ["true", '"emea"', "false", "null"],
  );
  assert.deepEqual(getIndices(failures), [2]);
});
