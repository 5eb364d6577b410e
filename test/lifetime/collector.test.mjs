import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const {
  ca,
  sim,
  KiB,
  MiB,
  GiB,
  fresh,
  leftovers,
  thrownBy,
  validate,
  turn,
  gc,
  until,
  collectUntil,
  fullCollectionsDuring,
  inProcess,
  startWorker,
} = require('../support/lifetimes.js');

beforeEach(() => fresh({ capacity: GiB }));

describe('dropped buffers', () => {
  test.each([true, false])('a loop that never yields fits a small device (virtual memory: %s)', (virtualMemory) => {
    fresh({ capacity: GiB }, { virtualMemory });
    for (let i = 0; i < 1000; i++) ca.alloc(64 * MiB);
    expect(ca.stats()).toMatchObject({ allocs: 1000, frees: 0, ooms: 0 });
    expect(ca.stats().collected).toBeGreaterThanOrEqual(1000 - 16);
    validate();
  });

  test.each(['new', 'old'])('do not fill a large device first, when the pooled trackers are %s', (trackers) => {
    const peak = inProcess(
      (old) => {
        fresh({ capacity: 80 * GiB });
        for (const buffer of Array.from({ length: old ? 5000 : 0 }, () => ca.alloc(256))) buffer.free();
        gc();
        gc();
        for (let i = 0; i < 1000; i++) ca.alloc(64 * MiB);
        return sim.usage().peakBytes;
      },
      { data: trackers === 'old' },
    );
    expect(peak).toBeLessThan(4 * GiB);
  });

  test('on old trackers, which a young collection cannot see, are found before an allocation fails', () => {
    for (const buffer of Array.from({ length: 16 }, () => ca.alloc(64 * MiB))) buffer.free();
    gc();
    gc();
    for (let i = 0; i < 100; i++) ca.alloc(64 * MiB);
    expect(ca.stats()).toMatchObject({ allocs: 116, ooms: 0 });
  });

  test('are reclaimed from cycles', () => {
    const dropCycle = () => {
      const buffer = ca.alloc(300 * MiB);
      buffer.owner = { buffer };
    };
    for (let i = 0; i < 20; i++) dropCycle();
    gc();
    ca.emptyCache();
    expect(sim.usage().bytes).toBe(0);
    expect(ca.stats().collected).toBe(20);
  });

  test('are reclaimed after an ordinary collection, with no further call', async () => {
    ca.configure({ maxCached: 0 });
    (() => void ca.alloc(64 * MiB, { label: 'forgotten' }))();
    await collectUntil(() => sim.usage().bytes === 0);
    expect(ca.summary()).toMatch(/Dropped without free[\s\S]*64.* MiB +forgotten/);
  });

  test('leave live ones and their bytes alone', () => {
    const live = [];
    for (let i = 0; i < 400; i++) {
      const buffer = ca.alloc(32 * MiB);
      buffer.write(Uint32Array.of(i));
      if (i % 40 === 0) live.push(buffer);
    }
    expect(live.map((buffer) => buffer.read(new Uint32Array(1))[0])).toEqual(live.map((_, i) => i * 40));
  });

  test('of another pool give way too', () => {
    const other = new ca.Allocator();
    (() => void other.alloc(900 * MiB))();
    expect(ca.alloc(900 * MiB).freed).toBe(false);
    expect(other.stats()).toMatchObject({ collected: 1, reservedBytes: 124 * MiB }); // only what was lacking went
  });

  test('of pinned memory are reclaimed, unless a view of the bytes is kept', () => {
    ca.configure({ pinnedLimit: 64 * MiB });
    const view = ca.allocPinned(8 * MiB).bytes.subarray(0, 4);
    view.fill(7);
    const drop = () => void ca.allocPinned(8 * MiB).bytes.fill(1, 0, 4);
    for (let i = 0; i < 50; i++) drop();
    gc();
    ca.emptyCache();
    expect(ca.pinnedStats()).toMatchObject({ collected: 50, liveBuffers: 1 });
    expect([...view]).toEqual([7, 7, 7, 7]);
  });

  test('stay allocated under collect: false, until freeAll()', async () => {
    ca.configure({ collect: false });
    const error = thrownBy(() => {
      for (let i = 0; i < 17; i++) ca.alloc(64 * MiB);
    });
    expect(error.code).toBe('ERR_OUT_OF_MEMORY');
    gc();
    await turn();
    ca.emptyCache();
    expect(sim.usage().bytes).toBe(GiB);
    expect(ca.stats()).toMatchObject({ collected: 0, forcedCollections: 0 });
    expect(ca.freeAll()).toBe(16);
    ca.emptyCache();
    expect(sim.usage().bytes).toBe(0);
  });
});

