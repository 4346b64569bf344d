// Mock of the package that examples/bots imports.

/** @param {string} userAgent */
export function isbot(userAgent) {
  return /bot/i.test(userAgent);
}
