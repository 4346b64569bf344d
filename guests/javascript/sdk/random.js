// QuickJS seeds Math.random while the module is built, so every instance would repeat one sequence.
// It has no source of randomness either; this seeds an sfc32 generator from the clocks instead.

/** @type {{ crypto?: unknown, performance?: { now(): number } }} */
const engine = /** @type {object} */ (globalThis);

let seeded = false;
let [a, b, c, counter] = [0, 0, 0, 0];

if (engine.crypto === undefined) Math.random = nextRandom;

/** Makes the next call of `nextRandom` seed a new sequence. */
export function resetSeed() {
  seeded = false;
}

export function nextRandom() {
  if (!seeded) {
    const nanoseconds = (engine.performance?.now() ?? 0) * 1e6;
    [a, b, c, counter] = [Date.now() | 0, nanoseconds | 0, (nanoseconds / 2 ** 32) | 0, 1];
    for (let round = 0; round < 16; round++) nextInt32();
    seeded = true;
  }
  return ((nextInt32() >>> 5) * 2 ** 26 + (nextInt32() >>> 6)) / 2 ** 53;
}

function nextInt32() {
  const result = (a + b + counter) | 0;
  counter = (counter + 1) | 0;
  a = b ^ (b >>> 9);
  b = (c + (c << 3)) | 0;
  c = (((c << 21) | (c >>> 11)) + result) | 0;
  return result;
}
