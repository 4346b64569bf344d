/** @import { Header } from "./types.js" */
import { decodeUtf8 } from "./utf8.js";

/** An undecoded record, passed to a decoder. */
export class Encoded {
  #headerList;
  /** @type {Record<string, string | Uint8Array | null | undefined> | undefined} */
  #headers;

  /**
   * @param {string} topic
   * @param {Header[]} headers
   * @param {Uint8Array} value
   */
  constructor(topic, headers, value) {
    this.topic = topic;
    this.value = value;
    this.#headerList = headers;
  }

  /** Headers by name. For a repeated name, the last value is used. */
  get headers() {
    // An absent option is null in QuickJS and undefined in SpiderMonkey.
    this.#headers ??= Object.fromEntries(
      this.#headerList.map((header) => [header.name, header.value?.val ?? null]),
    );
    return this.#headers;
  }

  /** The value as text. Throws if it is not UTF-8. */
  text() {
    return decodeUtf8(this.value);
  }
}