describe("under collect: 'all', a raw pointer", () => {
  beforeEach(() => ca.configure({ collect: 'all' }));

  test.each(['ptr', 'address'])('from %s protects its buffer until the event loop turns', async (property) => {
    const read = () => ca.alloc(600 * MiB)[property];
    read();
    await null; // awaiting a microtask does not turn the event loop
    const error = thrownBy(read);
    expect(error).toMatchObject({ code: 'ERR_OUT_OF_MEMORY', unreachableBytes: 600 * MiB });
    expect(error.message).toMatch(/`using` or a scope would have freed 600/);
    await turn();
    expect(Number(read())).toBeGreaterThan(0);
  });

  test('protects just the buffers that it was read from, be they the newest or not', () => {
    function readSome() {
      const buffers = [100, 200, 300].map((size) => ca.alloc(size * MiB));
      return [buffers[2].ptr, buffers[0].subarray(8).ptr, ca.alloc(40 * MiB).ptr, ca.alloc(60 * MiB).byteLength];
    }
    readSome();
    expect(thrownBy(() => ca.alloc(900 * MiB)).unreachableBytes).toBe(440 * MiB);
  });

  test('is never handed out twice in a turn, even by optimised code', () => {
    const result = inProcess(
      async () => {
        fresh({ capacity: GiB }, { collect: 'all' });
        function pair(bytes) {
          const a = ca.alloc(bytes);
          const first = a.ptr;
          const b = ca.alloc(bytes);
          return first === b.ptr;
        }
        const optimise = new Function(
          'f',
          'warm',
          '%PrepareFunctionForOptimization(f); warm(); %OptimizeFunctionOnNextCall(f); warm(); return %ActiveTierIsTurbofan(f)',
        );
        const optimised = optimise(pair, () => {
          for (let i = 0; i < 100; i++) pair(256);
        });
        await turn();
        return { optimised, code: thrownBy(() => pair(600 * MiB)).code };
      },
      { flags: ['--allow-natives-syntax'] },
    );
    expect(result).toEqual({ optimised: true, code: 'ERR_OUT_OF_MEMORY' });
  });

  test('that was spared is reclaimed once the turn ends, though nothing else wakes the thread', () => {
    const bytes = inProcess(async () => {
      fresh({ capacity: GiB }, { maxCached: 0, collect: 'all' });
      const watcher = startWorker(() => {
        const timer = setInterval(() => {
          if (ca.stats().collected === 0 || ca.stats().reservedBytes > 0) return;
          require('node:worker_threads').parentPort.postMessage('reclaimed');
          clearInterval(timer);
        });
      });
      await watcher.result;
      await turn();
      (() => void ca.alloc(64 * MiB).ptr)();
      gc();
      ca.emptyCache();
      const spared = sim.usage().bytes;
      await require('node:events').once(watcher, 'message');
      await watcher.terminate();
      return [spared, sim.usage().bytes];
    });
    expect(bytes).toEqual([64 * MiB, 0]);
  });

  test('does not protect the next buffer on the same tracker', () => {
    const first = ca.alloc(600 * MiB);
    expect(first.ptr).toBeGreaterThan(0n);
    first.free();
    for (let i = 0; i < 3; i++) ca.alloc(600 * MiB);
    expect(ca.stats().collected).toBe(2);
  });
});

