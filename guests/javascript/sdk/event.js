// Mapper output events, encoded as lines of operations.

import { createTypeError } from "./failure.js";
import { toJson } from "./json.js";
import { quoteString } from "./utf8.js";

/** An output event. Each edit method mutates and returns the event; edits apply in order. */
export class Event {
  /** @param {string} operations */
  constructor(operations) {
    /** Internal: the event and its edits, in the output format. */
    this.operations = operations;
  }

  /**
   * Sets a field, such as `value.card.last4`. The rest of the value keeps its exact text.
   * @param {string} path
   * @param {unknown} value
   */
  set(path, value) {
    const quotedPath = quoteString(path, "a path");
    return this.#appendEdit(`N${quotedPath}\nF${toJson(value)}\n`);
  }

  /**
   * Removes a field.
   * @param {string} path
   */
  remove(path) {
    return this.#appendEdit(`f${quoteString(path, "a path")}\n`);
  }

  /**
   * Sets the key; null means no key.
   * @param {string | Uint8Array | null} key
   */
  key(key) {
    return this.#appendEdit(key === null ? "k" : `K${encodeData(key, "a key")}\n`);
  }

  /**
   * Sets a header; null is a header that has no value.
   * @param {string} name
   * @param {string | Uint8Array | null} value
   */
  header(name, value) {
    const quotedName = quoteString(name, "a header's name");
    if (value === null) return this.#appendEdit(`Z${quotedName}\n`);
    return this.#appendEdit(`N${quotedName}\nH${encodeData(value, "a header")}\n`);
  }

  /** @param {string} name */
  removeHeader(name) {
    return this.#appendEdit(`h${quoteString(name, "a header's name")}\n`);
  }

  /** @param {Date | number | bigint} time A Date, or milliseconds since the Unix epoch. */
  timestamp(time) {
    const milliseconds = time instanceof Date ? time.getTime() : time;
    const integer =
      typeof milliseconds === "number" && Number.isInteger(milliseconds)
        ? BigInt(milliseconds)
        : milliseconds;
    if (typeof integer !== "bigint" || BigInt.asIntN(64, integer) !== integer) {
      throw new RangeError("a timestamp must be a valid Date, or a 64-bit integer of milliseconds");
    }
    return this.#appendEdit(`S"${integer}"\n`);
  }

  /** @param {string} name */
  name(name) {
    return this.#appendEdit(`E${quoteString(name, "a name")}\n`);
  }

  /**
   * @param {string} name
   * @param {string} value
   */
  tag(name, value) {
    const quotedName = quoteString(name, "a tag's name");
    return this.#appendEdit(`N${quotedName}\nG${quoteString(value, "a tag")}\n`);
  }

  /** @param {string} operations */
  #appendEdit(operations) {
    this.operations += operations;
    return this;
  }
}

/**
 * An event with a new JSON value. `value` is serialized immediately.
 * @param {unknown} value
 */
export function emit(value) {
  return new Event(`J${toJson(value)}\n`);
}

/** An event with the record's original value, including fields not in `reads`. */
export function unchanged() {
  return new Event("U");
}

/**
 * An event whose value is these bytes.
 * @param {Uint8Array} value
 */
export function bytes(value) {
  if (!(value instanceof Uint8Array)) throw createTypeError("bytes needs a Uint8Array", value);
  return new Event(`B[${value.join(",")}]\n`);
}

/** An event with no value. */
export function tombstone() {
  return new Event("T");
}

/**
 * @param {unknown} value
 * @param {string} description
 * @returns {string}
 */
function encodeData(value, description) {
  if (typeof value === "string") return quoteString(value, description);
  if (value instanceof Uint8Array) return `[${value.join(",")}]`;
  throw createTypeError(`${description} must be a string, a Uint8Array or null`, value);
}
