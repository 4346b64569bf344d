// Builds records from the input of `wasmweir:rows`: the list of leaves, then a tag and items for
// each record. Member names appear in generated code only as JSON string literals.

/** @import { Envelope } from "./types.js" */
import { PROJECTION_HANDLER } from "./projection_guard.js";
import { RecordSource, setRecordSource } from "./source.js";

/** @typedef {Map<string, Tree> | number} Tree An inner node's members, or a leaf's item offset. */
/**
 * @typedef {object} RowReader
 * @property {number} rowLength The item count of a row with tag 0, including the tag.
 * @property {(items: any[], tagIndex: number) => Envelope} readLeaves Reads a row with tag 0.
 * @property {(items: any[], tagIndex: number) => Envelope} readEnvelope Reads one with tag 1 or 2.
 */

/**
 * @param {string} leavesJson The first item of a batch.
 * @param {boolean} guardsProjections Whether to wrap each projection within `value` in a Proxy.
 * @returns {RowReader}
 */
export function compileRowReader(leavesJson, guardsProjections) {
  /** @type {string[][]} */
  const leaves = JSON.parse(leavesJson);
  const root = buildTree(leaves);
  const guardedNode = guardsProjections && root instanceof Map ? root.get("value") : undefined;

  /** @type {(node: Tree, isGuarded: boolean) => string} */
  const generateLiteral = (node, isGuarded) => {
    if (typeof node === "number") return `items[tagIndex + ${node}]`;
    const members = Array.from(node, ([name, member]) => {
      // Unless it is computed, the name `__proto__` in a literal sets the prototype.
      const key = name === "__proto__" ? '["__proto__"]' : JSON.stringify(name);
      return `${key}: ${generateLiteral(member, isGuarded || member === guardedNode)}`;
    });
    return isGuarded ? `new Guard({${members}}, handler)` : `{${members}}`;
  };
  const code = `return (items, tagIndex) => (${generateLiteral(root, false)})`;
  const guardValue = compileGuard("value", guardedNode);

  return {
    rowLength: leaves.length + 1,
    readLeaves: new Function("Guard", "handler", code)(Proxy, PROJECTION_HANDLER),
    readEnvelope(items, tagIndex) {
      let record = items[tagIndex + 1];
      if (items[tagIndex] === 2) {
        const text = record;
        record = JSON.parse(text);
        setRecordSource(new RecordSource(text, record));
      }
      guardValue?.(record);
      return record;
    },
  };
}

/**
 * Returns a function that gets a row's values from a second parse of the batch `text`, which user
 * code has not changed.
 * @param {string} text
 * @param {number} rowLength
 * @returns {(tagIndex: number) => unknown[]}
 */
export function createRowCopier(text, rowLength) {
  /** @type {unknown[] | undefined} */
  let items;
  return (tagIndex) => {
    items ??= /** @type {unknown[]} */ (JSON.parse(text));
    return items.slice(tagIndex + 1, tagIndex + (items[tagIndex] === 0 ? rowLength : 2));
  };
}

/**
 * @param {string[][]} leaves
 * @returns {Tree}
 */
function buildTree(leaves) {
  if (leaves[0]?.length === 0) return 1;
  const root = new Map();
  leaves.forEach((names, leafIndex) => {
    let node = root;
    for (const name of names.slice(0, -1)) {
      if (!node.has(name)) node.set(name, new Map());
      node = node.get(name);
    }
    node.set(names.at(-1), leafIndex + 1);
  });
  return root;
}

/**
 * Returns a function that wraps `parent[name]` and the projections within it, or undefined if
 * `node` is not an inner node.
 * @param {string} name
 * @param {Tree | undefined} node
 * @returns {((parent: any) => void) | undefined}
 */
function compileGuard(name, node) {
  if (!(node instanceof Map)) return undefined;
  const memberGuards = [...node].flatMap((entry) => compileGuard(...entry) ?? []);
  return (parent) => {
    const value = Object.hasOwn(parent, name) ? parent[name] : null;
    if (typeof value !== "object" || value === null || Array.isArray(value)) return;
    for (let n = 0; n < memberGuards.length; n++) memberGuards[n](value);
    parent[name] = new Proxy(value, PROJECTION_HANDLER);
  };
}
