import { defineMapper, hmacSha256, unchanged } from "./sdk/wasmweir.js";

export const { setup, mapper } = defineMapper(
  {
    // Only these paths are passed to the module. Remove `reads` to get the whole record.
    reads: ["value.email"],
    config({ secret }) {
      if (typeof secret !== "string") throw new Error("config.secret must be a string");
      return { secret };
    },
  },
  (record, config) => {
    const email = record.value?.email;
    if (typeof email !== "string") throw new Error("value.email is missing or not a string");
    return unchanged().set("value.email", hmacSha256(config.secret, email));
  },
);
