// Serializes JSON with a cached serializer or JSON.stringify if lossless, else member by member.

import { createTypeError } from "./failure.js";
import { registerShape, serializersByFirstName } from "./serializer_cache.js";
import { recordSource } from "./source.js";
import { quoteString, validateString } from "./utf8.js";

/** Above the host's maximum record depth, to allow wrapping. A stack overflow traps the batch. */
const MAX_DEPTH = 300;

/** @type {(value: unknown) => value is { rawJSON: string }} */
const isRawJson = Reflect.get(JSON, "isRawJSON") ?? (() => false);

/**
 * @param {any} value
 * @returns {string}
 */
export function toJson(value) {
  if (recordSource !== undefined) return serializeValue(value, 0);
  if (value?.constructor === Object && value.toJSON === undefined) {
    const names = Object.keys(value);
    const serializer = serializersByFirstName[names[0]];
    if (serializer === undefined) registerShape(value, names, serializeUncached);
    else return serializer(value, names) ?? serializeUncached(value);
  }
  return serializeUncached(value);
}

/**
 * As `toJson(holder[key])`, but exact for an ambiguous number that was parsed into this member.
 * @param {any} holder
 * @param {string} key
 */
export function memberToJson(holder, key) {
  const value = holder[key];
  return recordSource === undefined ? toJson(value) : serializeValue(value, 0, holder, key);
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function serializeUncached(value) {
  if (typeof value === "object" && value !== null && isLosslesslySerializable(value, 0)) {
    const json = JSON.stringify(value);
    // An unpaired surrogate is escaped as `\ud...`. In QuickJS, `includes` is slower than `replace`.
    if (json.replace("\\ud", "").length === json.length) return json;
  }
  return serializeValue(value, 0);
}

/**
 * False for values that JSON.stringify silently corrupts: it writes NaN as null and a Map as {}.
 * @param {any} value
 * @param {number} depth
 * @returns {boolean}
 */
function isLosslesslySerializable(value, depth) {
  if (typeof value === "number") return value - value === 0;
  if (typeof value !== "object") return typeof value === "string" || typeof value === "boolean";
  if (value === null) return true;
  if (depth === MAX_DEPTH) return false;
  if (value.constructor !== Object && value.constructor !== Array) return false;
  const members = Object.values(value);
  for (let n = 0; n < members.length; n++) {
    const member = members[n];
    if (typeof member !== "string" && !isLosslesslySerializable(member, depth + 1)) return false;
  }
  return true;
}

/**
 * @param {any} value
 * @param {number} depth
 * @param {unknown} [holder] The object or array that `value` is read from.
 * @param {string | number} [key]
 * @returns {string}
 */
function serializeValue(value, depth, holder, key) {
  if (typeof value === "string") return quoteString(value, "a string");
  if (typeof value === "number") {
    const text = recordSource?.getNumberText(value, holder, key);
    if (text !== undefined) return text;
    if (!Number.isFinite(value)) throw new RangeError("JSON cannot represent NaN or Infinity");
    return `${value}`;
  }
  if (value === null || typeof value === "boolean" || typeof value === "bigint") return `${value}`;
  if (typeof value !== "object") throw createTypeError("expected a JSON value", value);

  if (depth === MAX_DEPTH) {
    throw new RangeError(`the value is circular or exceeds the maximum depth of ${MAX_DEPTH}`);
  }
  if (isRawJson(value)) return validateString(value.rawJSON, "JSON text");
  if (typeof value.toJSON === "function") return serializeValue(value.toJSON(), depth + 1);

  const parts = [];
  if (Array.isArray(value)) {
    for (let n = 0; n < value.length; n++) {
      parts.push(serializeValue(value[n] ?? null, depth + 1, value, n));
    }
    return `[${parts.join(",")}]`;
  }
  for (const [name, member] of getEntries(value)) {
    if (member === undefined) continue;
    const json = serializeValue(member, depth + 1, value, name);
    parts.push(`${quoteString(name, "a member's name")}:${json}`);
  }
  return `{${parts.join(",")}}`;
}

/**
 * @param {any} object
 * @returns {Iterable<[string, unknown]>}
 */
function getEntries(object) {
  if (object instanceof Map) return object;
  if (Object.prototype.toString.call(object) !== "[object Object]") {
    throw createTypeError("expected a JSON value", object);
  }
  if (recordSource === undefined) return Object.entries(object);
  return recordSource.getMemberNames(object).map((name) => [name, object[name]]);
}
