// Pools that sleep by themselves, and the uses that keep them awake.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, leftovers, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { model, reachable } from '../support/sleeping-model.js';
import { stillPending } from '../support/streams.js';
import { until } from '../support/waiting.js';

beforeEach(() => {
  reachable.length = 0;
  fresh({ capacity: 100 * MiB });
});

/** Opens a use, and resolves to the function that ends it. */
function hold(pool) {
  return new Promise((begun, fail) => {
    const ended = pool.use(() => new Promise((end) => begun(() => end() ?? ended))).catch(fail);
  });
}

describe('sleepAfter', () => {
  test('an idle pool leaves the device, and a use brings it back at the same addresses', async () => {
    const { pool, weights, check } = model(40, { sleepAfter: 20 });
    const ptr = await pool.use(() => weights.ptr);
    await until(() => pool.stats().sleeps === 1);
    expect([pool.asleep, sim.usage().bytes]).toEqual([true, 0]);
    expect(pool.summary()).toMatch(/asleep[\s\S]*swaps: 1 sleeps, 0 wakes/);
    expect(await pool.use(() => [pool.asleep, weights.ptr, check()])).toEqual([false, ptr, undefined]);
    expect(pool.stats()).toMatchObject({ wakes: 1, swapMs: expect.toSatisfy((ms) => ms > 0) });
  });

  test('it does not sleep during a use, however long', async () => {
    const { pool } = model(4, { sleepAfter: 0 });
    await pool.use(async () => {
      const { sleeps } = pool.stats();
      await sleep(40);
      expect(pool.stats()).toMatchObject({ sleeps, asleep: false });
    });
    await until(() => pool.asleep);
  });

  test.each([
    ['alloc', ({ pool }) => pool.alloc(KiB)],
    ['allocAsync', ({ pool }) => pool.allocAsync(KiB)],
    ['read', ({ check }) => check()],
    ['fill', ({ weights }) => weights.fill(0, 1, 2)],
    ['readAsync', ({ weights }) => weights.readAsync(new Uint8Array(1))],
    ['compact', ({ pool }) => pool.compact()],
  ])('%s wakes it', async (_, call) => {
    const sleeper = model();
    await sleeper.pool.sleep();
    await call(sleeper);
    expect(sleeper.pool.asleep).toBe(false);
    sleeper.check();
  });

  test("an address can be read only inside the caller's own use of that pool", async () => {
    const [{ pool, weights }, other] = [model(), model(2)];
    const refusal = { code: 'ERR_INVALID_STATE', message: expect.stringContaining('use()') };
    expect(thrownBy(() => pool.alloc(KiB).ptr)).toMatchObject(refusal);
    const end = await hold(pool);
    expect(thrownBy(() => weights.address)).toMatchObject(refusal);
    await expect(other.pool.use(() => weights.subarray(1).ptr)).rejects.toMatchObject(refusal);
    const late = await pool.use(() => ({ promise: sleep(5).then(() => weights.ptr), now: weights.ptr }));
    await expect(late.promise).rejects.toMatchObject(refusal);
    expect(thrownBy(() => weights.ptr)).toMatchObject(refusal);
    await end();
    pool.configure({ sleepAfter: 'off' });
    expect(weights.ptr).toBe(late.now);
  });

  test('a pool that is short puts the least recently used to sleep, and no more than it needs', async () => {
    const [first, second, third] = [model(30), model(30), model(30)];
    await first.pool.use(() => {});
    const held = ca.alloc(30 * MiB);
    expect([first, second, third].map(({ pool }) => pool.asleep)).toEqual([false, true, false]);
    expect(thrownBy(() => ca.alloc(80 * MiB)).code).toBe('ERR_OUT_OF_MEMORY');
    expect([first, third].map(({ pool }) => pool.asleep)).toEqual([false, false]);
    held.free();
    second.check();
  });

  test('allocAsync gets the room once the use ends', async () => {
    const { pool } = model(80);
    const end = await hold(pool);
    const waiting = ca.allocAsync(60 * MiB);
    expect(await stillPending(waiting)).toBe(true);
    await end();
    expect([(await waiting).byteLength, pool.asleep]).toEqual([60 * MiB, true]);
  });

  test('is refused where a pool cannot sleep', () => {
    expect(() => ca.configure({ sleepAfter: 1 })).toThrow('new Allocator()');
    for (const options of [{ retain: true }, { virtualMemory: false }])
      expect(() => new ca.Allocator({ sleepAfter: 1, ...options })).toThrow('cannot sleep');
    for (const sleepAfter of [-1, Number.NaN, '1s', null])
      expect(() => new ca.Allocator({ sleepAfter })).toThrow('sleepAfter');
  });
});

