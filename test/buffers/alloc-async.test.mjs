import { getEventListeners } from 'node:events';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, fresh, inProcess, leftovers, startWorker, until, validate } = require('../support/lifetimes.js');
const { runScript } = require('../support/harness.js');
const { outputOf } = require('../support/programs.js');
const { MODES, backgroundLook, stillPending } = require('../support/streams.js');

const CLOSED = { code: 'ERR_ALLOCATOR_CLOSED' };
const mebibytesOf = async (request) => (await request).byteLength / MiB;

describe.each(MODES)('on a full device with %s', (_, virtualMemory) => {
  const start = (options) => fresh({ capacity: 64 * MiB }, { virtualMemory, ...options });

  test.each([
    ['another pool frees', () => new ca.Allocator().alloc('48MiB'), (buffer) => buffer.free()],
    [
      'another process frees',
      () => sim.configure({ otherProcessBytes: 48 * MiB }),
      () => sim.configure({ otherProcessBytes: 0 }),
    ],
    [
      'the limit is raised',
      () => [ca.alloc('24MiB'), ca.configure({ limit: '40MiB' })],
      () => ca.configure({ limit: Infinity }),
    ],
    [
      'a worker frees',
      () => ca.alloc('48MiB').transfer(),
      (token) => inWorker((given) => ca.claim(given).free(), token),
    ],
  ])('it wakes when %s', async (_, take, give) => {
    start({ collect: false });
    const taken = take();
    const request = ca.allocAsync('32MiB');
    expect(await stillPending(request)).toBe(true);
    await give(taken);
    expect([await mebibytesOf(request), ca.stats().ooms]).toEqual([32, 0]);
    validate();
  });

  test('this thread never waits for the GPU, and an abort need not either', async () => {
    start();
    const other = new ca.Allocator({ virtualMemory });
    const stream = new ca.Stream();
    const busy = other.alloc('48MiB', { stream });
    sim.hold(stream.handle);
    busy.free();
    const waits = sim.hostWaits();
    await expect(ca.allocAsync('32MiB', { signal: AbortSignal.timeout(20) })).rejects.toThrow(/timeout/);
    const request = ca.allocAsync('34MiB');
    expect([await stillPending(request), sim.hostWaits()]).toEqual([true, waits]);
    sim.release(stream.handle);
    expect([await mebibytesOf(request), ca.stats().liveBuffers]).toEqual([34, 1]);
  });

  test('shutdown() waits for the try of a request that was aborted', async () => {
    start();
    const stream = new ca.Stream();
    const busy = new ca.Allocator({ virtualMemory }).alloc('48MiB', { stream });
    sim.hold(stream.handle);
    busy.free();
    await expect(ca.allocAsync('32MiB', { signal: AbortSignal.timeout(20) })).rejects.toThrow(/timeout/);
    sim.releaseAfter(stream.handle, 10);
    expect([ca.shutdown(), leftovers()]).toEqual([0, {}]);
  });

  test('shutdown() rejects what waits, and leaves nothing', async () => {
    start();
    const requests = [40, 40, 2].map((size) => ca.allocAsync(size * MiB).catch((error) => error));
    await requests[0];
    expect([ca.shutdown(), leftovers()]).toEqual([0, {}]);
    expect(await Promise.all(requests)).toMatchObject([{ freed: true }, CLOSED, CLOSED]);
  });

  test('a buffer with maxByteLength can be resized, and stays zeroed', async () => {
    start();
    ca.alloc('8MiB').keep().fill(7);
    ca.freeAll();
    const buffer = await ca.allocAsync(8, { maxByteLength: '4MiB', zero: true });
    buffer.resize('3MiB');
    expect(Buffer.alloc(3 * MiB).equals(buffer.read())).toBe(true);
  });

  test('only what maxByteLength really takes has to fit', async () => {
    start();
    const outcome = await ca.allocAsync('2MiB', { maxByteLength: '1GiB' }).catch((error) => error);
    expect(outcome).toMatchObject(virtualMemory ? { maxByteLength: 1024 * MiB } : { code: 'ERR_OUT_OF_MEMORY' });
  });
});

function inWorker(action, data) {
  return startWorker(action, data, { stay: false }).exited;
}

