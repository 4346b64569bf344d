// Restores what JSON.parse loses from a row with tag 2, a lookup table's row or a state: the value
// of an inexact number, and the order of members like "7". User code gets primitive numbers, so
// that `===` and `typeof` work. A number is therefore identified by its rounded value or, if that
// is ambiguous, by still being in the member that it was parsed into.

import { createTypeError } from "./failure.js";

/** A string, with its colon if it is a member name, or a number. */
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"(?:\s*:)?|[-\d][^\s,\]}]*/g;

/** A number that may be inexact, or an integer member name. A false positive only costs time. */
const LOSSY_TOKEN = /(?:^|[:,[\s])-?\d(?:[\d.]{15}|[\d.]*[eE])|"(?:\d|\\u003\d)+"\s*:/;

/** @typedef {{ text: string, holder: any, key: string }} Literal A number and its member. */

/**
 * Defined only while user code processes a record that has tag 2, or a lossy table row or state.
 * @type {RecordSource | undefined}
 */
export let recordSource;

/** @param {RecordSource | undefined} source */
export function setRecordSource(source) {
  recordSource = source;
}

/**
 * Returns a copy of the current record's values. Defined only during a batch of rows or timers.
 * @type {(() => unknown) | undefined}
 */
let copyRecordValues;

/** @param {(() => unknown) | undefined} copy */
export function setRecordCopier(copy) {
  copyRecordValues = copy;
}

/**
 * Parses a row of a lookup table. Its numbers stay exact until the current record ends.
 * @param {string} text
 * @returns {any}
 */
export function parseTableRow(text) {
  const row = JSON.parse(text);
  addSource(text, row);
  return row;
}

/**
 * Keeps the numbers and the member order of `text` until the current record ends.
 * @param {string} text
 * @param {unknown} root The result of parsing `text`.
 */
export function addSource(text, root) {
  if (recordSource === undefined) {
    if (!LOSSY_TOKEN.test(text)) return;
    // The record's numbers are exact, but one of them may equal a rounded number of `text`.
    const values = copyRecordValues?.() ?? null;
    recordSource = new RecordSource(JSON.stringify(values), values);
  }
  recordSource.indexJson(text, root);
}

/** An index of the JSON text of a record, its state, and the table rows that were read for it. */
export class RecordSource {
  /** @type {Map<number, Literal[]>} */
  #literals = new Map();
  /** @type {Map<object, string[]>} */
  #memberOrders = new Map();
  /**
   * The text of each rounded value, or null if it is ambiguous.
   * @type {Map<number, string | null>}
   */
  #texts = new Map();
  /**
   * The text of each ambiguous number that has not been overwritten, by holder and key.
   * @type {Map<unknown, Map<string, string>>}
   */
  #ambiguousMembers = new Map();

  /**
   * @param {string} text
   * @param {unknown} record The result of parsing `text`.
   */
  constructor(text, record) {
    this.indexJson(text, record);
  }

  /**
   * @param {string} text
   * @param {unknown} root The result of parsing `text`.
   */
  indexJson(text, root) {
    // Each name gets the prefix `.`, which preserves its order, and each number becomes a string.
    const literalJson = text.replace(TOKEN, (token) => {
      if (token[0] !== '"') return `"${token}"`;
      return token.endsWith(":") ? `".${token.slice(1)}` : "null";
    });
    this.#indexNode(JSON.parse(literalJson), { root }, "root");
  }

  /**
   * An object's member names: the parsed ones in source order, then any added ones.
   * @param {object} object
   * @returns {string[]}
   */
  getMemberNames(object) {
    const names = Object.keys(object);
    const order = this.#memberOrders.get(object)?.filter((name) => Object.hasOwn(object, name));
    return order ? [...new Set([...order, ...names])] : names;
  }

  /**
   * The exact text of the record's number that rounds to `value`, or undefined if there is none.
   * @param {number} value
   * @param {unknown} [holder] The object or array that `value` is read from.
   * @param {string | number} [key]
   * @returns {string | undefined}
   */
  getNumberText(value, holder, key) {
    const commonText = this.#texts.get(value);
    if (commonText !== null) return commonText;
    const text = this.#ambiguousMembers.get(holder)?.get(`${key}`);
    if (text !== undefined && Number(text) === value) return text;
    throw new RangeError(
      "two numbers of this record, its state or its table rows round to the same JavaScript " +
        "number and are ambiguous: preserve them with unchanged(), or declare only one in `reads`",
    );
  }

  /**
   * @param {Literal} literal
   * @param {number} value The double that it rounds to.
   */
  #indexLiteral(literal, value) {
    const { text } = literal;
    const commonText = this.#texts.get(value);
    const literals = this.#literals.get(value) ?? [];
    this.#literals.set(value, literals);
    literals.push(literal);
    if (commonText === undefined) {
      this.#texts.set(value, haveEqualValues(text, `${value}`, value) ? `${value}` : text);
    } else if (commonText === null || !haveEqualValues(text, commonText, value)) {
      this.#texts.set(value, null);
      for (const untracked of literals.splice(0)) this.#trackMember(untracked);
    }
  }

  /**
   * Replaces the member with an accessor, because it may be overwritten with an equal double.
   * @param {Literal} literal
   */
  #trackMember({ text, holder, key }) {
    let value = holder[key];
    // User code may have changed the member before it read a table row.
    if (value !== Number(text)) return;
    const texts = this.#ambiguousMembers.get(holder) ?? new Map();
    this.#ambiguousMembers.set(holder, texts.set(key, text));
    Object.defineProperty(holder, key, {
      get: () => value,
      set(newValue) {
        value = newValue;
        texts.delete(key);
      },
    });
  }

  /**
   * @param {any} node The literal form of `holder[key]`.
   * @param {any} holder
   * @param {string} key
   */
  #indexNode(node, holder, key) {
    const parsed = holder[key];
    if (typeof node === "string") {
      this.#indexLiteral({ text: node, holder, key }, parsed);
    } else if (Array.isArray(node)) {
      for (let n = 0; n < node.length; n++) this.#indexNode(node[n], parsed, `${n}`);
    } else if (typeof node === "object" && node !== null) {
      const names = Object.keys(node).map((name) => name.slice(1));
      for (const member of names) this.#indexNode(node[`.${member}`], parsed, member);
      if (names.some((member) => member >= "0" && member < ":")) {
        this.#memberOrders.set(parsed, names);
      }
    }
  }
}

/**
 * The exact text of a number of the current record. `String(id)` rounds a large id.
 * @param {number} value
 * @returns {string}
 */
export function numberText(value) {
  if (typeof value !== "number") throw createTypeError("numberText needs a number", value);
  return recordSource?.getNumberText(value) ?? `${value}`;
}

/**
 * @param {string} left
 * @param {string} right
 * @param {number} value The double that both texts round to.
 * @returns {boolean}
 */
function haveEqualValues(left, right, value) {
  if (left === right) return true;
  const [leftDigits, rightDigits] = [left, right].map((text) =>
    text.replace(/[eE].*|\D/g, "").replace(/^0+|0+$/g, ""),
  );
  // After an overflow or an underflow, equal digits do not imply equal exponents.
  return leftDigits === rightDigits && Number.isFinite(value) && (value !== 0 || leftDigits === "");
}
