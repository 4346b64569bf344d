// Mock host: provides the imports, encodes rows and decodes lines of operations.

import assert from "node:assert/strict";
import { createHash, createHmac } from "node:crypto";

/** @typedef {Map<string, Tree> | null} Tree An inner node's members, or null for a leaf. */
/** @typedef {[code: string, operand?: string]} Operation The operand is JSON text. */

const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
const PATH_SEGMENT = /\[("(?:[^"\\]|\\.)*"|\d+)\]|[^.[]+/g;

/** @type {[level: string, message: string][]} */
export const logEntries = [];

/** @type {(level: string, message: string) => void} */
export function log(level, message) {
  logEntries.push([level, message]);
}

/** @type {(message: { val: string }) => string} */
export function sha256(message) {
  return createHash("sha256").update(message.val).digest("hex");
}

/** @type {(secret: { val: string }, message: { val: string }) => string} */
export function hmacSha256(secret, message) {
  return createHmac("sha256", secret.val).update(message.val).digest("hex");
}

/** @type {Map<string, string>} The JSON text of each row of the table `customers`. */
export const customerRows = new Map();

/** @type {(table: string, key: string) => string | null} */
export function get(table, key) {
  if (table !== "customers") throw Object.assign(new Error("host"), { payload: "not listed" });
  return customerRows.get(key) ?? null;
}

/** @type {(paths: string[] | undefined) => Tree} */
function buildTree(paths) {
  if (paths === undefined) return null;
  const root = new Map();
  for (const path of paths) {
    const names = [];
    for (const [name, bracketed] of path.matchAll(PATH_SEGMENT)) {
      if (/^\d/.test(bracketed) || names[0] === "key") break;
      names.push(bracketed ? JSON.parse(bracketed) : name);
    }
    let node = root;
    for (const name of names.slice(0, -1)) {
      if (node && !node.has(name)) node.set(name, new Map());
      node = node?.get(name);
    }
    node?.set(names.at(-1), null);
  }
  return root;
}

/** @type {(tree: Tree) => string[][]} */
function listLeaves(tree) {
  if (tree === null) return [[]];
  return [...tree].flatMap(([name, node]) => listLeaves(node).map((names) => [name, ...names]));
}

/**
 * The text of each member of a JSON object.
 * @type {(json: string) => Map<string, string>}
 */
function splitMembers(json) {
  const members = new Map();
  let [depth, name, start] = [0, undefined, 0];
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (depth === 1 && (token === "," || token === "}")) {
      if (name !== undefined) members.set(name, json.slice(start, index).trim());
      name = undefined;
    } else if (depth === 1 && token === ":") start = index + 1;
    else if (depth === 1) name ??= JSON.parse(token);
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
  }
  return members;
}

/**
 * Returns the projection of `json`, and appends the text of each leaf that is present to `leaves`.
 * @type {(json: string, tree: Tree, leaves: string[], defaultText?: string) => string}
 */
function projectJson(json, tree, leaves, defaultText) {
  if (tree === null) leaves.push(json);
  if (tree === null || json[0] !== "{") return json;
  const members = splitMembers(json);
  const parts = [...tree].flatMap(([name, node]) => {
    const text = members.get(name) ?? defaultText;
    return text === undefined ? [] : `${JSON.stringify(name)}:${projectJson(text, node, leaves)}`;
  });
  return `{${parts}}`;
}

/**
 * Whether `json` has an inexact number, or a member name that starts with a digit.
 * @type {(json: string) => boolean}
 */
function isLossy(json) {
  const getDigits = (text) => text.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");
  return json.match(TOKEN).some((token, index, tokens) => {
    if (tokens[index + 1] === ":") return /^\d/.test(JSON.parse(token));
    return /^[-\d]/.test(token) && getDigits(token) !== getDigits(`${Number(token)}`);
  });
}

/** @type {(paths: string[] | undefined, envelopes: string[]) => string} */
export function encodeRows(paths, envelopes) {
  const tree = buildTree(paths);
  const leafPaths = listLeaves(tree);
  const rows = envelopes.map((envelope) => {
    const leaves = [];
    const json = projectJson(envelope, tree, leaves, "null");
    if (isLossy(json)) return [2, JSON.stringify(json)];
    return leaves.length === leafPaths.length ? [0, ...leaves] : [1, json];
  });
  return `[${[JSON.stringify(JSON.stringify(leafPaths)), ...rows.flat()]}]`;
}

