// The wasmweir SDK's public API, with processor.js. The other files in this directory are internal.

import "./random.js";

export { hmacSha256, sha256 } from "./crypto.js";
export { bytes, emit, tombstone, unchanged } from "./event.js";
export { defineDecoder, defineFilter, defineMapper } from "./kinds.js";
export { log } from "./log.js";
export { numberText } from "./source.js";
export { table } from "./table.js";
export { decodeUtf8, encodeUtf8 } from "./utf8.js";

/** @typedef {import("./event.js").Event} Event */
/** @typedef {import("./encoded.js").Encoded} Encoded */
/**
 * @template [Value=any]
 * @typedef {import("./types.js").Envelope<Value>} Envelope
 */
/**
 * @template [Stored=any]
 * @typedef {import("./state.js").State<Stored>} State
 */
