import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, KiB, MiB, GiB, fresh, thrownBy, validate, gc } = require('../support/lifetimes.js');

beforeEach(() => fresh({ capacity: GiB }));

describe('onPressure', () => {
  test('is not called when a collection is enough', () => {
    let calls = 0;
    ca.configure({ onPressure: () => calls++ });
    for (let i = 0; i < 5; i++) ca.alloc(600 * MiB);
    expect(calls).toBe(0);
  });

  describe('that evicts', () => {
    let cache;
    let calls;
    const add = (count) => {
      for (let i = 0; i < count; i++) cache.push(ca.alloc(64 * MiB));
    };
    const evictWith = (whenEmpty) => {
      [cache, calls] = [[], 0];
      const onPressure = () => {
        calls++;
        if (cache.length === 0) whenEmpty();
        else cache.shift().free();
      };
      ca.configure({ onPressure });
      add(16);
    };

    test('pays for at most 20 collections in 200 evictions', () => {
      evictWith(expect.unreachable);
      add(200);
      expect(calls).toBe(200);
      expect(ca.stats().forcedCollections).toBeLessThanOrEqual(20);
    });

    test.each([
      ['has nothing left', () => {}],
      ['throws', () => expect.unreachable()],
    ])('does not hide dropped buffers when it %s, and then goes second again', (_, whenEmpty) => {
      evictWith(whenEmpty);
      add(30);
      cache.length = 0;
      add(8);
      expect([cache.length, calls]).toEqual([8, 31]);
      cache.length = 0;
      add(12);
      expect([cache.length, calls]).toEqual([12, 31]);
    });
  });

  test('may drop buffers instead of freeing them', () => {
    const cache = [];
    (() => void cache.push(ca.alloc(600 * MiB)))();
    ca.configure({ onPressure: () => void cache.splice(0) });
    ca.alloc(600 * MiB).free();
    expect(ca.stats()).toMatchObject({ collected: 1, ooms: 0 });
  });

  test('may allocate, fail and throw, and is still called the next time', () => {
    const held = ca.alloc(600 * MiB);
    let calls = 0;
    ca.configure({
      onPressure() {
        calls++;
        ca.alloc(700 * MiB);
      },
    });
    expect(thrownBy(() => ca.alloc(600 * MiB)).requestedBytes).toBe(700 * MiB);
    expect(thrownBy(() => ca.alloc(600 * MiB)).requestedBytes).toBe(700 * MiB);
    expect([calls, held.freed]).toEqual([2, false]);
  });

  test('may shut down, or close its own allocator', () => {
    const held = ca.alloc(600 * MiB);
    ca.configure({ onPressure: ca.shutdown });
    const second = ca.alloc(600 * MiB);
    const pool = new ca.Allocator({ onPressure: () => pool.close() });
    expect(thrownBy(() => pool.alloc(600 * MiB)).code).toBe('ERR_ALLOCATOR_CLOSED');
    expect([held.freed, second.freed]).toEqual([true, false]);
  });

  test('is called only when memory is really short, says what is needed, and can save the allocation', () => {
    const calls = [];
    const held = [];
    fresh(
      { capacity: 80 * GiB },
      {
        virtualMemory: false,
        splitThreshold: 2 * MiB,
        onPressure(info) {
          calls.push(info);
          for (const buffer of held) buffer.free();
        },
      },
    );
    for (let i = 0; i < 1000; i++) held.push(ca.alloc(2 * MiB));
    expect([ca.stats().cacheMisses, calls.length]).toEqual([1000, 0]);
    expect(ca.alloc(79 * GiB).freed).toBe(false);
    expect(calls).toMatchObject([{ requestedBytes: 79 * GiB, stats: { allocatedBytes: 2000 * MiB } }]);
  });

  test('can free, read stats and collect, with thousands of dead buffers waiting', async () => {
    const big = ca.alloc(900 * MiB);
    const doomed = [];
    (() => {
      for (let i = 0; i < 5000; i++) doomed.push(ca.alloc(4 * KiB));
    })();
    // V8 may still be optimising that loop in the background, and until it has finished it can hold one of the buffers.
    for (let turn = 0; turn < 10; turn++) await new Promise((resolve) => setTimeout(resolve, 25));
    const seen = [];
    ca.configure({
      onPressure() {
        doomed.length = 0;
        gc();
        big.free();
        ca.emptyCache();
        seen.push(ca.stats(), sim.usage().bytes);
      },
    });
    ca.alloc(GiB).free();
    expect(seen).toMatchObject([{ allocs: 5001, frees: 1, collected: 5000, liveBuffers: 0 }, 0]);
    validate();
  });
});