/**
 * The operations of each record.
 * @type {(output: string) => Operation[][]}
 */
function decodeLines(output) {
  assert.ok(output.isWellFormed());
  const records = [[]];
  let length = 0;
  for (const [text, code, operand] of output.matchAll(/[.UTkw]|([!JBNFfKHZhSEGVW])([^\n]+)\n/gy)) {
    length += text.length;
    if (operand !== undefined) {
      const value = JSON.parse(operand);
      const isBytes = "BKH".includes(code) && Array.isArray(value);
      assert.ok("JFV".includes(code) || isBytes || typeof value === "string", text);
    }
    if (text === ".") records.push([]);
    else records.at(-1).push(code ? [code, operand] : [text]);
  }
  assert.deepEqual([length, records.pop()], [output.length, []]);
  return records;
}

/**
 * Envelopes that hold only these values, each given as JSON text.
 * @type {(...values: unknown[]) => string[]}
 */
export function createBatch(...values) {
  return values.map((value) => `{"value":${value}}`);
}

/**
 * Calls a filter or a mapper. Returns each record's operations, the indices of the records that
 * have events, and the failures.
 * @param {any} module
 * @param {string[]} envelopes
 * @param {object} config
 */
export function runModule({ setup, filter, mapper }, envelopes, config = {}) {
  const rows = encodeRows(setup.init(JSON.stringify(config)), envelopes);
  const records = decodeLines(mapper ? mapper.transform(rows) : filter.select(rows));
  assert.equal(records.length, envelopes.length);
  const keptIndices = [];
  const failures = [];
  records.forEach((operations, index) => {
    const failure = operations.find(([code]) => code === "!");
    if (failure) failures.push({ index, message: JSON.parse(failure[1]) });
    else if (operations.length > 0) keptIndices.push(index);
  });
  return { records, keptIndices, failures };
}

/** @type {(operations: Operation[]) => string} */
function formatOperations(operations) {
  return operations.map((operation) => operation.join("")).join(" ");
}

/**
 * Calls a processor. Returns each record's operations as text, such as `U V1`.
 * @param {any} module
 * @param {[key: string, time: number, envelope: string][]} records
 * @param {{ states?: Record<string, [json: string | null, timer: number | null]>, config?: object }} options
 */
export function runProcessor({ setup, processor }, records, { states = {}, config = {} } = {}) {
  const [keys, times, envelopes] = [0, 1, 2].map((n) => records.map((record) => record[n]));
  const distinctKeys = [...new Set(keys)];
  const entries = distinctKeys.map((key) => [key, ...(states[key] ?? [null, null])]);
  const keyIndices = keys.map((key) => distinctKeys.indexOf(key));
  const rows = encodeRows(setup.init(JSON.stringify(config)), envelopes);
  const output = processor.process(rows, JSON.stringify([false, entries, keyIndices, times]));
  return decodeLines(output).map(formatOperations);
}

/**
 * Returns the operations of one timer as text.
 * @type {(module: any, key: string, time: number, json: string | null) => string}
 */
export function fireTimer({ processor }, key, time, json) {
  const output = processor.process("", JSON.stringify([true, [[key, json, null]], [0], [time]]));
  const records = decodeLines(output);
  assert.equal(records.length, 1);
  return formatOperations(records[0]);
}

/**
 * The operand of each operation that the mapper `module` returns for `values`.
 * @type {(module: any, ...values: unknown[]) => (string | undefined)[]}
 */
export function getPayloads(module, ...values) {
  const { records, failures } = runModule(module, createBatch(...values));
  assert.deepEqual(failures, []);
  return records.flat().map(([, operand]) => operand);
}

/**
 * The message with which `module` fails on this value.
 * @type {(module: any, value?: string) => string}
 */
export function getFailureMessage(module, value = "{}") {
  const { failures } = runModule(module, createBatch(value));
  assert.equal(failures.length, 1);
  return failures[0].message;
}
