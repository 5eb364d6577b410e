import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, KiB, MiB, GiB, fresh, leftovers, thrownBy, runScript, until } = require('../support/lifetimes.js');

beforeEach(() => fresh({ capacity: GiB }));

test('liveBuffers() and freeAll() cover the default pools, or one private pool', () => {
  const pool = new ca.Allocator();
  const own = pool.alloc(2 * MiB);
  const small = ca.alloc(KiB, { device: 1 }).keep();
  const large = ca.alloc(8 * MiB, { label: 'weights' });
  const pinned = ca.allocPinned(16);
  expect(ca.liveBuffers()).toEqual([
    { ptr: large.ptr, byteLength: 8 * MiB, device: 0, label: 'weights' },
    { ptr: small.ptr, byteLength: KiB, device: 1 },
    { ptr: pinned.ptr, byteLength: 16, device: 0, pinned: true },
  ]);
  expect(ca.freeAll()).toBe(3);
  expect([small.freed, large.freed, own.freed, pinned.freed]).toEqual([true, true, false, true]);
  expect(pool.liveBuffers()).toEqual([{ ptr: own.ptr, byteLength: 2 * MiB, device: 0 }]);
  expect([pool.freeAll(), pool.freeAll(), ca.freeAll()]).toEqual([1, 0, 0]);
  pool.emptyCache();
  ca.emptyCache();
  expect([sim.usage(0).bytes, sim.usage(1).bytes, sim.usage().pinnedBytes]).toEqual([0, 0, 0]);
});

test('a buffer ended by freeAll() cannot reach the one that takes its place', () => {
  const old = ca.alloc(MiB, { label: 'old' });
  ca.freeAll();
  const next = ca.alloc(MiB);
  expect(thrownBy(() => old.free()).code).toBe('ERR_BUFFER_FREED');
  old[Symbol.dispose]();
  expect(ca.liveBuffers()).toEqual([{ ptr: next.ptr, byteLength: MiB, device: 0 }]);
});

test('close() gives everything back before it returns, and may be repeated', () => {
  const pool = new ca.Allocator();
  const buffer = pool.alloc(64 * MiB);
  pool.alloc(64 * MiB).free();
  pool.close();
  expect(leftovers()).toEqual({});
  pool.close();
  expect(thrownBy(() => buffer.ptr).code).toBe('ERR_BUFFER_FREED');
  expect(thrownBy(() => pool.alloc(1)).code).toBe('ERR_ALLOCATOR_CLOSED');
});

test("usage returns to zero, and the context's cost is shown as not ours", () => {
  fresh({ capacity: GiB, contextCost: 300 * MiB });
  ca.alloc(8).free();
  ca.emptyCache();
  expect(ca.stats()).toMatchObject({ allocatedBytes: 0, reservedBytes: 0 });
  expect(ca.summary()).toMatch(/not ours +300(\.0+)? MiB/);
  ca.shutdown();
  expect(leftovers()).toEqual({});
});

describe.each([true, false])('shutdown() (virtual memory: %s)', (virtualMemory) => {
  beforeEach(() => fresh({ capacity: GiB }, { virtualMemory }));

  test('recovers the whole device after running out', () => {
    const held = [];
    const error = thrownBy(() => {
      for (let i = 0; ; i++) held.push(ca.alloc([37 * MiB, 300 * KiB, 5 * MiB][i % 3]));
    });
    expect(error.code).toBe('ERR_OUT_OF_MEMORY');
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
    expect(thrownBy(() => held[0].fill(0)).code).toBe('ERR_BUFFER_FREED');
    expect(ca.alloc(GiB - 2 * MiB).freed).toBe(false);
    expect(ca.stats()).toMatchObject({ allocs: 1, ooms: 0 });
  });

  test('leaves nothing of any kind on any device, every time', async () => {
    for (let round = 0; round < 30; round++) {
      const stream = new ca.Stream();
      const pool = new ca.Allocator({ virtualMemory, idleTimeout: 1 });
      const buffer = ca.alloc(8 * MiB, { stream });
      pool.alloc(4 * MiB).recordStream(stream);
      ca.alloc(MiB, { device: 1 }).transfer();
      sim.hold(stream.handle);
      const copy = buffer.writeAsync(ca.allocPinned(KiB));
      sim.releaseAfter(stream.handle, round % 3);
      expect(ca.shutdown()).toBe(0);
      expect([leftovers(0), leftovers(1)]).toEqual([{}, {}]);
      expect(stream.closed).toBe(true);
      expect(thrownBy(() => pool.stats()).code).toBe('ERR_ALLOCATOR_CLOSED');
      await copy;
    }
  });
});