function fullPool(options) {
  fresh();
  const pool = new ca.Allocator({ limit: '8MiB', ...options });
  return { pool, held: pool.alloc('6MiB') };
}

test("a worker's large request is not overtaken, and leaves the queue when the worker is terminated", async () => {
  fresh({}, { limit: '8MiB' });
  const held = ca.alloc('6MiB');
  const worker = startWorker(() => void ca.allocAsync('8MiB'));
  await worker.result;
  const small = ca.allocAsync('2MiB');
  expect(await stillPending(small)).toBe(true);
  await worker.terminate();
  expect([await mebibytesOf(small), held.freed]).toEqual([2, false]);
});

test('memory granted to a worker that never takes it comes back at its exit', async () => {
  fresh();
  const worker = startWorker(() => {
    ca.allocAsync('8MiB');
    for (;;);
  });
  await until(() => ca.stats().liveBuffers === 1);
  await worker.terminate();
  expect(ca.stats().liveBuffers).toBe(0);
});

test('an abort after the grant frees the memory, and many requests share one listener', async () => {
  const { pool, held } = fullPool();
  const controller = new AbortController();
  const requests = Array.from({ length: 20 }, () => pool.allocAsync('8MiB', { signal: controller.signal }));
  expect(getEventListeners(controller.signal, 'abort')).toHaveLength(1);
  held.free();
  while (pool.stats().liveBuffers === 0);
  controller.abort('enough');
  expect(await Promise.allSettled(requests)).toEqual(requests.map(() => ({ status: 'rejected', reason: 'enough' })));
  expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
  await until(() => pool.stats().liveBuffers === 0);
});

test.each([
  ['close()', (pool) => pool.close(), 'ERR_ALLOCATOR_CLOSED'],
  ['sleep()', (pool) => pool.sleep(), 'ERR_INVALID_STATE'],
  ['closing its stream', (_, stream) => stream.close(), 'ERR_STREAM_CLOSED'],
  ['a limit below its size', (pool) => pool.configure({ limit: '2MiB' }), 'ERR_OUT_OF_MEMORY'],
])('%s rejects a waiting request', async (_, action, code) => {
  const { pool, held } = fullPool();
  const stream = new ca.Stream();
  const outcome = pool.allocAsync('4MiB', { stream }).catch((error) => error);
  expect(await stillPending(outcome)).toBe(true);
  await action(pool, stream);
  expect([(await outcome).code, held.byteLength]).toEqual([code, 6 * MiB]);
});

test('bad arguments reject, and take nothing', async () => {
  const { pool } = fullPool();
  for (const options of [{ signal: {} }, { signal: null }, { singal: 1 }, { zero: 1 }])
    await expect(pool.allocAsync(1, options)).rejects.toThrow(TypeError);
  for (const given of [[-1], [1, { device: 1 }], [2, { maxByteLength: 1 }]])
    await expect(pool.allocAsync(...given)).rejects.toThrow(RangeError);
  await expect(pool.allocAsync(1, { signal: AbortSignal.abort('early') })).rejects.toBe('early');
  expect(pool.stats().allocs).toBe(1);
});

test("the buffer joins its caller's scope, not that of whoever freed", async () => {
  const { pool, held } = fullPool();
  let buffer;
  const waiting = ca.scope(async () => {
    buffer = await pool.allocAsync('4MiB', { label: 'queued' });
    await sleep(1);
    return pool.liveBuffers().map(({ label }) => label);
  });
  ca.scope(() => held.free());
  expect([await waiting, buffer.freed]).toEqual([['queued'], true]);
});

test('onPressure can make room, and its error rejects the request', async () => {
  const { pool, held } = fullPool({ onPressure: () => held.free() });
  const first = await pool.allocAsync('8MiB');
  await expect(pool.allocAsync('8MiB')).rejects.toMatchObject({ code: 'ERR_BUFFER_FREED' });
  expect(first.freed).toBe(false);
});

test('a buffer that is dropped during the wait is collected', async () => {
  const full = fullPool();
  const request = full.pool.allocAsync('8MiB');
  expect(await stillPending(request)).toBe(true);
  full.held = undefined;
  expect([await mebibytesOf(request), full.pool.stats().collected]).toEqual([8, 1]);
});

