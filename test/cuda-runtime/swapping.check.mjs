// Many models on one card, on the real CUDA provider.
import { createRequire } from 'node:module';
import { afterEach, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, GiB, MiB, fresh } = require('../support/harness.js');
const { buildHeavy, heavyFeeds } = require('../support/models.js');
const { until } = require('../support/waiting.js');
const { attach } = require('cuda-allocator/onnxruntime');
const { CACHE_ON_DEVICE, buildDecoder, decodeToken, feedsFor } = require('./decoder.js');
const { ort, load } = require('./provider.js');

const LINK = { pinnedBytesPerSecond: 8 * GiB, pageableBytesPerSecond: 1.5 * GiB };

const sessions = [];
async function loadInOwnPool(model, sleepAfter, options) {
  const allocator = new ca.Allocator({ sleepAfter });
  const session = await load({ ...attach(ort, { allocator }), ...options }, model);
  sessions.push(session);
  return { allocator, session };
}
afterEach(() => Promise.all(sessions.splice(0).map((session) => session.release())));

/** The calls of this thread's that copy or wait. */
function callsThatHold() {
  const thread = sim.threadId();
  return sim
    .log()
    .filter((call) => call.thread === thread && /Memcpy|Synchronize|cuMemCreate|cuMemUnmap/.test(call.name));
}

test('six models serve concurrent requests on a card that fits two, and leave it empty', async () => {
  fresh({ capacity: 100 * MiB, ...LINK });
  const model = buildHeavy({ weights: 32, scratch: 4 });
  sim.startLog();
  const models = await Promise.all(Array.from({ length: 6 }, () => loadInOwnPool(model, 200)));
  const client = async (first) => {
    for (let count = 0; count < 10; count++) await models[(first + count * count) % 6].session.run(heavyFeeds(ort));
  };
  await Promise.all(Array.from({ length: 12 }, (_, first) => client(first)));
  await until(() => sim.usage().bytes === 0);
  expect(models.map(({ allocator }) => allocator.stats())).toMatchObject(Array(6).fill({ ooms: 0, asleep: true }));
  expect(callsThatHold()).toEqual([]);
}, 60_000);

test.each([
  ['the weights of one', 64],
  ['the weights of both, but the cache of one', 78],
])(
  'two generations of 200 tokens finish in ten swaps, on a card that fits %s',
  { timeout: 60_000 },
  async (_, size) => {
    fresh({ capacity: size * MiB, ...LINK });
    const models = await Promise.all([0, 1].map(() => loadInOwnPool(buildDecoder(), Infinity, CACHE_ON_DEVICE)));
    const wakes = () => models.reduce((sum, { allocator }) => sum + allocator.stats().wakes, 0);
    const before = wakes();
    const generate = async ({ session }) => {
      let feeds = feedsFor(ort, 1);
      for (let token = 0; token < 200; token++) feeds = await decodeToken(session, feeds);
      const { dims } = feeds['past.0.key'];
      for (const tensor of Object.values(feeds)) tensor.dispose();
      return dims[1];
    };
    expect(await Promise.all(models.map(generate))).toEqual([201, 201]);
    expect(wakes() - before).toSatisfy((swaps) => swaps >= 1 && swaps <= 10);
  },
);

test('generations that each hold a use finish too', async () => {
  fresh({ capacity: 78 * MiB, ...LINK });
  const models = await Promise.all([0, 1].map(() => loadInOwnPool(buildDecoder(), Infinity, CACHE_ON_DEVICE)));
  const generate = async ({ session }) => {
    let feeds = feedsFor(ort, 1);
    for (let token = 0; token < 5; token++) feeds = await decodeToken(session, feeds);
    for (const tensor of Object.values(feeds)) tensor.dispose();
  };
  await Promise.all(models.map((model) => model.allocator.use(() => generate(model))));
  expect(models.map(({ allocator }) => allocator.stats().ooms)).toEqual([0, 0]);
});

test('four sessions whose runs each fit the card alone all succeed', async () => {
  fresh({ capacity: 80 * MiB, kernelMicros: 200 });
  const model = buildHeavy({ weights: 2, scratch: 16 });
  const models = await Promise.all([0, 1, 2, 3].map(() => loadInOwnPool(model, 'off')));
  await Promise.all(Array.from({ length: 40 }, (_, index) => models[index % 4].session.run(heavyFeeds(ort))));
  expect(models.map(({ allocator }) => allocator.stats().ooms)).toEqual([0, 0, 0, 0]);
});