describe('idleTimeout', () => {
  test('gives the cache back by itself after each burst, and leaves live buffers', async () => {
    ca.configure({ idleTimeout: 10 });
    const live = ca.alloc(64 * MiB);
    live.write(Uint8Array.of(5));
    for (let burst = 0; burst < 3; burst++) {
      ca.alloc(512 * MiB).free();
      await until(() => sim.usage().bytes === 64 * MiB);
    }
    expect(live.read(new Uint8Array(1))[0]).toBe(5);
    live.free();
    await until(() => sim.usage().bytes === 0);
  });

  test('applies to a cache that was there before it was set', async () => {
    const pool = new ca.Allocator({ idleTimeout: 3_600_000 });
    pool.alloc(64 * MiB).free();
    expect(sim.usage().bytes).toBe(64 * MiB);
    pool.configure({ idleTimeout: 5 });
    await until(() => sim.usage().bytes === 0);
    pool.close();
  });
});

describe('the process exits by itself', () => {
  test('with an idle timer, live buffers and a scope that never ends', () => {
    const { status, stderr } = runScript(`
      ca.configure({ idleTimeout: 3_600_000 });
      globalThis.held = [ca.alloc(MiB), new ca.Allocator().alloc(MiB), ca.allocPinned(KiB).bytes, new ca.Stream()];
      ca.scope(() => new Promise(() => ca.alloc(MiB).ptr));`);
    expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  });

  test('when a beforeExit listener reads a pointer', () => {
    const { stdout } = runScript(`
      const buffer = ca.alloc(MiB);
      let calls = 0;
      process.on('beforeExit', () => ++calls < 5 && buffer.ptr);
      process.on('exit', () => console.log(String(calls)));`);
    expect(stdout).toBe('1\n');
  });
});

test.each([
  ['normally', 'sim.releaseAfter(stream.handle, 20)', 0],
  ['by process.exit()', 'process.exit(0)', 0],
  ['by an uncaught error', "throw new Error('on purpose')", 1],
])('exit is clean with live blocks, a pending copy and a busy worker: %s', (_, ending, code) => {
  const { status, signal, stderr } = runScript(`
    const { startWorker } = require(${JSON.stringify(require.resolve('../support/lifetimes.js'))});
    ca.configure({ idleTimeout: 1, recycleThreshold: 32 * MiB });
    const worker = startWorker(() => void setImmediate(() => {
      for (;;) ca.alloc(64 * MiB).free(), ca.stats();
    }));
    worker.result.then(() => setImmediate(() => {
      worker.unref();
      const stream = new ca.Stream();
      globalThis.held = [ca.alloc(8 * MiB, { stream }), new ca.Allocator().alloc(MiB), ca.allocPinned(MiB)];
      sim.hold(stream.handle);
      held[0].writeAsync(held[2]);
      held[0].readAsync();
      ca.alloc(64 * MiB, { stream }).free();
      ${ending};
    }));`);
  expect({ status, signal }, stderr).toEqual({ status: code, signal: null });
  expect(stderr).toMatch(code === 0 ? /^$/ : /on purpose/);
});
