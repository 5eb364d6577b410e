import { beforeEach, expect, test } from 'vitest';
import { ca, fresh, KiB, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { collect, distinct } from '../support/streams.js';

beforeEach(() => fresh());

test('bytes is the memory itself', () => {
  const pinned = ca.allocPinned('3KiB');
  expect(pinned).toBeInstanceOf(ca.PinnedBuffer);
  expect(pinned.bytes).toBeInstanceOf(Uint8Array);
  expect(pinned.bytes.length).toBe(3 * KiB);
  pinned.bytes.fill(9);
  expect(distinct(sim.peek(pinned.ptr, 3 * KiB))).toEqual([9]);
  expect(ca.allocPinned(0).bytes.length).toBe(0);
});

test('is cached, counted apart from device memory, and emptied by emptyCache()', () => {
  ca.allocPinned(8 * MiB).free();
  const calls = sim.totalCalls();
  for (let round = 0; round < 20; round++) {
    const pinned = ca.allocPinned(8 * MiB);
    pinned.write(Uint8Array.of(round));
    ca.free(pinned);
  }
  expect(sim.totalCalls()).toBe(calls);
  const { pinnedBytes } = sim.usage();
  expect(ca.pinnedStats()).toMatchObject({ allocs: 21, cacheHits: 20, cachedBytes: pinnedBytes });
  expect(ca.stats().reservedBytes).toBe(0);
  expect(ca.emptyCache()).toBe(pinnedBytes);
  expect(sim.usage().pinnedBytes).toBe(0);
  validate('pinned');
});

test.each([MiB + 1, 4 * MiB + 1, 33 * MiB + 1, 129 * MiB + 1])('rounds %i bytes up by under 1%%', (size) => {
  ca.allocPinned(size);
  expect(sim.usage().pinnedBytes).toBeGreaterThanOrEqual(size);
  expect(sim.usage().pinnedBytes).toBeLessThan(size * 1.01);
});

test.each([
  ['pinnedLimit', () => ca.configure({ pinnedLimit: 16 * MiB })],
  ["the driver's own limit", () => sim.configure({ pinnedCapacity: 16 * MiB })],
])('%s makes the cache give way, and then fails cleanly', (_, limit) => {
  limit();
  ca.allocPinned(10 * MiB).free();
  const live = ca.allocPinned(12 * MiB);
  expect(thrownBy(() => ca.allocPinned(8 * MiB))).toMatchObject({ code: 'ERR_OUT_OF_MEMORY', requestedBytes: 8 * MiB });
  expect(ca.pinnedStats().peakReservedBytes).toBeLessThanOrEqual(16 * MiB);
  live.free();
  expect(ca.allocPinned(8 * MiB).byteLength).toBe(8 * MiB);
});

test('a view alone keeps the memory alive', async () => {
  const views = [(() => ca.allocPinned(KiB).bytes.subarray(8).fill(1))()];
  await collect();
  ca.allocPinned(KiB).bytes.fill(2);
  expect(distinct(views.pop())).toEqual([1]);
  await collect();
  expect(ca.pinnedStats().liveBuffers).toBe(0);
});

test('an attempt to transfer it leaves nothing dangling', () => {
  const pinned = ca.allocPinned(4 * MiB);
  const { buffer } = pinned.bytes.fill(1);
  let moved;
  try {
    moved = new Uint8Array(structuredClone(buffer, { transfer: [buffer] }));
  } catch (error) {
    expect(error.name).toBe('DataCloneError'); // older versions of Node copy it instead
  }
  pinned.free();
  ca.allocPinned(4 * MiB).bytes.fill(2);
  expect(moved?.includes(2) ?? false).toBe(false);
});

test('a freed buffer stays dead when the cache gives its memory to the next', () => {
  const first = ca.allocPinned(64);
  const { address } = first;
  first.free();
  const second = ca.allocPinned(64);
  second.bytes.fill(7);
  expect([second.address, first.freed]).toEqual([address, true]);
  for (const use of [() => first.bytes, () => first.ptr, () => first.free()]) expect(use).toThrow(/freed by free/);
  expect([second.freed, second.bytes[63], ca.pinnedStats().liveBuffers]).toEqual([false, 7, 1]);
});
