import { defineProcessor } from "./sdk/processor.js";
import { type Envelope, emit, type State } from "./sdk/wasmweir.js";

interface Payment {
  amount?: number;
}

const HOUR_MS = 60 * 60 * 1000;

export const { setup, migration, processor } = defineProcessor(
  {
    // Only these paths are passed to the module. Remove `reads` to get the whole record.
    reads: ["value.amount"],
    config({ limit }) {
      if (typeof limit !== "number") throw new Error("config.limit must be a number");
      return { limit };
    },
    onTimer(state: State<number>) {
      state.clear();
    },
  },
  // `state` belongs to the step's `key`. Its value is null until a record sets it.
  (record: Envelope<Payment | null>, state: State<number>, config) => {
    const amount = record.value?.amount;
    if (typeof amount !== "number") throw new Error("value.amount is missing or not a number");
    if (state.value === null) state.setTimer(state.time + HOUR_MS);
    const total = (state.value ?? 0) + amount;
    state.value = total;
    return total > config.limit ? emit({ account: state.key, total }) : null;
  },
);
