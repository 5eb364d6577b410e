// Random programs: on one stream with the accounts checked after every step, and on many with all work delayed at
// random. SEEDS, a list, explores further.
import assert from 'node:assert/strict';
import { afterEach, describe, test } from 'vitest';
import { modes } from '../conformance/cases.js';
import { ca, fresh, KiB, leftovers, MiB, sim, validate } from '../support/harness.js';
import { RandomProgram } from '../support/random-program.js';
import { endOtherLibrary, foreignStream, MODES, until } from '../support/streams.js';

const GIVEN_SEEDS = process.env.SEEDS?.split(',').map(Number);

afterEach(endOtherLibrary);

describe.each(Object.entries(modes))('on one stream, %s', (_, mode) => {
  const size = (below) => {
    if (below(5) === 0) return (1 + below(40)) * MiB + below(3) - 1; // beside a page's edge
    return below([4 * KiB, MiB, 12 * MiB, 90 * MiB][below(4)]);
  };

  async function checkAccounts(pool, live, ceiling) {
    validate(pool);
    // The background releases pending memory, so the two counts are compared once it has.
    if (pool.stats().pendingBytes > 0) await until(() => pool.stats().pendingBytes === 0);
    const stats = pool.stats();
    assert.equal(sim.usage().bytes, stats.backend === 'cuda' ? stats.reservedBytes : 0);
    assert.equal(stats.reservedBytes, stats.allocatedBytes + stats.cachedBytes);
    const requested = live.reduce((sum, { buffer }) => sum + buffer.byteLength, 0);
    assert.deepEqual([stats.liveBuffers, stats.requestedBytes], [live.length, requested]);
    assert.ok(stats.peakReservedBytes <= ceiling);
    const ranges = live
      .map(({ buffer }) => buffer)
      .filter(({ byteLength }) => byteLength > 0)
      .sort((a, b) => a.address - b.address);
    assert.ok(
      ranges.every(
        (next, index) => index === 0 || ranges[index - 1].address + ranges[index - 1].byteLength <= next.address,
      ),
    );
    return stats;
  }

  async function play(seed, ceiling, options) {
    const pool = new ca.Allocator({ ...mode, ...options, collect: false });
    let maxCached;
    const configure = () => {
      const threshold = () => program.pick([Infinity, Infinity, 2 * MiB, 16 * MiB, 48 * MiB]);
      maxCached = program.pick([Infinity, Infinity, 0, 31 * MiB]);
      pool.configure({ splitThreshold: threshold(), recycleThreshold: threshold(), maxCached });
    };
    const empty = () => {
      const { releasableBytes } = pool.stats();
      assert.equal(pool.emptyCache(), releasableBytes);
    };
    const onOutOfMemory = ({ stats }, bytes) => {
      const pages = Math.ceil(bytes / (2 * MiB)) * 2 * MiB;
      assert.ok(
        stats.reservedBytes - stats.releasableBytes + pages > ceiling,
        'it would have fitted had the cache given way',
      );
    };
    const program = new RandomProgram({
      seed,
      pool,
      size,
      onOutOfMemory,
      steps: [
        [3, configure],
        [3, empty],
      ],
    });
    configure();
    for (let step = 0; step < 100; step++) {
      program.step();
      const { cachedBytes, releasableBytes } = await checkAccounts(pool, program.live, ceiling);
      assert.ok(cachedBytes <= maxCached || releasableBytes === 0, 'more than maxCached is idle, and could go');
    }
    await program.finish();
    pool.emptyCache();
    assert.equal((await checkAccounts(pool, [], ceiling)).reservedBytes, 0);
    ca.shutdown();
    assert.deepEqual(leftovers(), {});
  }

  const seeds = GIVEN_SEEDS ?? Array.from({ length: 30 }, (_, index) => index + 1);

  test.each(seeds)('payloads and accounts hold under a limit, tight or ample (seed %i)', (seed) => {
    const limit = [41, 200, 8192][seed % 3] * MiB;
    fresh();
    return play(seed, limit, { limit });
  });

  if (mode.backend !== 'cuda') return;
  test.each(seeds)('payloads and accounts hold on a device that others have nearly filled (seed %i)', (seed) => {
    const room = [41, 128, 300][seed % 3] * MiB;
    fresh({ capacity: 1024 * MiB, otherProcessBytes: 1024 * MiB - room });
    return play(seed, room);
  });
});

describe.each(MODES)('on 8 streams and 2 devices, with %s', (_, virtualMemory) => {
  const openers = [0, 1].flatMap((device) => [
    () => ca.Stream.from(0, { device }),
    () => new ca.Stream({ device }),
    () => new ca.Stream({ device }),
    () => foreignStream({ device }).stream,
  ]);

  describe.each([
    ['ample memory', {}, {}],
    ['a tight device', { capacity: 32 * MiB }, {}],
    ['both thresholds', { capacity: 44 * MiB }, { splitThreshold: 3 * MiB, recycleThreshold: 7 * MiB }],
    ['maxCached', {}, { maxCached: 6 * MiB }],
  ])('and %s', (_, driver, options) => {
    test.each(GIVEN_SEEDS ?? [1])('every payload arrives intact (seed %i)', async (seed) => {
      fresh({ ...driver, seed, randomDelayMicros: 200 }, { ...options, virtualMemory, collect: false });
      const emptying = [];
      const program = new RandomProgram({
        seed,
        openers,
        size: (below) => 1 + below([KiB, 256 * KiB, 3 * MiB, 10 * MiB][below(4)]),
        mostLiveBytes: 24 * MiB,
        // Live buffers may keep split segments from being released. With none live, the request must fit.
        onOutOfMemory: ({ stats }) => assert.ok(stats.liveBuffers > 0),
        steps: [[1, () => emptying.push(ca.emptyCacheAsync())]],
      });
      for (let step = 0; step < 1000; step++) {
        await program.step();
        if (step % 50 === 0) for (const pool of [0, 1, 'pinned']) validate(pool);
      }
      await Promise.all([program.finish(), ...emptying]);

      endOtherLibrary();
      await until(() => [0, 1].every((device) => Object.keys(leftovers(device)).length === 0));
    });
  });
});
