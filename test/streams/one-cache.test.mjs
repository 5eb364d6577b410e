// Many streams share one cache: what a pool reserves follows what is live, and not the number of streams.
import { describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, sim, validate } from '../support/harness.js';
import { seededRandom } from '../support/random.js';
import { MODES } from '../support/streams.js';

/**
 * Keeps `count` requests in flight, each with a buffer of up to `largest` on its own stream, and returns the peak
 * reserved over the peak live. A `busy` request has work that runs from its allocation until just before its free.
 */
function serve({ count = 64, largest, newStreams = false, busy = false, steps = 6000 }) {
  const below = seededRandom(1);
  const requests = Array.from({ length: count }, () => ({ stream: new ca.Stream() }));
  for (let step = 0; step < steps; step++) {
    const request = requests[below(count)];
    if (busy && request.buffer) sim.release(request.stream.handle);
    request.buffer?.free();
    if (newStreams) request.stream.close();
    if (newStreams) request.stream = new ca.Stream();
    request.buffer = ca.alloc(1 + below(largest), { stream: request.stream });
    if (busy) sim.hold(request.stream.handle);
    sim.queueWriter(request.stream.handle, request.buffer.ptr, 1);
  }
  validate();
  const { peakReservedBytes, peakAllocatedBytes } = ca.stats();
  return peakReservedBytes / peakAllocatedBytes;
}

describe.each(MODES)('with %s', (_, virtualMemory) => {
  const start = () => fresh({ capacity: 80 * GiB }, { virtualMemory });

  describe.each([
    ['fixed streams', {}],
    ['a new stream for each request', { newStreams: true }],
    ['fixed streams that are busy', { busy: true }],
    ['new streams that are busy', { newStreams: true, busy: true }],
    ['a thousand streams', { count: 1000 }],
  ])('on %s', (_, shape) => {
    test.each([
      [MiB, 2],
      [16 * MiB, virtualMemory ? 1.5 : 4],
      [shape.count ? 64 * MiB : 256 * MiB, virtualMemory ? 1.5 : 4],
    ])('buffers of up to %i bytes reserve about %f times their peak at most', (largest, most) => {
      start();
      const ratio = serve({ ...shape, largest });
      // A busy stream keeps what its request left of its last buffer.
      expect(ratio).toBeLessThanOrEqual(shape.busy && !shape.newStreams ? 1.2 * most : most);
    });
  });

  test('streams that run in turn reserve what one of them needs', () => {
    start();
    const streams = Array.from({ length: 300 }, () => new ca.Stream());
    const run = (stream) =>
      ca.scope(() => [KiB, 3 * MiB, 40 * MiB, 200 * MiB].every((size) => ca.alloc(size, { stream })));
    run(streams[0]);
    const [{ reservedBytes }, operations] = [ca.stats(), sim.handleOperations()];
    for (const stream of [...streams, ...streams]) run(stream);
    expect([ca.stats().peakReservedBytes, sim.handleOperations()]).toEqual([reservedBytes, operations]);
  });
});

test('one large request gets the caches of a thousand idle streams', () => {
  fresh();
  const streams = Array.from({ length: 1000 }, () => new ca.Stream());
  for (const buffer of streams.map((stream) => ca.alloc(2 * MiB, { stream }))) buffer.free();
  const { reservedBytes } = ca.stats();
  ca.alloc(1500 * MiB);
  expect(ca.stats().peakReservedBytes).toBeLessThan(1.05 * reservedBytes);
});

test('a stream that is never idle gives up what it freed long ago', () => {
  fresh();
  const [first, second] = [new ca.Stream(), new ca.Stream()];
  ca.alloc(GiB, { stream: first }).free();
  sim.queueKernel(first.handle, 20_000);
  ca.alloc(512 * MiB, { stream: second });
  sim.synchronize(first.handle);
  sim.hold(first.handle);
  const { reservedBytes } = ca.stats();
  ca.alloc(512 * MiB, { stream: second });
  expect(ca.stats().reservedBytes).toBe(reservedBytes);
});

test("what a busy stream's larger buffer leaves of its freed one goes to no other stream", () => {
  fresh();
  const [stream, other] = [new ca.Stream(), new ca.Stream()];
  const kept = [ca.alloc(256, { stream: other })];
  const [hole, used] = [ca.alloc(16 * MiB, { stream }), ca.alloc(16 * MiB, { stream })];
  kept.push(ca.alloc(16 * MiB, { stream }));
  const start = used.ptr;
  const offsetOf = (buffer) => Number(buffer.ptr - start);
  hole.free();
  ca.emptyCache();
  sim.hold(stream.handle);
  sim.queueWriter(stream.handle, start, used.byteLength);
  used.free();

  kept.push(ca.alloc(20 * MiB - 1900 * KiB, { stream }));
  expect(offsetOf(kept.at(-1))).toBe(-4 * MiB);
  expect(offsetOf(ca.alloc(1500 * KiB, { stream: other }))).toSatisfy((at) => at < 0 || at >= 16 * MiB);
});

test('on segments, a small request takes part of a large one rather than fail', () => {
  fresh({}, { virtualMemory: false, limit: 20 * MiB });
  const large = ca.alloc(2 * MiB);
  expect(ca.alloc(KiB).address).toBe(large.address + 2 * MiB);
  validate();
});

test('beside other streams, one that takes buffers of many sizes in turn comes to call no driver', () => {
  fresh();
  const [stream, other] = [new ca.Stream(), ca.alloc(KiB)];
  const round = () => {
    for (const size of [100 * KiB, 10 * MiB, 900 * KiB, 20 * MiB, 50 * MiB, 70 * MiB])
      ca.alloc(size, { stream }).free();
  };
  for (let warming = 0; warming < 8; warming++) round();
  const before = sim.totalCalls();
  round();
  expect([sim.totalCalls(), other.freed]).toEqual([before, false]);
});
