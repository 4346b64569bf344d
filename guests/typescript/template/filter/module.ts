import { defineFilter, type Envelope } from "./sdk/wasmweir.js";

interface Payment {
  amount?: number;
}

export const { setup, filter } = defineFilter(
  {
    // Only these paths are passed to the module. Remove `reads` to get the whole record.
    reads: ["value.amount"],
    config({ min }) {
      if (typeof min !== "number") throw new Error("config.min must be a number");
      return { min };
    },
  },
  (record: Envelope<Payment | null>, config) => {
    const amount = record.value?.amount;
    if (typeof amount !== "number") throw new Error("value.amount is missing or not a number");
    return amount > config.min;
  },
);
