// When freed memory may serve another buffer, on the same stream or on another.
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, sim, validate } from '../support/harness.js';
import {
  backgroundLook,
  distinct,
  endOtherLibrary,
  foreignStream,
  MODES,
  stillPending,
  until,
} from '../support/streams.js';

afterEach(endOtherLibrary);

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({}, { virtualMemory }));

  test.each([
    ['the default stream', () => undefined],
    ['a stream of ours', () => new ca.Stream()],
  ])('a block serves %s at once, and the driver is only asked about a capture', (_, open) => {
    const stream = open();
    const first = ca.alloc(4 * MiB, { stream });
    const { ptr } = first;
    sim.hold(stream?.handle ?? 0);
    first.fill(1);
    sim.startLog();
    first.free();
    for (let round = 0; round < 100; round++) {
      const buffer = ca.alloc(4 * MiB, { stream });
      expect(buffer.ptr).toBe(ptr);
      buffer.free();
    }
    expect(sim.log().map(({ name }) => name)).toEqual(Array(stream ? 100 : 0).fill('cuStreamIsCapturing'));
  });

  test('a hit on a stream whose handle nobody has read calls no driver', () => {
    const stream = new ca.Stream();
    ca.alloc(4 * MiB, { stream }).free();
    const calls = sim.totalCalls();
    ca.alloc(4 * MiB, { stream }).free();
    expect(sim.totalCalls()).toBe(calls);
  });

  test('a block serves another stream only once its work is done', async () => {
    const [a, b] = [new ca.Stream(), new ca.Stream()];
    const first = ca.alloc(64 * MiB, { stream: a });
    const { ptr } = first;
    sim.hold(a.handle);
    first.free();
    const early = ca.alloc(64 * MiB, { stream: b });
    await b.synchronize();
    expect(early.ptr).not.toBe(ptr);
    sim.release(a.handle);
    const { reservedBytes } = ca.stats();
    ca.alloc(64 * MiB, { stream: b });
    expect([ca.stats().reservedBytes, sim.hostWaits()]).toEqual([reservedBytes, 0]);
  });

  test('recordStream() covers work queued up to the free, on each stream named', async () => {
    const others = [new ca.Stream(), new ca.Stream({ device: 1 }), foreignStream().stream];
    const buffer = ca.alloc(MiB);
    for (const other of others) buffer.recordStream(other);
    for (const other of others) sim.hold(other.handle);
    buffer.free();
    for (const other of others) {
      await backgroundLook();
      expect(ca.stats().pendingBytes).toBe(MiB);
      sim.release(other.handle);
    }
    await until(() => ca.stats().pendingBytes === 0);
  });

  test('copyFrom() is ordered with the earlier and the later work of both streams', async () => {
    const [a, b] = [new ca.Stream(), new ca.Stream()];
    const [source, target] = [ca.alloc(KiB, { stream: a }), ca.alloc(KiB, { stream: b })];
    sim.hold(a.handle);
    sim.hold(b.handle);
    source.fill(1);
    target.copyFrom(source);
    source.fill(2);
    sim.release(a.handle);
    sim.release(b.handle);
    expect(distinct(await target.readAsync())).toEqual([1]);
    expect(sim.hostWaits()).toBe(0);
  });

  test.each([
    ['recycleThreshold', { recycleThreshold: 32 * MiB }],
    ['maxCached', { maxCached: 0 }],
  ])('under %s, free does not wait and the memory goes back in the background', async (_, options) => {
    ca.configure(options);
    const stream = new ca.Stream();
    const buffer = ca.alloc(64 * MiB, { stream });
    const { bytes } = sim.usage();
    sim.hold(stream.handle);
    sim.queueFill(stream.handle, buffer.ptr, KiB, 1);
    buffer.free();
    sim.hold(stream.handle); // work queued after the free must not delay the release
    await backgroundLook();
    expect([ca.stats().pendingBytes, sim.usage().bytes]).toEqual([bytes, bytes]);
    sim.release(stream.handle);
    await until(() => sim.usage().bytes === 0);
    expect(sim.hostWaits()).toBe(0);
  });

  test('emptyCacheAsync() leaves the thread free to allocate while it waits', async () => {
    const stream = new ca.Stream();
    const buffer = ca.alloc(64 * MiB, { stream });
    sim.hold(stream.handle);
    sim.queueFill(stream.handle, buffer.ptr, KiB, 1);
    buffer.free();
    const emptying = ca.emptyCacheAsync();
    await until(() => ca.stats().pendingBytes > 0);
    const live = ca.alloc(KiB);
    expect(await stillPending(emptying)).toBe(true);
    sim.release(stream.handle);
    expect(await emptying).toBeGreaterThanOrEqual(64 * MiB);
    expect([live.freed, sim.hostWaits()]).toEqual([false, 0]);
    expect(ca.stats().reservedBytes).toBeLessThan(64 * MiB);
    validate();
  });

  describe.each([
    ['ours', () => new ca.Stream()],
    ["another library's", () => foreignStream().stream],
  ])('once a stream of %s is closed', (_, open) => {
    test('its live buffers move to the default stream, behind its work', async () => {
      const stream = open();
      const { handle } = stream;
      const buffer = ca.alloc(KiB, { stream });
      sim.hold(handle);
      buffer.fill(1);
      stream.close();
      const reading = buffer.readAsync();
      expect(await stillPending(reading)).toBe(true);
      sim.release(handle);
      expect(distinct(await reading)).toEqual([1]);

      sim.hold(0);
      buffer.fill(2);
      buffer.free();
      await backgroundLook();
      expect(ca.stats().pendingBytes).toBe(KiB);
      sim.release(0);
      await until(() => ca.stats().pendingBytes === 0);
      expect(sim.hostWaits()).toBe(0);
    });

    test('its cache serves other streams', () => {
      const stream = open();
      ca.alloc(64 * MiB, { stream }).free();
      const { reservedBytes } = ca.stats();
      stream.close();
      ca.alloc(64 * MiB);
      expect(ca.stats().reservedBytes).toBe(reservedBytes);
    });
  });
});

