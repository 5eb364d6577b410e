// What stays reserved when most buffers are gone, and when a job is repeated.

import { createRequire } from 'node:module';
import fc from 'fast-check';
import { beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, sim, validate } from '../support/harness.js';
import { until } from '../support/waiting.js';

const require = createRequire(import.meta.url);
const { readTrace } = require('../../dist/cli/trace/read.js');
const { ALLOC, FREE, eventAt } = require('../../dist/cli/trace/trace.js');

beforeEach(() => fresh({ capacity: 80 * GiB }));

/** Allocates each of `large` with a survivor after it, `rounds` times, and then frees the large ones. */
function leaveSurvivors(rounds, large, survivor) {
  const pairs = Array.from({ length: rounds }, () => large)
    .flat()
    .map((size) => [ca.alloc(size * MiB), ca.alloc(survivor * MiB)]);
  for (const [buffer] of pairs) buffer.free();
  return pairs.map(([, kept]) => kept);
}

describe.each([
  ['adapters between layers', 875, false, 40, [50, 50, 50, 50, 135, 135, 135], 2.5],
  ['2 MiB buffers in a warm cache', 1000, true, 400, [126], 2],
  ['24 MiB buffers in a warm cache', 6000, true, 200, [230], 24],
])('%s keep at most %i MiB', (_, most, warm, rounds, large, survivor) => {
  test.each([
    ['emptyCache()', () => ca.emptyCache()],
    ['the idle timeout', () => ca.configure({ idleTimeout: 1 })],
    ['maxCached', () => ca.configure({ maxCached: 0 })],
  ])('after %s', async (_, giveBack) => {
    if (warm) ca.alloc(52 * GiB).free();
    const survivors = leaveSurvivors(rounds, large, survivor);
    giveBack();
    await until(() => ca.stats().releasableBytes === 0);
    expect(sim.usage().bytes).toBeLessThanOrEqual(most * MiB);
    expect(ca.alloc(70 * GiB).freed).toBe(false);
    expect(survivors.some((buffer) => buffer.freed)).toBe(false);
  });
});

/** The bound that the manual states. */
const mostIdle = (bytes) => (bytes <= MiB ? 4 * MiB : bytes <= 32 * MiB ? 32 * MiB : 128 * MiB);

test('whatever came before, a survivor of any size keeps no more idle than the manual says', () => {
  const size = fc.double({ min: 16, max: 29.5, noNaN: true }).map((bits) => Math.round(2 ** bits));
  const step = fc.record({ size, frees: fc.option(fc.nat(), { freq: 2 }) });
  const history = fc.array(step, { minLength: 60, maxLength: 200 });
  fc.assert(
    fc.property(history, fc.constantFrom(2, 80), fc.nat(), (steps, gibibytes, pick) => {
      fresh({ capacity: gibibytes * GiB });
      const live = [];
      for (const { size, frees } of steps) {
        while (live.length > 0 && ca.stats().allocatedBytes + size > 1.6 * GiB) live.shift().free();
        if (frees !== null && live.length > 0) live.splice(frees % live.length, 1)[0].free();
        live.push(ca.alloc(size));
      }
      const [survivor] = live.splice(pick % live.length, 1);
      for (const buffer of live) buffer.free();
      ca.emptyCache();
      validate();
      expect(sim.usage().bytes - survivor.byteLength).toBeLessThan(mostIdle(survivor.byteLength));
    }),
    { numRuns: 150, seed: 1 },
  );
});

test('a job that fits once fits every time', async () => {
  const trace = await readTrace('workloads/finetune.csv.gz');
  const events = Array.from({ length: trace.events }, (_, index) => eventAt(trace, index));
  fresh({ capacity: Math.round(trace.peakLiveBytes * 1.03) }, { collect: false });
  for (let pass = 0; pass < 20; pass++) {
    const slots = [];
    for (const { op, slot, bytes } of events) {
      if (op === ALLOC) slots[slot] = ca.alloc(bytes);
      if (op === FREE) slots[slot].free();
    }
    ca.freeAll();
  }
  expect(ca.stats()).toMatchObject({ ooms: 0, liveBuffers: 0 });
});

test('a job with room to spare keeps its cache from run to run', () => {
  fresh({ capacity: GiB });
  const run = () => {
    const buffers = Array.from({ length: 8 }, () => ca.alloc(100 * MiB));
    for (const buffer of buffers.filter((_, index) => index % 2 === 0)) buffer.free();
    ca.alloc(450 * MiB);
    ca.freeAll();
  };
  for (let count = 0; count < 3; count++) {
    run();
    expect(ca.stats().cachedBytes).toBeGreaterThanOrEqual(850 * MiB);
  }
  expect(sim.calls().cuMemMap).toBeGreaterThan(sim.calls().cuMemCreate); // it did have to stitch
});

test.each([
  ['pinned buffers', (size) => ca.allocPinned(size), () => ca.pinnedStats()],
  ['segments', (size) => ca.alloc(size), () => ca.stats()],
])('%s of rising size hold at most four times their peak, with few driver calls', (_, allocate, stats) => {
  ca.configure({ virtualMemory: false });
  for (let step = 0; step < 400; step++) allocate(Math.round((8 + (56 * step) / 399) * 1024) * KiB).free();
  expect(stats().peakReservedBytes).toBeLessThanOrEqual(4 * 64 * MiB);
  expect(stats().driverAllocs).toBeLessThan(40);
});

test('a limit does not multiply the handles of a buffer that is well under it', () => {
  const handlesUnder = (limit) => {
    fresh({ capacity: 80 * GiB }, { limit });
    ca.alloc(GiB);
    return sim.usage().handles;
  };
  expect([Infinity, '4GiB', '2GiB'].map(handlesUnder)).toEqual([16, 16, 16]);
});
