import { defineFilter } from "./sdk/wasmweir.js";

export const { setup, filter } = defineFilter(
  {
    // Only these paths are passed to the module. Remove `reads` to get the whole record.
    reads: ["value.amount"],
    config({ min }) {
      if (typeof min !== "number") throw new Error("config.min must be a number");
      return { min };
    },
  },
  (record, config) => {
    const amount = record.value?.amount;
    if (typeof amount !== "number") throw new Error("value.amount is missing or not a number");
    return amount > config.min;
  },
);
