/// <reference path="./host.d.ts" />

import { log as hostLog } from "wasmweir:guest/logging@1.0.0";
import { formatError } from "./failure.js";
import { stringifyUnguarded } from "./projection_guard.js";

/** @typedef {Parameters<typeof hostLog>} LogEntry */

/**
 * Entries buffered until `init`: top-level code runs at build time, when host calls trap.
 * @type {LogEntry[] | undefined}
 */
let pendingEntries = [];

/** Writes to the pipeline's log. Arguments are joined with spaces, objects as JSON. */
export const log = {
  debug: createLogger("debug"),
  info: createLogger("info"),
  warn: createLogger("warn"),
  error: createLogger("error"),
};

// QuickJS has no console, and SpiderMonkey's would lose the level.
globalThis.console = Object.assign(globalThis.console ?? {}, log, { log: log.info });

export function enableHostLog() {
  for (const entry of pendingEntries ?? []) hostLog(...entry);
  pendingEntries = undefined;
}

/** False in top-level code. */
export function isHostAvailable() {
  return pendingEntries === undefined;
}

/**
 * @param {LogEntry[0]} level
 * @returns {(...parts: unknown[]) => void}
 */
function createLogger(level) {
  return (...parts) => {
    const message = parts.map(formatArgument).join(" ").toWellFormed();
    if (pendingEntries) pendingEntries.push([level, message]);
    else hostLog(level, message);
  };
}

/** @param {unknown} part */
function formatArgument(part) {
  if (part instanceof Error) return formatError(part);
  try {
    return typeof part === "object" ? stringifyUnguarded(part) : String(part);
  } catch {
    return "[unprintable]";
  }
}
