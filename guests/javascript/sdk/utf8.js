// QuickJS has no TextEncoder or TextDecoder, but its URI functions provide a native, strict codec.

import { createTypeError } from "./failure.js";

/** Well below the engine's maximum argument count. */
const CHUNK_SIZE = 4096;

/**
 * Returns `text` if it is a string without unpaired surrogates, and throws otherwise.
 * @param {unknown} text
 * @param {string} description
 */
export function validateString(text, description) {
  if (typeof text !== "string") throw createTypeError(`${description} must be a string`, text);
  if (!text.isWellFormed()) throw new TypeError(`${description} has an unpaired surrogate`);
  return text;
}

/**
 * Returns `text` as JSON. Throws like `validateString`.
 * @param {unknown} text
 * @param {string} description
 * @returns {string}
 */
export function quoteString(text, description) {
  return JSON.stringify(validateString(text, description));
}

/**
 * @param {string} text
 * @returns {Uint8Array}
 */
export function encodeUtf8(text) {
  const binary = unescape(encodeURIComponent(validateString(text, "the text")));
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < binary.length; n++) bytes[n] = binary.charCodeAt(n);
  return bytes;
}

/**
 * Throws if the bytes are not UTF-8.
 * @param {Uint8Array} bytes
 * @returns {string}
 */
export function decodeUtf8(bytes) {
  if (!(bytes instanceof Uint8Array)) throw createTypeError("decodeUtf8 needs a Uint8Array", bytes);
  let binary = "";
  for (let start = 0; start < bytes.length; start += CHUNK_SIZE) {
    binary += Reflect.apply(String.fromCharCode, null, bytes.subarray(start, start + CHUNK_SIZE));
  }
  try {
    return decodeURIComponent(escape(binary));
  } catch {
    throw new TypeError("the bytes are not valid UTF-8");
  }
}
