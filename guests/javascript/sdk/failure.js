// Formats failure messages. They never include record contents.

const MAX_MESSAGE_LENGTH = 400;
/** A QuickJS stack frame. SpiderMonkey's have another format and refer to a generated bundle. */
const STACK_FRAME = /^\s+at (?:.*\()?\/?([^\s()]+\.[cm]?[jt]s:\d+):\d+\)?$/gm;
const NOT_USER_CODE = /(?:^|\/)(?:sdk|node_modules)\//;

/**
 * Formats any thrown value as a short message, with the innermost location in user code.
 * @param {unknown} error
 * @returns {string}
 */
export function formatError(error) {
  try {
    if (typeof error === "string") return truncateMessage(error);
    if (!(error instanceof Error)) return `threw ${getTypeName(error)}, not an Error`;
    const locations = Array.from(`${error.stack}`.matchAll(STACK_FRAME), (frame) => frame[1]);
    const location = locations.find((path) => !NOT_USER_CODE.test(path));
    return truncateMessage(`${error.name}: ${error.message}`) + (location ? ` (${location})` : "");
  } catch {
    return "threw an error that cannot be printed";
  }
}

/**
 * The operation that fails a record.
 * @param {unknown} error
 */
export function encodeFailure(error) {
  return `!${JSON.stringify(formatError(error))}\n`;
}

/**
 * The error to throw from an export that returns a `result`. SpiderMonkey's bindings trap on an
 * Error that has no `payload`.
 * @param {unknown} error
 */
export function createExportError(error) {
  const payload = formatError(error);
  return Object.assign(new Error(payload), { payload });
}

/**
 * @param {string} expectation
 * @param {unknown} value
 */
export function createTypeError(expectation, value) {
  return new TypeError(`${expectation}, not ${getTypeName(value)}`);
}

/** @param {unknown} value */
function getTypeName(value) {
  if (value === null || value === undefined) return `${value}`;
  const name = Object.prototype.toString.call(value).slice("[object ".length, -1);
  return `${/^[AEIO]/.test(name) ? "an" : "a"} ${name}`;
}

/** @param {string} text */
function truncateMessage(text) {
  return (
    text.length > MAX_MESSAGE_LENGTH ? `${text.slice(0, MAX_MESSAGE_LENGTH)}…` : text
  ).toWellFormed();
}
