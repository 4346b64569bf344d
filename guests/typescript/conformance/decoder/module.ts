import { defineDecoder } from "./sdk/wasmweir.js";

export const { setup, decoder } = defineDecoder({}, (record) => {
  if ("fail" in record.headers) throw new Error("asked to fail");
  const lines = record.text().split("\n");
  return lines.filter((line) => line !== "").map((line) => ({ topic: record.topic, line }));
});
