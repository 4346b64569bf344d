// The state that is passed to a processor's functions, and its conversion to and from JSON.

import { memberToJson } from "./json.js";
import { addSource, recordSource } from "./source.js";

/**
 * The value and the timer of one key. It is valid only during the call that receives it.
 * @template [Stored=any]
 */
export class State {
  /**
   * @param {string} key
   * @param {number} time
   * @param {Stored | null} value
   * @param {number | null} timer
   */
  constructor(key, time, value, timer) {
    /** @readonly */
    this.key = key;
    /** @readonly The event time, or the time of the timer that fired, in Unix milliseconds. */
    this.time = time;
    /** Any JSON value, or null if the key has none. Assign it, or mutate it in place. */
    this.value = value;
    /** @readonly The time of the key's timer in Unix milliseconds, or null. */
    this.timer = timer;
  }

  /**
   * Replaces the key's timer.
   * @param {Date | number} time A Date, or milliseconds since the Unix epoch.
   */
  setTimer(time) {
    /** @type {{ timer: unknown }} */ (this).timer = validateTimer(
      time instanceof Date ? time.getTime() : time,
    );
  }

  /** Removes the key's timer. */
  clearTimer() {
    /** @type {{ timer: unknown }} */ (this).timer = null;
  }

  /** Removes the key's value and timer. */
  clear() {
    this.value = null;
    this.clearTimer();
  }
}

/** @param {number} milliseconds */
export function validateTimer(milliseconds) {
  if (Number.isSafeInteger(milliseconds)) return milliseconds;
  throw new RangeError("a timer must be a valid Date, or a safe integer of milliseconds");
}

/**
 * Parses `json` into `state.value`. Its numbers stay exact until the current record ends.
 * @param {{ value: unknown }} state
 * @param {string} json
 */
export function loadValue(state, json) {
  state.value = JSON.parse(json);
  if (recordSource !== undefined || JSON.stringify(state.value) !== json) {
    // With `state` as the root, a value that is itself a number also has a holder.
    addSource(`{"value":${json}}`, state);
  }
}

/**
 * @param {{ value: unknown }} state
 * @returns {string}
 */
export function serializeValue(state) {
  if (state.value === null || state.value === undefined) return "null";
  try {
    return memberToJson(state, "value");
  } catch (error) {
    // The stack has no frame of user code, so the message must name the value.
    if (error instanceof Error) error.message = `state.value cannot be stored: ${error.message}`;
    throw error;
  }
}
