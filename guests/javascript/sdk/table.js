/// <reference path="./host.d.ts" />

import { get as hostGet } from "wasmweir:guest/tables@1.0.0";
import { createTypeError } from "./failure.js";
import { isHostAvailable } from "./log.js";
import { numberText, parseTableRow } from "./source.js";
import { validateString } from "./utf8.js";

const INTEGER = /^-?\d+$/;

/**
 * A lookup table that the step lists in `tables`.
 * @template [Row=any]
 */
export class Table {
  #name;

  /** @param {string} name */
  constructor(name) {
    this.#name = validateString(name, "a table name");
  }

  /**
   * The row for `key`, or undefined if there is none. 42 and "42" are the same key.
   * @param {string | number | bigint} key
   * @returns {Row | undefined}
   */
  get(key) {
    const text = getRowJson(this.#name, formatKey(key));
    return typeof text === "string" ? parseTableRow(text) : undefined;
  }
}

/**
 * The lookup table called `name`.
 * @template [Row=any]
 * @param {string} name
 * @returns {Table<Row>}
 */
export function table(name) {
  return new Table(name);
}

/** @param {unknown} key */
function formatKey(key) {
  if (typeof key === "string") return validateString(key, "a table key");
  const text = typeof key === "number" ? numberText(key) : typeof key === "bigint" ? `${key}` : "";
  if (INTEGER.test(text)) return text;
  throw createTypeError("a table key must be a string or an integer", key);
}

/**
 * @param {string} name
 * @param {string} key
 */
function getRowJson(name, key) {
  if (!isHostAvailable()) {
    throw new Error("top-level code cannot read a table: read it while processing a record");
  }
  try {
    return hostGet(name, key);
  } catch (/** @type {any} */ error) {
    // The bindings throw the host's message, either itself or as the `payload` of an Error.
    const message = error?.payload ?? error;
    throw typeof message === "string" ? new Error(message) : error;
  }
}
