import { defineFilter } from "./sdk/wasmweir.js";

export const { setup, filter } = defineFilter(
  {
    reads: ["value.amount", "headers.mode"],
    config({ min }) {
      if (typeof min !== "number") throw new Error("config.min must be a number");
      return { min };
    },
  },
  ({ headers, value }, { min }) => {
    if (headers?.mode === "fail") throw new Error("asked to fail");
    if (value === null) return true;
    if (typeof value.amount !== "number") throw new Error("value.amount is not a number");
    return value.amount > min;
  },
);