test('a long queue is served in order, with few collections', () => {
  const { order, forcedCollections } = inProcess(async () => {
    const pool = new ca.Allocator({ limit: '8MiB' });
    const order = [];
    const use = async (_, index) => {
      const buffer = await pool.allocAsync(index % 3 === 0 ? '8MiB' : '2MiB');
      order.push(index);
      setTimeout(() => buffer.free(), 1);
    };
    await Promise.all(Array.from({ length: 200 }, use));
    return { order, ...pool.stats() };
  });
  expect(order).toEqual([...Array(200).keys()]);
  expect(forcedCollections).toBeLessThanOrEqual(20);
});

test('a waiting request keeps the process alive, and its dropped Allocator open', () => {
  const length = inProcess(async () => {
    fresh({ capacity: 64 * MiB, otherProcessBytes: 48 * MiB });
    const makeRoom = () => gc() && setTimeout(() => sim.configure({ otherProcessBytes: 0 }), 20).unref();
    setTimeout(makeRoom, 20).unref();
    return (await new ca.Allocator().allocAsync('32MiB')).byteLength;
  });
  expect(length).toBe(32 * MiB);
});

describe.each(MODES)('with %s, a request whose room is stranded', (_, virtualMemory) => {
  /** Half of 64 MiB is live, in every other half MiB, and 16 MiB more is left. */
  function strand(limitedBy) {
    const room = 80 * MiB;
    fresh(limitedBy === 'device' ? { capacity: room } : {}, {
      virtualMemory,
      limit: limitedBy === 'device' ? Infinity : room,
    });
    const buffers = Array.from({ length: 128 }, () => ca.alloc(MiB / 2));
    for (const buffer of buffers.filter((_, index) => index % 2)) buffer.free();
    return buffers.filter((_, index) => index % 2 === 0);
  }

  test.each(['device', 'limit'])(
    'by the %s is not tried again for each other allocation, and ends when it fits',
    async (limitedBy) => {
      const pins = strand(limitedBy);
      const request = ca.allocAsync(30 * MiB);
      expect(await stillPending(request)).toBe(true);
      ca.alloc(12 * MiB).free();
      const [operations, { retries }] = [sim.handleOperations(), ca.stats()];
      for (let round = 0; round < 20; round++) {
        ca.alloc(12 * MiB).free();
        await backgroundLook();
      }
      // One try can fall after the count began, on a slow machine. It costs about 32 operations, so one a round is 640.
      expect(sim.handleOperations() - operations).toBeLessThan(64);
      expect(ca.stats().retries - retries).toBeLessThanOrEqual(1);
      for (const pin of pins.slice(0, 16)) pin.free();
      expect((await request).byteLength).toBe(30 * MiB);
    },
  );

  test('ends when two neighbours leave a gap that fits, though nothing can go back', async () => {
    const pins = strand('limit');
    const filler = ca.alloc(16 * MiB);
    const request = ca.allocAsync(MiB);
    expect(await stillPending(request)).toBe(true);
    pins[1].free();
    expect([(await request).byteLength, filler.byteLength]).toEqual([MiB, 16 * MiB]);
  });
});

test('while collections find nothing, a waiting request forces one in five seconds, and then ever fewer', () => {
  const source = `
    const { collectWhileWaiting } = require('./dist/lifetime/collector.js');
    const { pool } = require('./dist/pools/shared-pools.js').defaultPool(0);
    const times = [];
    for (let now = 1000; now < 200_000; now += 50) {
      performance.now = () => now;
      collectWhileWaiting(pool);
      if (ca.stats().forcedCollections > times.length) times.push(now / 1000 - 1);
    }
    console.log(JSON.stringify(times));`;
  expect(JSON.parse(outputOf(runScript(source)))).toEqual([0, 5, 15, 35, 75, 135, 195]);
});

test.each(MODES)(
  'with %s, a request waits for the cache of a retaining pool, which never goes back',
  async (_, virtualMemory) => {
    fresh();
    const pool = new ca.Allocator({ retain: true, limit: 64 * MiB, virtualMemory });
    const first = pool.alloc(64 * MiB);
    const request = pool.allocAsync(64 * MiB, { signal: AbortSignal.timeout(10_000) });
    expect(await stillPending(request)).toBe(true);
    first.free();
    expect(await mebibytesOf(request)).toBe(64);
  },
);
