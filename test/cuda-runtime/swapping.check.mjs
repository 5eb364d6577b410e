// Many models on one card, on the real CUDA provider.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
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

test('a run that could not fit even if the others slept is rejected, and they go on', async () => {
  fresh({ capacity: 100 * MiB, contextCost: 30 * MiB });
  const [large, small] = await Promise.all(
    [40, 1].map((scratch) => loadInOwnPool(buildHeavy({ weights: 2, scratch }), Infinity)),
  );
  await expect(large.session.run(heavyFeeds(ort))).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
  await small.session.run(heavyFeeds(ort));
});

test('it is rejected under traffic on other pools too', async ({ onTestFinished }) => {
  fresh({ capacity: 200 * MiB, memoryCallMicros: 100 });
  const [ballast, elsewhere] = [ca.alloc(110 * MiB), new ca.Allocator({ device: 1 })];
  const { session } = await loadInOwnPool(buildHeavy({ weights: 2, scratch: 60 }), 'off');
  const traffic = setInterval(() => elsewhere.use(() => {}), 1);
  onTestFinished(() => clearInterval(traffic));
  await expect(session.run(heavyFeeds(ort))).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
  ballast.free();
});

test('a run gets the room of the pool that its input is in', async () => {
  fresh({ capacity: 100 * MiB });
  const { session } = await loadInOwnPool(buildHeavy({ weights: 2, scratch: 20 }), Infinity);
  const other = new ca.Allocator({ sleepAfter: Infinity });
  const [weights, input] = [other.alloc(60 * MiB), other.alloc(1024)];
  await session.run({ x: ort.Tensor.fromGpuBuffer(input, { dataType: 'float32', dims: [1, 256] }) });
  expect([other.asleep, weights.freed]).toEqual([true, false]);
});

test("a model waits for another's use, although that model takes requests from outside it too", async () => {
  fresh({ capacity: 50 * MiB });
  const model = buildHeavy({ weights: 32 });
  const [waiter, holder] = [await loadInOwnPool(model, Infinity), await loadInOwnPool(model, Infinity)];
  const runFor = async (ms) => {
    for (const end = Date.now() + ms; Date.now() < end; await sleep(3)) await holder.session.run(heavyFeeds(ort));
  };
  const held = holder.allocator.use(() => runFor(2500));
  await sleep(1200);
  await Promise.all([held, waiter.session.run(heavyFeeds(ort)), sleep(50).then(() => runFor(500))]);
  expect(waiter.allocator.stats().ooms).toBe(0);
}, 60_000);
