// Streams on the host backend. The tests of copies and of prefetch cover that backend themselves.
import { beforeEach, expect, test } from 'vitest';
import { ca, fresh, KiB, MiB, sim, validate } from '../support/harness.js';
import { distinct } from '../support/streams.js';

beforeEach(() => fresh({}, { backend: 'host' }));

test('a program with streams and pinned memory runs without the driver', async () => {
  const calls = sim.totalCalls();
  const [a, b] = [new ca.Stream(), ca.Stream.from(new ca.Stream().handle)];
  const pinned = ca.allocPinned(KiB);
  const [source, target] = [ca.alloc(KiB, { stream: a }), ca.alloc(KiB, { stream: b })];
  pinned.bytes.fill(4);
  await source.writeAsync(pinned);
  b.wait(a);
  target.copyFrom(source);
  source.recordStream(b);
  await b.synchronize();
  b.close();
  expect(distinct(await target.readAsync())).toEqual([4]);
  expect([a.backend, pinned.backend, target.backend]).toEqual(['host', 'host', 'host']);

  for (const buffer of [pinned, source, target]) buffer.free();
  const reserved = ca.stats().reservedBytes + ca.pinnedStats().reservedBytes;
  expect(await ca.emptyCacheAsync()).toBe(reserved);
  expect(sim.totalCalls()).toBe(calls);
});

test('streams share one cache', () => {
  for (let round = 0; round < 20; round++) ca.alloc(64 * MiB, { stream: new ca.Stream() }).free();
  expect(ca.stats().peakReservedBytes).toBeLessThan(128 * MiB);
  validate();
});

test("a stream cannot order another backend's buffers", () => {
  const allocator = new ca.Allocator({ backend: 'cuda' });
  expect(() => allocator.alloc(KiB, { stream: new ca.Stream() })).toThrow(RangeError);
});