describe.each(MODES)('on a 1 GiB device, with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ capacity: GiB }, { virtualMemory }));

  test('a block that a second stream still reads is not overwritten', async () => {
    const [a, b] = [new ca.Stream(), new ca.Stream()];
    const source = ca.alloc(4 * MiB, { stream: a });
    const copy = ca.alloc(4 * MiB, { stream: b });
    source.fill(1);
    b.wait(a);
    sim.hold(b.handle);
    sim.queueCopy(b.handle, copy.ptr, source.ptr, 4 * MiB);
    source.recordStream(b);
    source.free();
    ca.alloc(4 * MiB, { stream: a }).fill(2);
    expect(ca.stats().pendingBytes).toBe(4 * MiB);
    expect(sim.hostWaits()).toBe(0);

    sim.release(b.handle);
    expect(distinct(copy.read())).toEqual([1]);
    await until(() => ca.stats().pendingBytes === 0);
    validate();
  });

  describe.each([
    ['ample', 4 * MiB],
    ['short', 600 * MiB],
  ])("a stream with a dead one's handle stays behind its work when memory is %s", (_, size) => {
    async function check(first, endFirst, openSecond) {
      const { handle } = first;
      const old = ca.alloc(size, { stream: first });
      sim.hold(handle);
      sim.queueFill(handle, old.ptr, KiB, 1);
      old.free();
      endFirst();

      const second = openSecond();
      expect(second.handle).toBe(handle);
      const next = ca.alloc(size, { stream: second });
      sim.queueFill(handle, next.ptr, KiB, 2);
      sim.release(handle);
      expect(distinct(await next.readAsync(new Uint8Array(KiB)))).toEqual([2]);
      next.free();
      ca.emptyCache();
      expect(sim.usage().bytes).toBe(0);
    }

    test('ours', () => {
      const first = new ca.Stream();
      return check(
        first,
        () => first.close(),
        () => new ca.Stream(),
      );
    });

    test("another library's, destroyed without notice", () => {
      const first = foreignStream();
      return check(first.stream, first.destroy, () => foreignStream().stream);
    });
  });

  test('streams that were used once strand no memory', () => {
    const streams = Array.from({ length: 100 }, () => new ca.Stream());
    for (const stream of streams) ca.alloc(600 * MiB, { stream }).free();
    expect(ca.stats()).toMatchObject({ ooms: 0, allocs: 100 });
    expect(ca.stats().peakReservedBytes).toBeLessThan(700 * MiB);
    validate();
  });

  test("a busy stream's memory is taken over by ordering the streams, not by waiting or failing", async () => {
    const streams = Array.from({ length: 100 }, () => new ca.Stream());
    const seen = ca.alloc(streams.length);
    sim.hold(streams[0].handle);
    streams.forEach((stream, index) => {
      const buffer = ca.alloc(600 * MiB, { stream });
      sim.queueFill(stream.handle, buffer.ptr, KiB, index);
      sim.queueKernel(stream.handle, 1);
      sim.queueCopy(stream.handle, seen.ptr + BigInt(index), buffer.ptr, 1);
      buffer.free();
    });
    expect(sim.hostWaits()).toBe(0);
    const last = streams.at(-1).synchronize();
    expect(await stillPending(last)).toBe(true);

    sim.release(streams[0].handle);
    await last;
    expect([...seen.read()]).toEqual([...streams.keys()]);
    validate();
  });

  test('nothing is unmapped under running work while another device is current', async () => {
    ca.alloc(KiB, { device: 0 });
    const buffer = ca.alloc(64 * MiB, { device: 1 });
    sim.hold(0, 1);
    sim.queueFill(0, buffer.ptr, KiB, 1, 1);
    buffer.free();
    const { bytes } = sim.usage(1);

    sim.pushContext(0);
    const emptying = ca.emptyCacheAsync();
    expect(await stillPending(emptying)).toBe(true);
    expect(sim.usage(1).bytes).toBe(bytes);
    sim.releaseAfter(0, 20, 1);
    ca.emptyCache();
    expect(sim.contextStack()).toEqual([0]);
    sim.popContext();
    expect(sim.usage(1).bytes).toBe(0);
    await emptying;
  });
});
