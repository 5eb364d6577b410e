// Whatever the allocator does during a CUDA graph capture, the capture must stay valid.
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, sim, thrownBy } from '../support/harness.js';
import { gc } from '../support/lifetimes.js';
import { backgroundLook, collect, endOtherLibrary, foreignStream, MODES, until } from '../support/streams.js';

afterEach(endOtherLibrary);

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ capacity: GiB }, { virtualMemory }));

  describe.each([
    ['non-blocking', false],
    ['blocking', true],
  ])('a capture on a %s stream stays valid', (_, blocking) => {
    const SIZES = [KiB, 4 * MiB, 64 * MiB];

    test('through collections', async () => {
      ca.configure({ recycleThreshold: 32 * MiB });
      const { stream, handle } = foreignStream({ blocking });
      const own = new ca.Stream();
      const doomed = [undefined, own, stream].flatMap((on) => SIZES.map((size) => ca.alloc(size, { stream: on })));
      doomed[0].recordStream(stream);
      doomed.push(ca.allocPinned(MiB));
      sim.beginCapture(handle);
      doomed.length = 0;
      await collect();
      await backgroundLook();
      expect(sim.endCapture(handle)).toBe(0);
      expect(ca.stats().collected).toBe(9);
      ca.emptyCache();
      expect(ca.stats().reservedBytes).toBe(0);
    });

    test('through allocations and frees', async () => {
      const { stream, handle } = foreignStream({ blocking });
      const own = new ca.Stream();
      const retaining = new ca.Allocator({ retain: true, virtualMemory });
      const earlier = SIZES.map((size) => ca.alloc(size, { stream }));
      sim.beginCapture(handle);
      for (const buffer of earlier) buffer.free();
      for (const [pool, on] of [[ca], [ca, own], [retaining, stream]]) {
        for (const size of SIZES) pool.alloc(size, { stream: on }).free();
        const shared = pool.alloc(MiB, { stream: on });
        shared.recordStream(stream);
        shared.free();
      }
      ca.allocPinned(MiB).free();
      expect(sim.captureMode()).toBe('global');
      await backgroundLook();
      expect(sim.endCapture(handle)).toBe(0);
      await stream.synchronize();
      ca.emptyCache();
      expect(ca.stats().reservedBytes).toBe(0);
    });

    test('through running out of memory', () => {
      const { stream, handle } = foreignStream({ blocking });
      ca.alloc(300 * MiB).free();
      const live = ca.alloc(400 * MiB, { stream });
      const retaining = new ca.Allocator({ retain: true, virtualMemory });
      sim.beginCapture(handle);
      retaining.alloc(100 * MiB, { stream }).free();
      expect(thrownBy(() => ca.alloc(700 * MiB)).code).toBe('ERR_OUT_OF_MEMORY');
      expect(thrownBy(() => retaining.alloc(700 * MiB, { stream })).code).toBe('ERR_OUT_OF_MEMORY');
      expect(sim.endCapture(handle)).toBe(0);
      live.free();
      retaining.close();
      expect(ca.alloc(700 * MiB).byteLength).toBe(700 * MiB);
    });

    test('through the idle timer and the polling for a promise', async () => {
      const { handle } = foreignStream({ blocking });
      const [own, held] = [new ca.Stream(), new ca.Stream()];
      ca.alloc(64 * MiB, { stream: own }).free();
      const live = ca.alloc(KiB);
      sim.hold(held.handle);
      const waiting = held.synchronize();
      sim.beginCapture(handle);
      live.free();
      ca.configure({ idleTimeout: 1 });
      await until(() => ca.stats().reservedBytes < 64 * MiB);
      sim.release(held.handle);
      await waiting;
      expect(sim.endCapture(handle)).toBe(0);
      await until(() => ca.stats().reservedBytes === 0);
    });

    test('through borrowing the stream', () => {
      const { handle } = foreignStream({ blocking });
      sim.beginCapture(handle);
      expect(ca.Stream.from(handle).handle).toBe(handle);
      expect(sim.endCapture(handle)).toBe(0);
    });

    test('through calls that would wait, which are refused', async () => {
      const { stream, handle } = foreignStream({ blocking });
      const buffer = ca.alloc(KiB, { stream });
      const refused = { code: 'ERR_CUDA', cudaCode: 900 };
      sim.beginCapture(handle);
      buffer.fill(1);
      expect(thrownBy(() => buffer.read())).toMatchObject(refused);
      expect(thrownBy(() => buffer.write(new Uint8Array(4)))).toMatchObject(refused);
      expect(thrownBy(() => new ca.Stream().wait(stream))).toMatchObject(refused);
      await expect(buffer.readAsync()).rejects.toMatchObject(refused);
      await expect(stream.synchronize()).rejects.toMatchObject(refused);
      buffer.free();
      ca.emptyCache();
      expect(sim.endCapture(handle)).toBe(0);
    });
  });

  test.each([
    ['of ours', () => new ca.Stream()],
    ['that we have seen capturing', () => foreignStream().stream],
  ])('emptyCache() does not wait for the device during a capture on a stream %s', async (_, open) => {
    const [capturing, { stream }] = [open(), foreignStream()];
    (() => ca.alloc(64 * MiB, { stream }))();
    await collect();
    sim.beginCapture(capturing.handle);
    const named = ca.Stream.from(capturing.handle);
    expect(ca.emptyCache()).toBe(0);
    expect(sim.endCapture(capturing.handle)).toBe(0);
    named.close();
    expect(ca.emptyCache()).toBeGreaterThanOrEqual(64 * MiB);
  });

  test('a stream that was once seen capturing does not hold back the memory of others for ever', async () => {
    const [{ handle }, { stream }] = [foreignStream(), foreignStream()];
    (() => ca.alloc(64 * MiB, { stream }))();
    await collect();
    sim.beginCapture(handle);
    const named = ca.Stream.from(handle);
    sim.endCapture(handle);
    await expect.poll(() => ca.emptyCache(), { timeout: 10_000 }).toBeGreaterThan(0);
    named.close();
  });

  // The capture would begin between our look at the stream and a query, so only the lack of any query is safe.
  test('the background queries no stream but the default one', async () => {
    ca.configure({ idleTimeout: 1 });
    sim.startLog();
    for (const stream of [foreignStream().stream, new ca.Stream()]) ca.alloc(64 * MiB, { stream }).free();
    await until(() => ca.stats().reservedBytes === 0);
    const background = sim.log().flatMap(({ name, thread }) => (thread === sim.threadId() ? [] : [name]));
    expect([background.includes('cuEventRecord'), background.includes('cuStreamQuery')]).toEqual([true, false]);
  });

  test('a capture on a stream of ours stays valid', async () => {
    ca.configure({ maxCached: 0 });
    const stream = new ca.Stream();
    const earlier = ca.alloc(64 * MiB, { stream });
    sim.beginCapture(stream.handle);
    earlier.free();
    ca.alloc(64 * MiB).free();
    ca.emptyCache();
    await backgroundLook();
    expect(sim.endCapture(stream.handle)).toBe(0);
    await until(() => ca.stats().reservedBytes === 0);
  });
});

test.each(['own', 'foreign'])(
  'collecting buffers while their stream (%s) is capturing leaves the capture valid',
  async (kind) => {
    fresh({ capacity: GiB });
    const own = new ca.Stream();
    own.wait(new ca.Stream());
    const handle = kind === 'own' ? own.handle : sim.createStream();
    const stream = kind === 'own' ? own : ca.Stream.from(handle);
    ca.configure({ recycleThreshold: 32 * MiB });
    const doomed = [];
    (() => {
      for (const size of [KiB, 4 * MiB, 64 * MiB]) doomed.push(ca.alloc(size, { stream }), ca.alloc(size));
    })();
    sim.beginCapture(handle);
    doomed.length = 0;
    await until(() => gc() && ca.stats().collected === 6);
    expect(sim.endCapture(handle)).toBe(0);
    stream.close();
    ca.emptyCache();
    expect(sim.usage().bytes).toBe(0);
    if (kind === 'foreign') sim.destroyStream(handle);
  },
);