describe('use', () => {
  test('six pools share a card that fits two, and all of it is given back', async () => {
    const models = Array.from({ length: 6 }, () => model(40, { sleepAfter: 100 }));
    const request = ({ pool, check }) =>
      pool.use(async () => {
        const scratch = pool.alloc(4 * MiB);
        check();
        scratch.free();
        await sleep(1);
      });
    await Promise.all(Array.from({ length: 60 }, (_, index) => request(models[index % 6])));
    await until(() => sim.usage().bytes === 0);
    // Requests for a pool that is awake go together.
    expect(models.reduce((wakes, { pool }) => wakes + pool.stats().wakes, 0)).toBeLessThan(13);
  });

  test('a busy pool keeps its place for a turn, and then gives it up', async () => {
    const [waiting, busy] = [model(80), model(80)];
    let [served, steps] = [false, 0];
    const loop = (async () => {
      while (!served) await busy.pool.use(() => sleep(1).then(() => steps++));
    })();
    await waiting.pool.use(() => {
      served = true;
    });
    await loop;
    expect([steps > 20, busy.pool.stats().sleeps]).toEqual([true, 1]);
  });

  test('an abort ends the wait, and leaves the turn to the next', async () => {
    const [first, second, holder] = [model(80), model(80), model(80)];
    const end = await hold(holder.pool);
    const controller = new AbortController();
    const [aborted, next] = [first.pool.use(first.check, { signal: controller.signal }), second.pool.use(second.check)];
    controller.abort(new Error('too late'));
    await expect(aborted).rejects.toThrow('too late');
    await end();
    await next;
    expect(first.pool.stats().wakes).toBe(0);
  });

  test("what cannot fit beside its caller's own uses rejects, and what can is woken", async () => {
    const [small, inner, outer] = [model(10), model(80), model(80)];
    await small.pool.sleep();
    await outer.pool.use(async () => {
      await expect(inner.pool.use(() => {})).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
      await small.pool.use(small.check);
    });
    await inner.pool.use(inner.check);
  });

  test('two callers that each wait for the pool of the other do not wait for ever', async () => {
    const models = [model(45), model(45), model(45), model(45)];
    const both = (outer, inner) => outer.pool.use(() => sleep(5).then(() => inner.pool.use(inner.check)));
    const outcomes = await Promise.allSettled([both(models[2], models[0]), both(models[3], models[1])]);
    expect(outcomes.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
  });

  test('sleep() waits for the uses that have begun, and cannot be called inside one', async () => {
    const pool = new ca.Allocator();
    await expect(pool.use(() => pool.sleep())).rejects.toThrow('inside use()');
    const end = await hold(pool);
    const asleep = pool.sleep();
    await expect(pool.use(() => {})).rejects.toThrow('Await wake()');
    expect([await stillPending(asleep), pool.asleep]).toEqual([true, false]);
    await end();
    await asleep;
    await expect(pool.use(() => {})).rejects.toThrow('Await wake()');
  });

  test('two callers that each use the pool of the other go on, although both pools are to sleep', async () => {
    const [a, b] = [model(10).pool, model(10).pool];
    const cross = (outer, inner) => outer.use(() => sleep(5).then(() => inner.use(() => 1)));
    expect(await Promise.all([cross(a, b), cross(b, a), a.sleep(), b.sleep()])).toEqual([1, 1, undefined, undefined]);
  });

  test('sleep() and wake() inside a use do not wait behind a sleep() from outside', async () => {
    const { pool } = model();
    const inside = pool.use(async () => {
      await sleep(5);
      await pool.wake();
      await expect(pool.sleep()).rejects.toMatchObject({ code: 'ERR_INVALID_STATE' });
    });
    await Promise.all([inside, pool.sleep()]);
    expect(pool.asleep).toBe(true);
  });

  test('closing a pool ends the waits for it', async () => {
    const [{ pool }, holder] = [model(80), model(80)];
    const end = await hold(holder.pool);
    const waiting = pool.use(() => {});
    pool.close();
    await expect(waiting).rejects.toMatchObject({ code: 'ERR_ALLOCATOR_CLOSED' });
    await end();
  });
});

describe('the copy on the host', () => {
  test('is pinned once for a pool with sleepAfter, and goes back when that closes', async () => {
    const { pool, check } = model();
    for (let round = 0; round < 3; round++) await pool.sleep().then(() => pool.wake());
    expect([sim.calls().cuMemHostAlloc, sim.calls().cuMemcpyDtoH_v2]).toEqual([1, undefined]);
    check();
    pool.close();
    await until(() => sim.usage().pinnedBytes === 0);
  });

  test.each(['close', 'shutdown'])('does not outlive a %s() that comes in the middle of a sleep', async (how) => {
    sim.configure({ memoryCallMicros: 20_000 });
    const { pool } = model(40, { sleepAfter: 1 });
    await until(() => pool.asleep);
    if (how === 'close') pool.close();
    else ca.shutdown();
    await until(() => sim.usage().bytes === 0);
    await until(() => sim.usage().pinnedBytes === 0);
    if (how === 'shutdown') await until(() => Object.keys(leftovers()).length === 0);
  });

  test('goes back on waking for any other', async () => {
    const { pool } = model(40, { sleepAfter: 'off' });
    await pool.sleep();
    expect(sim.usage().pinnedBytes).toBe(40 * MiB);
    await pool.wake();
    await until(() => sim.usage().pinnedBytes === 0);
  });

  test("past pinnedLimit is in the system's pages, which do not stay resident", async () => {
    fresh({ capacity: GiB }, { pinnedLimit: 0 });
    const { pool, check } = model(512);
    const before = process.memoryUsage.rss();
    await pool.sleep();
    expect(process.memoryUsage.rss() - before).toBeGreaterThan(400 * MiB);
    await pool.wake();
    check();
    expect(process.memoryUsage.rss() - before).toBeLessThan(100 * MiB);
  });
});

describe('waking', () => {
  test('needs only the pages that are live', async () => {
    fresh({ capacity: 80 * GiB });
    const pool = new ca.Allocator();
    const buffers = Array.from({ length: 160 }, () => pool.alloc(2 * MiB));
    const kept = buffers.filter((buffer, index) => index % 8 === 0 || buffer.free());
    for (const [index, buffer] of kept.entries()) buffer.fill(index);
    await pool.sleep();
    for (const buffer of kept.splice(10)) buffer.free();
    sim.configure({ otherProcessBytes: 80 * GiB - 20 * MiB });
    await pool.wake();
    validate(pool);
    expect(kept.map((buffer) => buffer.read().at(-1))).toEqual([...kept.keys()]);
  });

  test('for a call outside a use says why it cannot', async () => {
    const { pool, weights, check } = model(60);
    await pool.sleep();
    reachable.push(ca.alloc(60 * MiB));
    expect(thrownBy(check)).toMatchObject({
      code: 'ERR_OUT_OF_MEMORY',
      message: expect.stringMatching(/no room to wake it.*use\(\)/),
    });
    await expect(weights.readAsync(new Uint8Array(4))).rejects.toThrow('no room to wake it');
    expect(() => pool.alloc(4)).toThrow(/asleep.*60 MiB that it needs to wake/);
  });

  test('collects, and then calls onPressure', async () => {
    let held;
    const { pool, check } = model(80, { sleepAfter: 'off', onPressure: () => held.free() });
    await pool.sleep();
    held = ca.alloc(40 * MiB);
    (() => ca.alloc(40 * MiB))();
    await pool.wake();
    check();
    expect([held.freed, ca.stats().collected]).toEqual([true, 1]);
  });

  test('writes nothing to the alias of a buffer that was freed in its sleep', async () => {
    fresh({ capacity: 80 * GiB });
    const pool = new ca.Allocator();
    const [first, between, last] = [16, 16, 16].map((size) => pool.alloc(size * MiB));
    for (const buffer of [first, last]) buffer.free();
    const [stitched, neighbour] = [pool.alloc(20 * MiB), pool.alloc(12 * MiB)];
    for (const buffer of [between, stitched, neighbour]) buffer.fill(7);
    await pool.sleep();
    stitched.free();
    await pool.wake();
    expect([between, neighbour].map((buffer) => buffer.read().at(-1))).toEqual([7, 7]);
  });
});

test.each([0, 4, 12, 25])('a worker that is ended %i ms into its swaps leaves nobody waiting', async (delay) => {
  fresh({ capacity: 100 * MiB, pinnedBytesPerSecond: 8 * GiB });
  const mine = model(80);
  const source = `const pool = new (require('cuda-allocator').Allocator)({ sleepAfter: 0 });
    (globalThis.weights = pool.alloc('80MiB')).fill(1);
    require('node:worker_threads').parentPort.postMessage('ready');
    (async () => { for (;;) { await pool.sleep(); await pool.use(() => new Promise((end) => setTimeout(end, 2))); } })();`;
  const worker = new Worker(source, { eval: true });
  await once(worker, 'message');
  await sleep(delay);
  const waiting = mine.pool.use(mine.check);
  await worker.terminate();
  await waiting;
  await until(() => sim.usage().bytes === 80 * MiB);
});
