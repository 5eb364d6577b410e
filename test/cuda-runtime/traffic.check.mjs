// Random traffic on five models that share a card: nobody waits for ever, and no plain run that fits alone is rejected.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, GiB, MiB, fresh } = require('../support/harness.js');
const { buildHeavy, heavyFeeds } = require('../support/models.js');
const { seededRandom } = require('../support/random.js');
const { attach } = require('cuda-allocator/onnxruntime');
const { ort, load } = require('./provider.js');

const CLIENTS = 8;
const REQUESTS = 25;

/** Returns the kinds of request that were rejected. */
async function serve(seed, withUses) {
  fresh({ capacity: 100 * MiB, pinnedBytesPerSecond: 16 * GiB, kernelMicros: 50 });
  const models = [];
  for (let index = 0; index < 5; index++) {
    const pool = new ca.Allocator({ sleepAfter: [Infinity, 0, 20][index % 3] });
    const model = buildHeavy({ weights: 8 + 6 * index, scratch: 2 + 2 * index });
    const session = await load(attach(ort, { allocator: pool }), model);
    models.push({ pool, session, input: await pool.allocAsync(1024, { zero: true }) });
  }
  const tooLarge = await load(attach(ort, { allocator: models[0].pool }), buildHeavy({ weights: 1, scratch: 45 }));

  const below = seededRandom(seed);
  const pick = () => models[below(models.length)];
  const run = ({ session }, options = {}) => session.run(heavyFeeds(ort), options);
  const generate = async (model) => {
    for (let token = 0; token < 4; token++) await run(model).then(() => sleep(below(2)));
  };
  const KINDS = {
    run,
    generate,
    sleep: ({ pool }) => pool.sleep(),
    wake: ({ pool }) => pool.wake(),
    tooLarge: () => run({ session: tooLarge }),
    aborted: (model) =>
      run(model, { signal: AbortSignal.timeout(below(20)) }).catch((error) => expect(error.name).toBe('TimeoutError')),
    otherInput: ({ session }) =>
      session.run({ x: ort.Tensor.fromGpuBuffer(pick().input, { dataType: 'float32', dims: [1, 256] }) }),
    ...(withUses && {
      inOwnUse: (model) => model.pool.use(() => generate(model)),
      inOtherUse: (model) => pick().pool.use(() => run(model)),
    }),
  };
  const [names, rejected] = [Object.keys(KINDS), new Set()];
  const client = async () => {
    for (let request = 0; request < REQUESTS; request++) {
      const name = names[below(names.length)];
      await KINDS[name](pick()).catch(() => rejected.add(name));
    }
  };
  await Promise.all(Array.from({ length: CLIENTS }, client));
  await Promise.all([tooLarge, ...models.map(({ session }) => session)].map((session) => session.release()));
  return [...rejected];
}

test('only the run that is too large is rejected', { timeout: 120_000 }, async () => {
  expect(await serve(1, false)).toEqual(['tooLarge']);
});

// Uses that wait for each other's room cannot all succeed.
test('with runs inside uses too, every request ends', { timeout: 120_000 }, async () => {
  expect(await serve(2, true)).toContain('tooLarge');
});
