// How long the tests in this folder run. By default each property gets one round of cases from a fixed seed.
// FUZZ_SECONDS makes each file run for that long from a fresh seed, and FUZZ_SEED replays a seed that was printed.
const { randomInt } = require('node:crypto');
const fc = require('fast-check');

const seconds = Number(process.env.FUZZ_SECONDS ?? 0);
const firstSeed = Number(process.env.FUZZ_SEED ?? (seconds > 0 ? randomInt(2 ** 30) : 1));
if (!(seconds >= 0) || !Number.isInteger(firstSeed)) throw new RangeError('FUZZ_SECONDS and FUZZ_SEED take numbers');

/** For a test, or a process, that runs one property. */
const timeout = 1000 * seconds + 55_000;

/** Checks one of a file's `of` properties, in rounds of `cases`. Each round has a seed of its own. */
async function fuzz(name, property, { cases, of }) {
  const start = Date.now();
  let seed = firstSeed;
  if (seconds > 0) console.log(`${name}: FUZZ_SEED=${seed}`);
  do await fc.assert(property, { seed: seed++, numRuns: cases, includeErrorInReport: true });
  while (Date.now() - start < (1000 * seconds) / of);
  if (seconds > 0) console.log(`${name}: ${(seed - firstSeed) * cases} cases`);
}

module.exports = { fuzz, timeout };
