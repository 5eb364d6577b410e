// No thread waits behind another's work, and threads do not run each other out of memory.
import { createRequire } from 'node:module';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { backgroundLook, endOtherLibrary, MODES } from '../support/streams.js';

// Required, not imported, so that these names keep their spelling in the functions that workers run.
const { ca, fresh, GiB, KiB, MiB, sim, startWorker, until, validate } = createRequire(import.meta.url)(
  '../support/lifetimes.js',
);

beforeEach(() => fresh());
afterEach(endOtherLibrary);

const callsOfThisThread = () => {
  const thread = sim.threadId();
  return sim.log().flatMap((call) => (call.thread === thread ? [call.name] : []));
};

describe.each(MODES)('with %s', (_, virtualMemory) => {
  test.each([
    ['emptyCacheAsync()', () => ca.emptyCacheAsync()],
    ['the idle timeout', () => ca.configure({ idleTimeout: 1 })],
  ])('an allocation neither waits for nor does the work of %s', async (_, startEmptying) => {
    fresh({ capacity: 24 * GiB }, { virtualMemory });
    for (const buffer of Array.from({ length: 1280 }, () => ca.alloc(16 * MiB))) buffer.free();
    sim.configure({ memoryCallMicros: 20_000 });
    const emptied = startEmptying();
    await until(() => ca.stats().reservedBytes < 20 * GiB);

    sim.startLog();
    const buffer = ca.alloc(KiB);
    expect(ca.stats().reservedBytes).toBeGreaterThan(10 * GiB);
    expect(callsOfThisThread().filter((name) => /Unmap|Release|MemFree/.test(name))).toEqual([]);

    sim.configure({ memoryCallMicros: 0 });
    await emptied;
    await until(() => ca.stats().reservedBytes === 2 * MiB);
    buffer.free();
    validate();
  });

  // Each of these calls would hang until the test timed out, as the stream is released only after them.
  test('a miss that waits for a held stream holds up nobody else', async () => {
    fresh({ capacity: GiB }, { virtualMemory, recycleThreshold: 256 * MiB });
    const stream = new ca.Stream();
    const large = ca.alloc(700 * MiB, { stream });
    sim.hold(stream.handle);
    large.free();
    sim.startLog();
    const waiting = startWorker(() => ca.alloc(700 * MiB).byteLength);
    await until(() => ca.stats().retries > 0);
    await backgroundLook();

    const configuring = startWorker(() => ca.configure({ maxCached: '512MiB' }) ?? 'configured');
    expect(await configuring.result).toBe('configured');
    expect(ca.alloc(8 * MiB).byteLength).toBe(8 * MiB);
    expect(ca.summary()).toMatch(/device free/);
    expect(ca.snapshot().segments.length).toBeGreaterThan(0);
    expect(new ca.Stream({ device: 1 }).device).toBe(1);
    expect(ca.stats()).toMatchObject({ liveBuffers: 1, ooms: 0 });

    sim.release(stream.handle);
    expect(await waiting.result).toBe(700 * MiB);
    await Promise.all([waiting.terminate(), configuring.terminate()]);
  });

  test('four workers with an Allocator each never run out while half the device is free', async () => {
    fresh({ capacity: 4 * GiB, randomDelayMicros: 20 });
    const work = ({ seed, virtualMemory }) => {
      const pool = new ca.Allocator({ virtualMemory, collect: false });
      // Each worker at times holds the whole allowance of half the device, so their caches cannot all stay.
      const live = new Int32Array(workerData.live);
      for (let request = 0, random = seed; request < 1500; request++) {
        random = (random * 48271) % 2147483647;
        const size = 2 + (random % (random % 5 === 0 ? 2000 : 500));
        if (Atomics.add(live, 0, size) + size <= 2048) pool.alloc(size * MiB).free();
        Atomics.sub(live, 0, size);
      }
      return pool.stats();
    };
    const live = new SharedArrayBuffer(4);
    const workers = [1, 2, 3, 4].map((seed) => startWorker(work, { seed, virtualMemory, live }));
    const results = await Promise.all(workers.map(({ result }) => result));
    await Promise.all(workers.map((worker) => worker.terminate()));
    expect(results.map(({ ooms }) => ooms)).toEqual([0, 0, 0, 0]);
    expect(results.reduce((sum, { retries }) => sum + retries, 0)).toBeGreaterThan(0);
  });
});
