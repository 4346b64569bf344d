// Lets Node import a module as a build would: with the host's imports, ./sdk, and types stripped.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const ALIASES = new Map([
  ["wasmweir:guest/logging@1.0.0", "./host.js"],
  ["wasmweir:guest/crypto@1.0.0", "./host.js"],
  ["wasmweir:guest/tables@1.0.0", "./host.js"],
  ["isbot", "./isbot.js"],
  ["./sdk/processor.js", "../sdk/processor.js"],
  ["./sdk/wasmweir.js", "../sdk/wasmweir.js"],
]);

export function resolve(specifier, context, next) {
  const alias = ALIASES.get(specifier);
  return next(alias ? new URL(alias, import.meta.url).href : specifier, context);
}

export function load(url, context, next) {
  if (!url.endsWith(".ts")) return next(url, context);
  const source = execFileSync("esbuild", [fileURLToPath(url)], { encoding: "utf8" });
  return { format: "module", source, shortCircuit: true };
}
