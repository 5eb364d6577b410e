// A decoder whose KV cache stays on the device, on the real CUDA provider.
import { createRequire } from 'node:module';
import { beforeEach, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, fresh, validate } = require('../support/harness.js');
const { attach } = require('cuda-allocator/onnxruntime');
const { WIDTH, CACHES, CACHE_ON_DEVICE, buildDecoder, decodeToken, feedsFor } = require('./decoder.js');
const { ort, ARENA, load, costOf } = require('./provider.js');

const onDevice = (options) => ({ ...attach(ort, options), ...CACHE_ON_DEVICE });
const dispose = (tensors) => {
  for (const tensor of Object.values(tensors)) tensor.dispose();
};

/** What each of some tokens costs, after a cache of that length. */
async function decode(session, past, tokens) {
  let feeds = await decodeToken(session, feedsFor(ort, 1, past));
  const costs = [];
  const next = async () => {
    feeds = await decodeToken(session, feeds);
  };
  while (costs.length < tokens) costs.push(await costOf(next));
  dispose(feeds);
  return costs;
}

beforeEach(() => fresh({ kernelMicros: 20 }));

// The provider's Concat uploads an index of its own, with 8 bytes for each position along its axis.
test.each([
  ['Pad', 0],
  ['Concat', 8 * CACHES.length],
])('a token copies none of a cache that %s grows, and waits no more than on the arena', async (growBy, indexBytes) => {
  const model = buildDecoder(growBy);
  const [arena, session] = [await load(ARENA, model), await load(onDevice(), model)];
  const [own] = await decode(arena, 200, 1);
  const [short, long] = [await decode(session, 2, 4), await decode(session, 200, 4)];
  await Promise.all([arena.release(), session.release()]);

  const positionBytes = CACHES.length * WIDTH * 4;
  expect(own.copiedBytes).toBeGreaterThan(2 * 200 * positionBytes);
  expect(short[0].copiedBytes).toBeLessThan(positionBytes / 4);
  expect(long.map((cost) => cost.copiedBytes)).toEqual(
    long.map((_, token) => short[0].copiedBytes + (198 + token) * indexBytes),
  );
  for (const { waits } of [...short, ...long]) expect(waits).toBeLessThanOrEqual(own.waits);
  validate();
  ca.emptyCache();
  expect(ca.stats()).toMatchObject({ liveBuffers: 0, reservedBytes: 0 });
});

test("a cache outlives its session's stream, and feeds another session", async () => {
  const [first, second] = [await load(onDevice()), await load(onDevice())];
  const feeds = await decodeToken(first, feedsFor(ort, 1, 3));
  await first.release();
  const { gpuBuffer } = feeds['past.0.key'];
  gpuBuffer.fill(7);
  expect(new Set(gpuBuffer.read())).toEqual(new Set([7]));
  dispose(await decodeToken(second, feeds));
  await second.release();
  expect(ca.stats().liveBuffers).toBe(0);
});

test('the limit is the error of the run', async () => {
  const allocator = new ca.Allocator({ limit: '48MiB' });
  const session = await load(onDevice({ allocator }));
  await expect(session.run(feedsFor(ort, 1, 400))).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
  await decode(session, 2, 1);
  await session.release();
  allocator.close();
});

test('sleep() during a run takes nothing from under its kernels, and decoding goes on after wake()', async () => {
  const allocator = new ca.Allocator();
  const session = await load(onDevice({ allocator }));
  const feeds = await decodeToken(session, feedsFor(ort, 1, 3));
  sim.configure({ kernelMicros: 500 });
  const { allocs } = allocator.stats();
  const overtaken = session.run(feeds).then(dispose, (error) => expect(error.message).toContain('asleep'));
  while (allocator.stats().allocs === allocs) await new Promise(setImmediate);
  await Promise.all([allocator.sleep(), overtaken]);
  expect(allocator.stats().reservedBytes).toBe(0);
  await expect(session.run(feeds)).rejects.toMatchObject({ code: 'ERR_INVALID_STATE' });
  await allocator.wake();
  dispose(await decodeToken(session, feeds));
  await session.release();
  allocator.close();
});
