import { defineDecoder } from "./sdk/wasmweir.js";

// Reads text such as `id=7;status=paid`.
export const { setup, decoder } = defineDecoder({}, (record) => {
  // A Map is written as a JSON object, and keeps its order even for names like "7".
  const fields = new Map<string, string>();
  for (const part of record.text().split(";")) {
    const equals = part.indexOf("=");
    if (equals < 0) throw new Error("a part has no `=`");
    fields.set(part.slice(0, equals), part.slice(equals + 1));
  }
  return [fields];
});
