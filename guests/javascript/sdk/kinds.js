// Adapts a per-record function to the batch interfaces of the package `wasmweir:rows`.

/** @import { RowReader } from "./rows.js" */
/** @import { Decoded, Envelope, Header, Options, ReadOptions, Sequence } from "./types.js" */
import { Encoded } from "./encoded.js";
import { Event } from "./event.js";
import { createExportError, createTypeError, encodeFailure, formatError } from "./failure.js";
import { toJson } from "./json.js";
import { enableHostLog } from "./log.js";
import { resetSeed } from "./random.js";
import { compileRowReader, createRowCopier } from "./rows.js";
import { recordSource, setRecordCopier, setRecordSource } from "./source.js";

/**
 * Keeps the records for which `keep` returns true.
 * @template [Value=any]
 * @template [Config=any]
 * @param {ReadOptions<Config>} options
 * @param {(record: Envelope<Value>, config: Config) => boolean} keep
 */
export function defineFilter(options, keep) {
  const { setup, state } = createSetup(options, keep);
  return { setup, filter: { select: createBatchHandler(keep, state, true) } };
}

/**
 * Turns each record into the events that `map` returns: none, one or many.
 * @template [Value=any]
 * @template [Config=any]
 * @param {ReadOptions<Config>} options
 * @param {(record: Envelope<Value>, config: Config) => Event | Sequence<Event> | null | undefined} map
 */
export function defineMapper(options, map) {
  const { setup, state } = createSetup(options, map);
  return { setup, mapper: { transform: createBatchHandler(map, state, false) } };
}

/**
 * Turns each record's bytes into the JSON values that `read` returns, usually one.
 * @template [Config=any]
 * @param {Options<Config>} options
 * @param {(record: Encoded, config: Config) => Sequence<unknown>} read
 */
export function defineDecoder(options, read) {
  const { setup, state } = createSetup(options, read);

  /**
   * @param {string} topic
   * @param {{ headers: Header[], value: Uint8Array }[]} records
   * @returns {Decoded[]}
   */
  function decode(topic, records) {
    return records.map(({ headers, value }) => {
      try {
        const values = read(new Encoded(topic, headers, value), state.config);
        if (!isSequence(values))
          throw createTypeError("a decoder must return an array of values", values);
        return { tag: "ok", val: Array.from(values, (item) => toJson(item)) };
      } catch (error) {
        return { tag: "err", val: formatError(error) };
      } finally {
        if (recordSource !== undefined) setRecordSource(undefined);
      }
    });
  }

  return { setup, decoder: { decode } };
}

/**
 * Returns the `setup` interface, and the `state` in which `init` stores the config.
 * @template Config
 * @param {ReadOptions<Config>} options
 * @param {unknown} handler
 * @param {string[]} extraOptionNames The options that the caller reads.
 */
export function createSetup(options, handler, extraOptionNames = []) {
  // These checks run at build time, so an invalid definition fails the build.
  if (typeof handler !== "function")
    throw createTypeError("expected options, then a function", handler);
  const { reads, config } = options;
  const optionNames = ["reads", "config", ...extraOptionNames];
  const unknownOption = Object.keys(options).find((name) => !optionNames.includes(name));
  if (unknownOption) {
    throw new TypeError(
      `unknown option \`${unknownOption}\`: use \`${optionNames.join("` or `")}\``,
    );
  }
  if (reads !== undefined && !(Array.isArray(reads) && reads.every((p) => typeof p === "string"))) {
    throw new TypeError('`reads` must be an array of paths, such as ["value.amount"]');
  }

  const state = /** @type {{ config: Config }} */ ({});

  /** @param {string} json */
  function init(json) {
    enableHostLog();
    resetSeed();
    try {
      const table = JSON.parse(json);
      // A `config` function that only validates `table` may return undefined.
      state.config = config?.(table) ?? table;
    } catch (error) {
      throw createExportError(error);
    }
    return reads;
  }

  return { setup: { init }, state };
}

/**
 * Returns the exported function, which converts a batch of rows to lines of operations.
 * @param {(record: Envelope, config: any) => unknown} handler
 * @param {{ config: unknown }} state
 * @param {boolean} isFilter
 * @returns {(text: string) => string}
 */
function createBatchHandler(handler, state, isFilter) {
  /** @type {RowReader | undefined} */
  let rowReader;

  return (text) => {
    const items = JSON.parse(text);
    rowReader ??= compileRowReader(items[0], !isFilter);
    const { rowLength, readLeaves, readEnvelope } = rowReader;
    const { config } = state;
    /** @type {string[]} */
    const outputs = [];
    let recordCount = 0;
    let index = 1;
    const copyRow = createRowCopier(text, rowLength);
    setRecordCopier(() => copyRow(index));
    // Calls are slow in QuickJS, so this loop handles the common results inline.
    for (const itemCount = items.length; index < itemCount; ) {
      const tag = items[index];
      let output = "";
      try {
        const result = handler(
          tag === 0 ? readLeaves(items, index) : readEnvelope(items, index),
          config,
        );
        if (isFilter) {
          if (result === true) output = "U";
          else if (result !== false)
            throw createTypeError("a filter must return true or false", result);
        } else if (result !== null && result !== undefined) {
          output = result instanceof Event ? result.operations : joinEvents(result, "mapper");
        }
      } catch (error) {
        output = encodeFailure(error);
      }
      outputs[recordCount++] = output;
      if (recordSource !== undefined) setRecordSource(undefined);
      index += tag === 0 ? rowLength : 2;
    }
    setRecordCopier(undefined);
    outputs.push("");
    return outputs.join(".");
  };
}

/**
 * @param {unknown} result
 * @param {string} kind
 * @returns {string}
 */
export function joinEvents(result, kind) {
  const events = isSequence(result) ? [...result] : [result];
  const operations = events.map((event) => {
    if (event instanceof Event) return event.operations;
    // For a projection, this throws the guard's more specific error.
    if (event?.constructor === Object) Object.keys(event);
    throw createTypeError(
      `a ${kind} must return events, such as emit(value) or unchanged()`,
      event,
    );
  });
  return operations.join("");
}

/**
 * @param {any} result
 * @returns {result is Sequence<unknown>}
 */
function isSequence(result) {
  return Array.isArray(result) || (typeof result?.next === "function" && Symbol.iterator in result);
}
