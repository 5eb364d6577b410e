import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, KiB, leftovers, MiB, sim, thrownBy } from '../support/harness.js';
import {
  backgroundLook,
  collect,
  distinct,
  endOtherLibrary,
  foreignStream,
  MODES,
  stillPending,
  until,
} from '../support/streams.js';

beforeEach(() => fresh());
afterEach(endOtherLibrary);

describe('Stream', () => {
  test('belongs to its device, as do its buffers', () => {
    const stream = new ca.Stream({ device: 1 });
    expect(stream).toMatchObject({ device: 1, backend: 'cuda', closed: false, handle: expect.any(BigInt) });
    expect(ca.alloc(KiB, { stream }).device).toBe(1);
    expect(() => ca.alloc(KiB, { stream, device: 0 })).toThrow(RangeError);
  });

  test('refuses bad arguments', () => {
    const other = new ca.Stream({ device: 1 });
    for (const handle of [2, 2n, -1, 1.5, 2n ** 64n, 24, other.handle]) {
      expect(() => ca.Stream.from(handle)).toThrow(RangeError);
    }
    expect(() => ca.Stream.from('1')).toThrow(TypeError);
    expect(() => new ca.Stream({ device: 2 })).toThrow(RangeError);
    expect(() => new ca.Stream({ devise: 0 })).toThrow(TypeError);
    expect(() => other.wait(other.handle)).toThrow(TypeError);
    expect(() => ca.alloc(KiB).recordStream({})).toThrow(TypeError);
  });

  test('has no order with the default stream', async () => {
    const buffer = ca.alloc(KiB, { stream: new ca.Stream() });
    sim.hold(0);
    buffer.write(Uint8Array.of(7));
    expect(buffer.read()[0]).toBe(7);
  });

  test.each([0, 1])('handle %i is the default stream, and shares its cache', async (handle) => {
    const first = ca.alloc(MiB);
    const { ptr } = first;
    sim.hold(0);
    first.free();
    const stream = ca.Stream.from(handle);
    expect(ca.alloc(MiB, { stream }).ptr).toBe(ptr);
    const waiting = stream.synchronize();
    expect(await stillPending(waiting)).toBe(true);
    sim.release(0);
    await waiting;
  });

  test.each([0, 1])('wait() puts it behind a stream on device %i without a host wait', async (device) => {
    const [first, second] = [new ca.Stream({ device }), new ca.Stream()];
    sim.hold(first.handle);
    second.wait(first);
    const waiting = second.synchronize();
    expect(await stillPending(waiting)).toBe(true);
    sim.release(first.handle);
    await waiting;
    expect(sim.hostWaits()).toBe(0);
  });

  test('synchronize() does not wait for later work', async () => {
    const stream = new ca.Stream();
    sim.hold(stream.handle);
    const earlier = stream.synchronize();
    sim.hold(stream.handle);
    const later = stream.synchronize();
    sim.release(stream.handle);
    await earlier;
    expect(await stillPending(later)).toBe(true);
    sim.release(stream.handle);
    await later;
  });

  test('a stalled stream holds a bounded number of events, and every promise still settles', async () => {
    const stream = new ca.Stream();
    sim.hold(stream.handle);
    const waiting = Array.from({ length: 1000 }, () => stream.synchronize());
    expect(sim.usage().events).toBeLessThan(500);
    sim.release(stream.handle);
    await Promise.all(waiting);
  });

  test.each(['close', Symbol.dispose])('%s destroys it without waiting, and it then refuses use', async (end) => {
    const stream = new ca.Stream();
    const { handle } = stream;
    sim.hold(handle);
    const waiting = stream.synchronize();
    stream[end]();
    stream[end]();
    expect([stream.closed, sim.usage().streams, sim.hostWaits()]).toEqual([true, 0, 0]);
    const uses = [() => stream.handle, () => ca.alloc(1, { stream }), () => ca.alloc(1).recordStream(stream)];
    for (const use of uses) expect(thrownBy(use).code).toBe('ERR_STREAM_CLOSED');
    await expect(stream.synchronize()).rejects.toMatchObject({ code: 'ERR_STREAM_CLOSED' });
    expect(await stillPending(waiting)).toBe(true);
    sim.release(handle);
    await waiting;
  });

  test('a dropped one is destroyed, and its cache passed on', async () => {
    (() => ca.alloc(64 * MiB, { stream: new ca.Stream() }).free())();
    const { reservedBytes } = ca.stats();
    await collect();
    await backgroundLook();
    ca.alloc(64 * MiB).free();
    expect(ca.stats().reservedBytes).toBe(reservedBytes);
    await until(() => ca.emptyCache() >= 0 && sim.usage().streams === 0);
  });

  test('shutdown() closes it, settles its promises and leaves nothing', async () => {
    const stream = new ca.Stream();
    const buffer = ca.alloc(MiB, { stream });
    sim.hold(stream.handle);
    buffer.fill(3);
    const reading = buffer.readAsync();
    sim.releaseAfter(stream.handle, 10);
    expect(ca.shutdown()).toBe(0);
    expect(stream.closed).toBe(true);
    expect(distinct(await reading)).toEqual([3]);
    await until(() => Object.keys(leftovers()).length === 0);
  });
});

