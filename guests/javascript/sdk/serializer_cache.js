// Compiles and caches a serializer for each object shape: its list of member names.
//
// QuickJS's JSON.stringify allocates several strings per member, and the object must be validated
// first. An interpreted loop over the members is no faster, but code specialized for a shape is.

import { quoteString } from "./utf8.js";

/** @typedef {(object: any, names: string[]) => string | undefined} Serializer */

/** Names can come from records, so the number of shapes is unbounded. */
const MAX_SERIALIZERS = 128;
/** Shapes with the same first member name are tried sequentially. */
const MAX_SHAPES_PER_NAME = 4;
const MAX_MEMBERS = 32;
const MAX_NAME_LENGTH = 128;

/**
 * A serializer returns undefined for an object that it does not support.
 * @type {Record<string, Serializer | undefined>}
 */
export const serializersByFirstName = Object.create(null);
/** @type {Record<string, number | undefined>} */
const shapeCountsByFirstName = Object.create(null);
let serializerCount = 0;

/**
 * Compiles a serializer for later objects of this shape, unless that exceeds a limit.
 * @param {any} object
 * @param {string[]} names
 * @param {(member: unknown) => string} serializeMember
 */
export function registerShape(object, names, serializeMember) {
  const shapeCount = shapeCountsByFirstName[names[0]] ?? 0;
  if (serializerCount === MAX_SERIALIZERS || shapeCount === MAX_SHAPES_PER_NAME) return;
  if (names.length === 0 || names.length > MAX_MEMBERS) return;
  if (names.some((name) => name.length > MAX_NAME_LENGTH)) return;
  const types = names.map((name) => typeof object[name]);
  /** @type {Serializer} */
  const fallback =
    serializersByFirstName[names[0]] ??
    ((other, otherNames) => void registerShape(other, otherNames, serializeMember));
  const factory = new Function("serializeMember", "fallback", generateCode(names, types));
  serializersByFirstName[names[0]] = factory(serializeMember, fallback);
  shapeCountsByFirstName[names[0]] = shapeCount + 1;
  serializerCount++;
}

/**
 * The generated code inlines the strings and numbers if each has its type in `types` and no string
 * needs an escape. Member names appear in it only as JSON string literals.
 * @param {string[]} names
 * @param {string[]} types
 * @returns {string}
 */
function generateCode(names, types) {
  const keys = names.map((name) => quoteString(name, "a member's name"));
  const typeChecks = types.map((type, n) => {
    if (type === "string") return `typeof m${n} === "string"`;
    if (type === "number") return `typeof m${n} === "number" && m${n} - m${n} === 0`;
    return `m${n} !== undefined`;
  });
  const strings = types.flatMap((type, n) => (type === "string" ? `m${n}` : []));

  /** @type {(inlinedTypes: string[]) => string} */
  const generateConcat = (inlinedTypes) => {
    let quote = "";
    const parts = types.map((type, n) => {
      const isInlined = inlinedTypes.includes(type);
      const prefix = n === 0 ? "{" : `${quote},`;
      quote = isInlined && type === "string" ? '"' : "";
      const member = isInlined ? `m${n}` : `serializeMember(m${n})`;
      return `${JSON.stringify(`${prefix}${keys[n]}:${quote}`)}, ${member}`;
    });
    return `"".concat(${parts}, ${JSON.stringify(`${quote}}`)})`;
  };

  // One JSON.stringify call detects any escape. Spaces stop lone surrogates from forming a pair.
  return `return (object, names) => {
    if (names.length !== ${names.length} ${keys.map((key, n) => `|| names[${n}] !== ${key}`).join(" ")})
      return fallback(object, names);
    var ${keys.map((key, n) => `m${n} = object[${key}]`)};
    if (${typeChecks.join(" && ")}) {
      var all = "".concat(${strings.join(', " ", ')});
      if (JSON.stringify(all).length === all.length + 2) return ${generateConcat(["string", "number"])};
    }
    if (${keys.map((_, n) => `m${n} !== undefined`).join(" && ")}) return ${generateConcat([])};
  }`;
}
