// Adapts a processor's functions to the `processor` and `migration` interfaces. wasmweir.js does
// not re-export this, because a JavaScript build includes every imported file in the component.

/** @import { RowReader } from "./rows.js" */
/** @import { Envelope, MapperResult, ProcessorOptions } from "./types.js" */
import { Event } from "./event.js";
import { createExportError, createTypeError, encodeFailure } from "./failure.js";
import { createSetup, joinEvents } from "./kinds.js";
import { compileRowReader, createRowCopier } from "./rows.js";
import { recordSource, setRecordCopier, setRecordSource } from "./source.js";
import { loadValue, State, serializeValue, validateTimer } from "./state.js";

const MAX_STATE_VERSION = 2 ** 32 - 1;

/**
 * A key, its value's JSON, its timer, and its value if that is a number that needs no parsing.
 * Other values are parsed for each record. That restores them after a failure, and converts them as
 * storage does (a Date to a string), so batch boundaries never affect a result.
 * @typedef {[key: string, json: string | null, timer: number | null, number?: number]} Entry
 */

/**
 * A mapper with a state per key.
 * @template [Value=any]
 * @template [Stored=any]
 * @template [Config=any]
 * @param {ProcessorOptions<Stored, Config>} options
 * @param {(record: Envelope<Value>, state: State<Stored>, config: Config) => MapperResult} handler
 */
export function defineProcessor(options, handler) {
  const { setup, state } = createSetup(options, handler, ["stateVersion", "onTimer", "migrate"]);
  const { stateVersion = 1, onTimer = rejectTimer, migrate } = options;
  if (!Number.isInteger(stateVersion) || stateVersion < 1 || stateVersion > MAX_STATE_VERSION) {
    throw new TypeError(`\`stateVersion\` must be an integer from 1 to ${MAX_STATE_VERSION}`);
  }
  for (const [name, option] of Object.entries({ onTimer, migrate })) {
    if (option !== undefined && typeof option !== "function")
      throw createTypeError(`\`${name}\` must be a function`, option);
  }
  return {
    setup,
    migration: createMigration(stateVersion, migrate),
    processor: { process: createBatchHandler(handler, onTimer, state) },
  };
}

function rejectTimer() {
  throw new Error("a timer fired, but the processor has no `onTimer` option");
}

/**
 * Returns the exported function, which converts rows and their states to lines of operations.
 * @param {(record: Envelope, state: State, config: any) => unknown} handler
 * @param {(state: State, config: any) => unknown} onTimer
 * @param {{ config: unknown }} setupState
 * @returns {(text: string, statesJson: string) => string}
 */
function createBatchHandler(handler, onTimer, setupState) {
  /** @type {RowReader | undefined} */
  let rowReader;

  return (text, statesJson) => {
    /** @type {[boolean, Entry[], number[], number[]]} */
    const [isTimerBatch, entries, keyIndices, times] = JSON.parse(statesJson);
    const items = isTimerBatch ? [] : JSON.parse(text);
    if (!isTimerBatch) rowReader ??= compileRowReader(items[0], true);
    const reader = isTimerBatch ? undefined : rowReader;
    const copyRow = reader && createRowCopier(text, reader.rowLength);
    const { config } = setupState;
    /** @type {string[]} */
    const outputs = [];
    let index = 1;
    // The current record's state, once it is loaded: `loadValue` must not get its rounded numbers.
    let loadedJson = "null";
    setRecordCopier(() => [copyRow?.(index), JSON.parse(loadedJson)]);
    // Calls are slow in QuickJS, so this loop handles numbers and the common results inline.
    for (let n = 0, recordCount = times.length; n < recordCount; n++) {
      const entry = entries[keyIndices[n]];
      const oldJson = entry[1] ?? "null";
      const oldTimer = entry[2];
      const tag = items[index];
      let output = "";
      try {
        loadedJson = "null";
        const record =
          reader &&
          (tag === 0 ? reader.readLeaves(items, index) : reader.readEnvelope(items, index));
        const state = new State(entry[0], times[n], entry[3], oldTimer);
        if (entry[3] === undefined || recordSource !== undefined) loadValue(state, oldJson);
        loadedJson = oldJson;
        const result = record ? handler(record, state, config) : onTimer(state, config);
        if (result !== null && result !== undefined) {
          output = result instanceof Event ? result.operations : joinEvents(result, "processor");
        }

        const { value, timer } = state;
        const isPlainNumber =
          typeof value === "number" && value - value === 0 && recordSource === undefined;
        const json = isPlainNumber ? `${value}` : serializeValue(state);
        if (json !== oldJson) output += `V${json}\n`;
        if (timer !== oldTimer) output += timer === null ? "w" : `W"${validateTimer(timer)}"\n`;
        entry[1] = json;
        entry[2] = timer;
        // Adding 0 converts -0 to 0, as its JSON does.
        entry[3] = isPlainNumber ? value + 0 : undefined;
      } catch (error) {
        output = encodeFailure(error);
      }
      outputs[n] = output;
      if (recordSource !== undefined) setRecordSource(undefined);
      index += reader && tag === 0 ? reader.rowLength : 2;
    }
    setRecordCopier(undefined);
    outputs.push("");
    return outputs.join(".");
  };
}

/**
 * @param {number} stateVersion
 * @param {((value: any, version: number) => unknown) | undefined} migrate
 */
function createMigration(stateVersion, migrate) {
  return {
    getStateVersion: () => stateVersion,
    canMigrate: () => migrate !== undefined,
    /** @type {(version: number, json: string) => string} */
    migrate(version, json) {
      try {
        if (migrate === undefined) throw new Error("the processor has no `migrate` option");
        /** @type {{ value: unknown }} */
        const state = { value: null };
        loadValue(state, json);
        state.value = migrate(state.value, version);
        // A missing `return` must not clear every key.
        if (state.value === undefined)
          throw createTypeError("`migrate` must return the new value or null", undefined);
        return serializeValue(state);
      } catch (error) {
        throw createExportError(error);
      } finally {
        setRecordSource(undefined);
      }
    },
  };
}