// The simulated driver aborts on a dead handle, so destroying the stream shows that it is left alone.
describe.each(MODES)("another library's stream, with %s", (_, virtualMemory) => {
  beforeEach(() => ca.configure({ virtualMemory }));

  function busyBuffer(stream) {
    const buffer = ca.alloc(64 * MiB, { stream });
    sim.hold(stream.handle);
    sim.queueFill(stream.handle, buffer.ptr, KiB, 1);
    return buffer;
  }

  test('is not destroyed by close(), nor touched if nothing depends on it', () => {
    const [first, second] = [foreignStream(), foreignStream()];
    ca.alloc(MiB, { stream: second.stream }).free();
    second.destroy();
    first.stream.close();
    second.stream.close();
    expect(sim.usage().streams).toBe(1);
  });

  describe.each([
    ['by default', {}],
    ['under a recycle threshold', { recycleThreshold: 32 * MiB }],
    ['under maxCached and the idle timer', { maxCached: 0, idleTimeout: 1 }],
  ])('%s', (_, options) => {
    test.each([
      ['the collector', collect],
      ['freeAll()', () => ca.freeAll()],
    ])('is not touched by %s, and emptyCache() waits for the device instead', async (_, reclaim) => {
      ca.configure({ ...options, collect: 'all' });
      const { stream, handle, destroy } = foreignStream();
      (() => {
        busyBuffer(stream);
        ca.alloc(KiB).recordStream(stream);
      })();
      destroy();
      await reclaim();
      expect(ca.stats().liveBuffers).toBe(0);
      ca.alloc(64 * MiB).free();
      await backgroundLook();
      expect(ca.stats().reservedBytes).toBeGreaterThanOrEqual(64 * MiB);
      expect(sim.calls().cuCtxSynchronize).toBeUndefined();
      sim.releaseAfter(handle, 10);
      ca.emptyCache();
      expect(sim.usage().bytes).toBe(0);
    });
  });

  test('is not touched by shutdown()', () => {
    const { stream, handle, destroy } = foreignStream();
    busyBuffer(stream);
    destroy();
    sim.releaseAfter(handle, 10);
    expect(ca.shutdown()).toBe(0);
    expect(sim.usage().bytes).toBe(0);
  });

  test.each([
    ['synchronize()', (stream) => stream.synchronize()],
    ['an allocation that misses', (stream) => ca.alloc(4 * MiB, { stream })],
    ['wait()', (stream) => stream.wait(new ca.Stream())],
    ['an operation on a buffer', (_, other) => other.fill(1)],
    ['a free', (_, other) => other.free()],
    ['close()', (stream) => stream.close()],
  ])('gives back what was dropped on it after %s', async (_, use) => {
    ca.configure({ recycleThreshold: 32 * MiB });
    const { stream } = foreignStream();
    const other = ca.alloc(KiB, { stream });
    (() => void ca.alloc(64 * MiB, { stream }))();
    await collect();
    expect(ca.stats().pendingBytes).toBe(64 * MiB);
    await use(stream, other);
    await until(() => ca.stats().reservedBytes < 64 * MiB);
    expect(sim.calls().cuCtxSynchronize).toBeUndefined();
    other[Symbol.dispose]();
  });
});
