import type { Event } from "./event.js";
import type { State } from "./state.js";

/** One record. With `reads`, every member that no path names is absent. */
export interface Envelope<Value = any> {
  /** Text, null, or any JSON when the source has a `key_decoder`. */
  key: any;
  headers: Record<string, string | null | undefined>;
  topic: string;
  partition: number;
  offset: number;
  /** RFC 3339. */
  timestamp: string | null;
  /** Null for a tombstone. */
  value: Value;
}

export interface Options<Config> {
  /** Runs once with the step's `config` table. Throw to reject it. Each call gets the result. */
  config?: (table: Record<string, any>) => Config;
}

export interface ReadOptions<Config> extends Options<Config> {
  /** The paths that the function receives, such as `value.amount`. Default: the whole record. */
  reads?: readonly string[];
}

export interface ProcessorOptions<Stored, Config> extends ReadOptions<Config> {
  /** Increase it when the format of `state.value` changes. Default: 1. */
  stateVersion?: number;
  /** Called when a key's timer fires. There is no record, so it cannot return `unchanged()`. */
  onTimer?: (state: State<Stored>, config: Config) => MapperResult;
  /** Converts a value of the lower `version` to the current one. Null clears it. */
  migrate?: (value: any, version: number) => NoInfer<Stored> | null;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a function without `return` emits nothing.
export type MapperResult = Event | Sequence<Event> | null | undefined | void;

/** An array or a generator's output. Excludes strings, although they are iterable. */
export type Sequence<Item> = readonly Item[] | IteratorObject<Item>;

// The types of `wasmweir:guest`, as the QuickJS and SpiderMonkey bindings represent them.

export type Data = { tag: "text"; val: string } | { tag: "bytes"; val: Uint8Array };
export type Header = { name: string; value?: Data | null };
export type Decoded = { tag: "ok"; val: string[] } | { tag: "err"; val: string };
