// Several sessions at once on the CPU provider, where outputs can be compared.
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, MiB, fresh } = require('../support/harness.js');
const { buildHeavy, heavyFeeds } = require('../support/models.js');
const { seededRandom } = require('../support/random.js');
const { turn, until } = require('../support/waiting.js');
const ort = require('onnxruntime-node');
const { attach } = require('cuda-allocator/onnxruntime');
const { buildCache, rowsOf } = require('../../examples/onnx/cache.js');
const { buildEncoder, feedsFor } = require('../../examples/onnx/encoder.js');
const { encodeModel } = require('../../examples/onnx/format.js');

const sessions = [];
const create = (model, options) => ort.InferenceSession.create(model, { ...options, logSeverityLevel: 4 });
async function load(model, allocator, options) {
  const session = await create(model, { ...attach(ort, { allocator }), ...options });
  sessions.push(session);
  return session;
}

beforeEach(() => fresh({}, { backend: 'host' }));
afterEach(() => Promise.all(sessions.splice(0).map((session) => session.release())));

describe('runs queue for memory', () => {
  test.each([1, 0])('none that fits alone is rejected, with intraOpNumThreads %i', async (intraOpNumThreads) => {
    const model = buildHeavy({ weights: 1, scratch: 16 });
    const expected = (await (await create(model)).run(heavyFeeds(ort))).y.data;
    const allocator = new ca.Allocator({ limit: '60MiB' });
    const four = await Promise.all([1, 2, 3, 4].map(() => load(model, allocator, { intraOpNumThreads })));
    const outputs = await Promise.all(Array.from({ length: 40 }, (_, index) => four[index % 4].run(heavyFeeds(ort))));
    expect(outputs.map(({ y }) => y.data)).toEqual(Array(40).fill(expected));
    expect(allocator.stats().ooms).toBe(0);
  });

  test('one that cannot fit is rejected, and the others go on', async () => {
    const allocator = new ca.Allocator({ limit: '60MiB' });
    const [large, small] = await Promise.all(
      [40, 8].map((scratch) => load(buildHeavy({ weights: 1, scratch }), allocator)),
    );
    const outcomes = await Promise.allSettled([small, large, small, small].map((each) => each.run(heavyFeeds(ort))));
    expect(outcomes.map(({ reason }) => reason?.code)).toEqual([undefined, 'ERR_OUT_OF_MEMORY', undefined, undefined]);
  });

  test('a signal ends a run that is waiting and one that is running', async () => {
    const allocator = new ca.Allocator();
    const session = await load(buildEncoder(), allocator);
    const [{ requestedBytes }, controllers] = [allocator.stats(), [new AbortController(), new AbortController()]];
    const [running, waiting] = controllers.map(({ signal }) => session.run(feedsFor(ort, 16, 1500), { signal }));
    await until(() => allocator.stats().requestedBytes > requestedBytes + MiB);
    controllers[1].abort(new Error('waiting'));
    await expect(Promise.race([running, waiting])).rejects.toThrow('waiting');
    controllers[0].abort(new Error('running'));
    await expect(running).rejects.toThrow('running');
    await expect(session.run(feedsFor(ort, 1, 1), { signal: controllers[0].signal })).rejects.toThrow('running');
    await expect(session.run(feedsFor(ort, 1, 1), { signal: 1 })).rejects.toThrow('an AbortSignal');
    expect((await session.run(feedsFor(ort, 1, 1))).output.dims[0]).toBe(1);
    expect(allocator.stats().requestedBytes).toBe(requestedBytes);
  });
});

test('the event loop turns during a run, and a loop of tiny runs does not starve it', async () => {
  const session = await load(buildEncoder());
  for (const [shape, runs] of [
    [[8, 1000], 1],
    [[1, 1], 200],
  ]) {
    let turned = false;
    turn()
      .then(turn)
      .then(() => {
        turned = true;
      });
    for (let count = 0; count < runs; count++) await session.run(feedsFor(ort, ...shape));
    expect(turned).toBe(true);
  }
});

describe('sessions make room in time', () => {
  const model = buildHeavy({ weights: 32 });

  test('when they are dropped', async () => {
    const allocator = new ca.Allocator({ limit: '256MiB' });
    for (let count = 0; count < 20; count++) await create(model, attach(ort, { allocator }));
    expect(allocator.stats().peakRequestedBytes).toBeGreaterThan(200 * MiB);
  });

  test('when onPressure releases them', async () => {
    const loaded = [];
    const allocator = new ca.Allocator({ limit: '256MiB', onPressure: () => void loaded.shift().release() });
    for (let count = 0; count < 20; count++) loaded.push(await create(model, attach(ort, { allocator })));
    expect(loaded.length).toBeLessThan(9);
    sessions.push(...loaded);
  });
});

