import {
  bytes,
  defineMapper,
  emit,
  hmacSha256,
  log,
  sha256,
  table,
  tombstone,
  unchanged,
} from "./sdk/wasmweir.js";

export const { setup, mapper } = defineMapper(
  {
    config({ secret }) {
      if (typeof secret !== "string") throw new Error("config.secret must be a string");
      return { secret };
    },
  },
  ({ key, headers, topic, partition, offset, timestamp, value }, { secret }) => {
    switch (headers.op) {
      case "keep":
        return unchanged();
      case "drop":
        return null;
      case "echo":
        return emit(value);
      case "wrap":
        return emit({ n: value.n, text: `${value.text}é✓` });
      case "bytes":
        return bytes(Uint8Array.of(0x00, 0xff, 0x10));
      case "tombstone":
        return tombstone();
      case "explode":
        return value.items.map(emit);
      case "edit":
        return unchanged()
          .set("value.card.last4", [...value.card.number].slice(-4).join(""))
          .remove("value.card.number")
          .set("value.copy", value.n);
      case "hash":
        return unchanged().set("value.email", hmacSha256(secret, value.email));
      case "sha256":
        return emit(sha256(value.text));
      case "table": {
        const row = table(value.table).get(value.key);
        return row === undefined ? tombstone() : emit(row);
      }
      case "meta":
        return unchanged()
          .key("k2")
          .header("a", "1")
          .header("b", Uint8Array.of(0x00, 0xff))
          .header("c", null)
          .removeHeader("op")
          .timestamp(1700000000000)
          .name("renamed")
          .tag("t", "v");
      case "binary-key":
        return unchanged().key(Uint8Array.of(0x00, 0x04, 0xd2));
      case "no-key":
        return unchanged().key(null);
      case "envelope":
        return emit({ key, topic, partition, offset, timestamp });
      case "log":
        log.warn("hello from a module");
        return unchanged();
      case "fail":
        throw new Error("asked to fail");
      default:
        throw new Error("unknown op");
    }
  },
);
