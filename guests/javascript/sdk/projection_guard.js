// Prevents copying a projection: an object that contains only the paths declared in `reads`.
//
// JSON.stringify, Object.entries, spread, for-in and the SDK's serializers all list the object's
// member names first, so one `ownKeys` trap detects them at any depth.

let isSuspended = false;

/**
 * The Proxy handler for projections. Without a prototype, the lookup of an absent trap is shorter.
 * @type {ProxyHandler<object>}
 */
export const PROJECTION_HANDLER = Object.create(null);

PROJECTION_HANDLER.ownKeys = (target) => {
  if (isSuspended) return Reflect.ownKeys(target);
  throw new TypeError(
    "this value contains only the paths in `reads`, so a copy would lose other fields: " +
      "use field edits, such as unchanged().set(path, value), or drop the `reads` declaration",
  );
};

/**
 * JSON.stringify that accepts projections, for log messages.
 * @param {unknown} value
 * @returns {string}
 */
export function stringifyUnguarded(value) {
  isSuspended = true;
  try {
    return JSON.stringify(value);
  } finally {
    isSuspended = false;
  }
}