test('models that are swapped at random, in the middle of a generation too, give the outputs of ones that are not', async () => {
  const generate = async (session, between) => {
    const means = [];
    let past = rowsOf(ort, 1, 1);
    for (let token = 0; token < 60; token++) {
      const { mean, present } = await session.run({ token: rowsOf(ort, 1, token), past });
      past.dispose();
      past = present;
      await between?.();
      means.push((await mean.getData(true))[0]);
    }
    return means;
  };
  const heavy = [1, 2].map((seed) => buildHeavy({ weights: 4, seed }));
  const product = async (session, value) => (await session.run(heavyFeeds(ort, value))).y.data[0];
  const products = async (session, between) => {
    const all = [];
    for (let value = 0; value < 30; value++) all.push(await product(session, value), await between?.());
    return all;
  };
  const expected = [
    await generate(await create(buildCache())),
    ...(await Promise.all(heavy.map(async (each) => products(await create(each))))),
  ];

  const below = seededRandom(1);
  const pools = [0, 2, Infinity].map((sleepAfter) => new ca.Allocator({ sleepAfter }));
  const between = async () => void (await [() => pools[below(3)].sleep(), () => sleep(3), () => {}][below(3)]());
  const [decoder, ...others] = await Promise.all([
    load(buildCache(), pools[0], { preferredOutputLocation: 'gpu-buffer' }),
    ...heavy.map((each, index) => load(each, pools[index + 1])),
  ]);
  expect(await Promise.all([generate(decoder, between), ...others.map((each) => products(each, between))])).toEqual(
    expected,
  );
  for (const pool of pools) expect(pool.stats().wakes).toBeGreaterThan(3);
});

test('a session goes on after its pool was closed in its sleep', async () => {
  const allocator = new ca.Allocator({ sleepAfter: Infinity });
  const session = await load(buildHeavy({ weights: 4, seed: 3 }), allocator);
  const { y } = await session.run(heavyFeeds(ort));
  await allocator.sleep();
  allocator.close();
  expect((await session.run(heavyFeeds(ort))).y.data).toEqual(y.data);
});

test('an output that is an input from another pool is read, although that pool has slept', async () => {
  const port = { name: 'x', dims: [100] };
  const session = await load(encodeModel({ name: 'same', input: port, output: port, weights: [], nodes: [] }));
  const other = new ca.Allocator({ sleepAfter: 1 });
  const buffer = other.alloc(400);
  buffer.write(new Float32Array(100).fill(3));
  const running = session.run({ x: ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims: [100] }) });
  // This thread takes the output only once the run has ended and the pool is asleep.
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
  expect((await running).x.data).toEqual(new Float32Array(100).fill(3));
});

describe('a sleep that waits for a use', () => {
  const model = buildHeavy({ weights: 1 });

  test('does not hold its run behind a run from outside', async () => {
    const allocator = new ca.Allocator({ sleepAfter: Infinity });
    const session = await load(model, allocator);
    const inside = allocator.use(() => sleep(20).then(() => session.run(heavyFeeds(ort))));
    const [first, , second] = await Promise.all([inside, allocator.sleep(), session.run(heavyFeeds(ort))]);
    expect(first.y.data).toEqual(second.y.data);
  });

  test('also waits for the runs that it began and did not await', async () => {
    const allocator = new ca.Allocator();
    const session = await load(model, allocator);
    const runs = allocator.use(() => sleep(5).then(() => [0, 1, 2].map(() => session.run(heavyFeeds(ort)))));
    await allocator.sleep();
    await Promise.all(await runs);
    expect(allocator.stats()).toMatchObject({ asleep: true, wakes: 0 });
  });
});

test('strings pass through, and their session can be released while it sleeps', async () => {
  const port = (name) => ({ name, dims: ['n'], type: 'string' });
  const nodes = [{ op: 'Concat', inputs: ['x', 'x'], output: 'y', attributes: { axis: 0 } }];
  const allocator = new ca.Allocator();
  const session = await load(
    encodeModel({ name: 'twice', input: port('x'), output: port('y'), weights: [], nodes }),
    allocator,
  );
  const words = ['', 'é€😀', 'a'.repeat(100)];
  expect((await session.run({ x: new ort.Tensor('string', words) })).y.data).toEqual([...words, ...words]);
  await allocator.sleep();
});
