declare module "wasmweir:guest/logging@1.0.0" {
  export function log(level: "debug" | "info" | "warn" | "error", message: string): void;
}

declare module "wasmweir:guest/crypto@1.0.0" {
  type Data = import("./types.js").Data;
  export function sha256(message: Data): string;
  export function hmacSha256(secret: Data, message: Data): string;
}

declare module "wasmweir:guest/tables@1.0.0" {
  export function get(table: string, key: string): string | null | undefined;
}

interface Console {
  debug(...parts: unknown[]): void;
  log(...parts: unknown[]): void;
  info(...parts: unknown[]): void;
  warn(...parts: unknown[]): void;
  error(...parts: unknown[]): void;
}

declare var console: Console;
