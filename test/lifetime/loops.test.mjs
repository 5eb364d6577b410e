// What a loop of allocations holds, and which collections it forces.
import { createRequire } from 'node:module';
import { beforeEach, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const {
  ca,
  sim,
  KiB,
  MiB,
  GiB,
  fresh,
  turn,
  gc,
  fullCollectionsDuring,
  inProcess,
} = require('../support/lifetimes.js');

beforeEach(() => fresh({ capacity: GiB }));

test('dead buffers do not pile up in a loop that yields, and are counted apart from freed ones', async () => {
  for (let i = 0; i < 1000; i++) {
    ca.alloc(64 * MiB).fill(1, 0, 8);
    await turn();
  }
  ca.alloc(KiB).free();
  const { collected, liveBuffers, frees, ooms } = ca.stats();
  expect({ dropped: collected + liveBuffers, frees, ooms }).toEqual({ dropped: 1000, frees: 1, ooms: 0 });
});

test('a loop that never yields needs one block if it frees, and finishes if it does not', () => {
  fresh({ capacity: GiB }); // a second reset, so that the peak leaves out the previous test's memory
  for (let i = 0; i < 1000; i++) ca.alloc(64 * MiB)[i % 2 ? 'free' : Symbol.dispose]();
  expect(sim.usage().peakBytes).toBe(64 * MiB);
  for (let i = 0; i < 1000; i++) ca.alloc(64 * MiB);
  expect(ca.stats()).toMatchObject({ allocs: 2000, frees: 1000, ooms: 0 });
});

test('explicit pairs on a nearly full device force no collection and call no driver', () => {
  const result = inProcess(() => {
    fresh({ capacity: GiB });
    const live = Array.from({ length: 10 }, () => ca.alloc(92 * MiB));
    const pairs = (count) => {
      for (let i = 0; i < count; i++) ca.alloc((1 + (i % 50)) * MiB).free();
    };
    pairs(100);
    gc();
    const calls = sim.totalCalls();
    const full = fullCollectionsDuring(() => pairs(10_000));
    return { full, calls: sim.totalCalls() - calls, forced: ca.stats().forcedCollections, live: live.length };
  });
  expect(result).toEqual({ full: 0, calls: 0, forced: 0, live: 10 });
});

test('a loop of misses leaves the collector no more to look through than its live buffers', () => {
  const trackers = inProcess(() => {
    for (let i = 0; i < 500; i++) {
      ca.alloc(KiB).free();
      ca.emptyCache();
    }
    return require('./dist/binding/native.js').native.sweep().trackers;
  });
  expect(trackers).toBe(1);
});