describe('forcing a collection', () => {
  test('is never a full one for a program that frees what it allocates', () => {
    const full = inProcess(() => {
      fresh({ capacity: 80 * GiB });
      gc();
      return fullCollectionsDuring(() => {
        for (const buffer of Array.from({ length: 300 }, () => ca.alloc(256 * MiB))) buffer.free();
      });
    });
    expect(full).toBe(0);
  });

  test('is skipped for a request that could never fit', () => {
    expect(thrownBy(() => ca.alloc(2 * GiB)).code).toBe('ERR_OUT_OF_MEMORY');
    expect(ca.stats().forcedCollections).toBe(0);
  });

  const dropMany = () => {
    fresh({ capacity: GiB });
    let outcome = 'ok';
    try {
      for (let i = 0; i < 100; i++) ca.alloc(64 * MiB);
    } catch (error) {
      outcome = error.code;
    }
    return [outcome, require('node:vm').runInNewContext('typeof gc')];
  };
  const FROZEN = '--freeze-flags-after-init';

  test.each([
    [[], ['ok', 'undefined']],
    [['--expose-gc'], ['ok', 'function']],
    [[FROZEN], ['ERR_OUT_OF_MEMORY', 'undefined']],
    [[FROZEN.slice(1)], ['ERR_OUT_OF_MEMORY', 'undefined']],
    [
      [FROZEN, '--expose-gc'],
      ['ok', 'function'],
    ],
  ])('leaves the flags as they were, and never aborts, under %j', (flags, expected) => {
    expect(inProcess(dropMany, { flags })).toEqual(expected);
  });

  test.each([
    [[], false],
    [[FROZEN], true],
  ])('is named in the out-of-memory error only if it was refused, under %j', (flags, named) => {
    const fill = () => {
      fresh({ capacity: GiB });
      return thrownBy(() => Array.from({ length: 100 }, () => ca.alloc(64 * MiB))).message;
    };
    expect(inProcess(fill, { flags }).includes('cannot force a garbage collection')).toBe(named);
  });

  test.each([
    ['node:v8', 'setFlagsFromString'],
    ['node:vm', 'runInNewContext'],
    ['the collector', 'itself'],
    ['process.report', 'getReport'],
  ])('is given up, with no error of its own, when %s: %s throws', (...data) => {
    const result = inProcess(
      (broken) => {
        fresh({ capacity: GiB });
        const fill = ([owner, name]) => {
          let calls = 0;
          const refuse = () => {
            calls++;
            throw Object.assign(new Error('Not yet implemented'), { code: 'ERR_NOT_IMPLEMENTED' });
          };
          if (owner === 'the collector') require('node:vm').runInNewContext = () => refuse;
          else (owner === 'process.report' ? process.report : require(owner))[name] = refuse;
          const held = [];
          try {
            for (;;) held.push(ca.alloc(64 * MiB));
          } catch ({ code }) {
            held.pop().free();
            ca.alloc(64 * MiB);
            return { code, calls, held: held.length, forced: ca.stats().forcedCollections };
          }
        };
        return startWorker(fill, broken, { stay: false }).result; // only a worker reads process.report
      },
      { data },
    );
    expect(result).toEqual({ code: 'ERR_OUT_OF_MEMORY', calls: 1, held: 15, forced: 0 });
  });

  test('is tried again after it met a full call stack', () => {
    const result = inProcess(() => {
      fresh({ capacity: GiB });
      const vm = require('node:vm');
      const { runInNewContext } = vm;
      const recurse = () => recurse() + 1;
      vm.runInNewContext = recurse;
      const drop = () => {
        for (let i = 0; i < 100; i++) ca.alloc(64 * MiB);
      };
      const { code } = thrownBy(drop);
      vm.runInNewContext = runInNewContext;
      drop();
      return [code, ca.stats().ooms];
    });
    expect(result).toEqual(['ERR_OUT_OF_MEMORY', 1]);
  });

  test('does not abort in a worker whose execArgv hides that the flags are frozen', () => {
    const code = inProcess(
      () => {
        fresh({ capacity: GiB });
        const fill = () => {
          try {
            for (let i = 0; i < 100; i++) ca.alloc(64 * MiB);
          } catch (error) {
            return error.code;
          }
        };
        return startWorker(fill, undefined, { stay: false, execArgv: [] }).result;
      },
      { flags: [FROZEN] },
    );
    expect(code).toBe('ERR_OUT_OF_MEMORY');
  });

  test('works in workers that all ask for it at once', () => {
    const result = inProcess(async () => {
      fresh({ capacity: 16 * GiB });
      const race = (arrived) => {
        const pool = new ca.Allocator({ limit: 256 * MiB });
        pool.alloc(KiB).free();
        Atomics.add(arrived, 0, 1);
        while (Atomics.load(arrived, 0) < 6) Atomics.wait(arrived, 1, 0, 0.1);
        for (let i = 0; i < 50; i++) pool.alloc(64 * MiB);
        return pool.stats().ooms;
      };
      const arrived = new Int32Array(new SharedArrayBuffer(8));
      const workers = Array.from({ length: 6 }, () => startWorker(race, arrived, { stay: false }));
      const ooms = await Promise.all(workers.map((worker) => worker.result));
      return { ooms, gc: require('node:vm').runInNewContext('typeof gc') };
    });
    expect(result).toEqual({ ooms: [0, 0, 0, 0, 0, 0], gc: 'undefined' });
  });
});

describe('a dropped Allocator', () => {
  test('gives everything back, twice in one process', async () => {
    fresh({ capacity: 4 * GiB });
    const use = () => {
      const pool = new ca.Allocator();
      pool.alloc(GiB).fill(1);
      pool.alloc(GiB).free();
      return sim.usage().bytes;
    };
    for (let round = 0; round < 2; round++) {
      expect(use()).toBeGreaterThanOrEqual(2 * GiB);
      await collectUntil(() => Object.keys(leftovers()).length === 0);
    }
  });

  test('is not kept alive by its own hook, an idle timer, a captured stack or a scope', async () => {
    const use = () => {
      const pool = new ca.Allocator({ onPressure: () => pool.freeAll(), idleTimeout: 3_600_000, captureStacks: true });
      pool.alloc(64 * MiB);
      ca.scope(() => void pool.alloc(64 * MiB));
    };
    use();
    expect(sim.usage().bytes).toBeGreaterThanOrEqual(128 * MiB);
    await collectUntil(() => Object.keys(leftovers()).length === 0);
  });

  test('returns its cache at once, and the rest when its last buffer goes', async () => {
    const use = () => {
      const pool = new ca.Allocator();
      const buffer = pool.alloc(64 * MiB);
      pool.alloc(512 * MiB).free();
      return buffer;
    };
    const survivor = use();
    survivor.write(Uint8Array.of(9));
    await collectUntil(() => sim.usage().bytes === 64 * MiB);
    expect(survivor.read(new Uint8Array(1))[0]).toBe(9);
    survivor.free();
    await until(() => Object.keys(leftovers()).length === 0);
  });

  test('gives way in a loop that never yields', () => {
    for (let i = 0; i < 20; i++) new ca.Allocator().alloc(400 * MiB);
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });
});
