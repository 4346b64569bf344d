/// <reference path="./host.d.ts" />

import { hmacSha256 as hostHmacSha256, sha256 as hostSha256 } from "wasmweir:guest/crypto@1.0.0";
import { isHostAvailable } from "./log.js";
import { validateString } from "./utf8.js";

/**
 * The SHA-256 digest of `text` in UTF-8, as lowercase hex.
 * @param {string} text
 * @returns {string}
 */
export function sha256(text) {
  return hostSha256(toHostData(text, "the text"));
}

/**
 * The HMAC-SHA-256 of `text` in UTF-8, as lowercase hex.
 * @param {string} secret
 * @param {string} text
 * @returns {string}
 */
export function hmacSha256(secret, text) {
  return hostHmacSha256(toHostData(secret, "the secret"), toHostData(text, "the text"));
}

/**
 * Throws where the call of the import would trap.
 * @param {string} text
 * @param {string} description
 * @returns {{ tag: "text", val: string }}
 */
function toHostData(text, description) {
  if (!isHostAvailable()) {
    throw new Error("top-level code cannot call sha256 or hmacSha256: call them in `config`");
  }
  return { tag: "text", val: validateString(text, description) };
}
