import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test } from 'vitest';
import { ca, fresh, leftovers, MiB, sim, validate } from '../support/harness.js';
import { outputOf, runNodeSync } from '../support/programs.js';

const { getApi, table, STATUS, CUDA, HOST } = (await import('../support/c-api.js')).default;

const { OK, OUT_OF_MEMORY, INVALID_ARGUMENT, WRONG_BACKEND, CUDA_ERROR } = STATUS;

function tryAlloc(bytes, { backend = CUDA, device = 0, stream = 0n } = {}) {
  const pointer = BigUint64Array.of(123n);
  return { status: table.alloc(pointer, bytes, backend, device, stream), pointer: pointer[0] };
}

function alloc(bytes, options) {
  const { status, pointer } = tryAlloc(bytes, options);
  expect(status, table.lastError()).toBe(OK);
  return pointer;
}

function withContext(action) {
  sim.retainContext();
  try {
    action();
  } finally {
    sim.releaseContext();
  }
}

beforeEach(() => fresh());

test('the table is refused to a caller that needs another layout', () => {
  expect([1, 2, 3, 4].map((version) => getApi(version) !== null)).toEqual([false, false, true, false]);
});

test('the header is found without loading the binary', () => {
  const source = `const { include_dir } = require('cuda-allocator/addon');
    console.log(JSON.stringify([include_dir, Object.keys(require.cache).length]));`;
  const [folder, modules] = JSON.parse(outputOf(runNodeSync(['-e', source])));
  expect(existsSync(join(folder, 'cuda_allocator.h'))).toBe(true);
  expect(modules).toBe(1);
});

test('native callers and JavaScript share a pool, its cache and its stats', () => {
  const pointer = alloc(3 * MiB, { device: 1 });
  expect(ca.stats(1)).toMatchObject({ requestedBytes: 3 * MiB, liveBuffers: 1 });
  expect(table.free(pointer)).toBe(OK);
  const buffer = ca.alloc(3 * MiB - 1, { device: 1 });
  expect(buffer.ptr).toBe(pointer);

  const header = readFileSync('native/include/cuda_allocator.h', 'utf8');
  const names = [...header.matchAll(/^ {2}uint64_t (\w+);/gm)].map(([, name]) => name);
  const values = new BigUint64Array(names.length);
  expect(table.stats(1, values, values.byteLength)).toBe(OK);
  const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
  const fromC = Object.fromEntries(names.map((name, index) => [camelCase(name), Number(values[index])]));
  expect({ ...ca.stats(1), backend: CUDA }).toMatchObject(fromC);

  buffer.free();
  const { reservedBytes } = ca.stats(1);
  const released = new BigUint64Array(1);
  expect(table.emptyCache(released)).toBe(OK);
  expect([Number(released[0]), sim.usage(1).bytes]).toEqual([reservedBytes, 0]);
  expect(table.emptyCache(null)).toBe(OK);
});

test('stats writes no more than the caller has room for', () => {
  const values = new BigUint64Array(3).fill(9n);
  table.stats(0, values, 16);
  expect([...values]).toEqual([1n, 0n, 9n]);
});

test('no bytes is a null pointer, which may be freed and recorded', () => {
  expect(alloc(0)).toBe(0n);
  expect([table.free(0n), table.recordStream(0n, 0, 0n), ca.stats().liveBuffers]).toEqual([OK, OK, 0]);
});

test.each([
  ['a missing device', 1, { device: 2 }, INVALID_ARGUMENT, /device to be from 0 to 1/],
  ['a negative device', 1, { device: -1 }, INVALID_ARGUMENT, /received -1/],
  ['no backend', 1, { backend: 0 }, INVALID_ARGUMENT, /backend/],
  ['host memory from a GPU pool', 1, { backend: HOST }, WRONG_BACKEND, /has GPU memory/],
  ['the per-thread stream', 1, { stream: 2n }, INVALID_ARGUMENT, /per-thread/],
  ['a stream that points nowhere', 1, { stream: 4096n }, INVALID_ARGUMENT, /primary context/],
  ['the largest size', 2n ** 64n - 1n, {}, OUT_OF_MEMORY, /18446744073709551615 bytes/],
  ['nearly the largest size', 2n ** 64n - 300n, {}, OUT_OF_MEMORY, /Out of memory/],
])('alloc refuses %s', (_, bytes, options, status, message) => {
  table.free(alloc(4 * MiB));
  expect(tryAlloc(bytes, options)).toEqual({ status, pointer: 0n });
  expect(table.lastError()).toMatch(message);
  expect(ca.stats()).toMatchObject({ liveBuffers: 0, ooms: status === OUT_OF_MEMORY ? 1 : 0 });
  validate();
});

test('a pointer that is not live is refused, and so is a null pointer for a result', () => {
  const buffer = ca.alloc(100);
  const pointer = alloc(1000);
  for (const wrong of [buffer.ptr, pointer + 256n]) {
    expect([table.free(wrong), table.recordStream(wrong, 0, 0n)]).toEqual([INVALID_ARGUMENT, INVALID_ARGUMENT]);
  }
  expect([table.free(pointer), table.free(pointer)]).toEqual([OK, INVALID_ARGUMENT]);
  expect([table.alloc(null, 1, CUDA, 0, 0n), table.stats(0, null, 8)]).toEqual([INVALID_ARGUMENT, INVALID_ARGUMENT]);
  expect([buffer.freed, ca.stats().liveBuffers]).toEqual([false, 1]);
});

test("a driver's error is reported, and the next call works", () => {
  sim.failCall({ name: 'cuDevicePrimaryCtxRetain', code: 999 });
  expect(tryAlloc(MiB).status).toBe(CUDA_ERROR);
  expect(table.lastError()).toMatch(/cuDevicePrimaryCtxRetain/);
  table.free(alloc(MiB));
});

test('shutdown leaves native callers their memory, and the pool starts afresh after it', () => {
  const pointer = alloc(5 * MiB);
  expect(ca.shutdown()).toBe(5 * MiB);
  sim.queueFill(0n, pointer, 5 * MiB, 1);
  table.free(pointer);
  expect(ca.shutdown()).toBe(0);
  expect(leftovers()).toEqual({});
  expect(table.free(alloc(MiB))).toBe(OK);
});

test('a busy stream reuses its own memory at once, and no other stream gets it', () => {
  withContext(() => {
    const stream = sim.createStream();
    sim.hold(stream);
    const first = alloc(4 * MiB, { stream });
    sim.queueFill(stream, first, 4 * MiB, 1);
    const waits = sim.hostWaits();
    table.free(first);
    expect(alloc(4 * MiB, { stream })).toBe(first);
    table.free(first);
    const elsewhere = alloc(4 * MiB);
    expect([elsewhere === first, sim.hostWaits()]).toEqual([false, waits]);
    table.free(elsewhere);
    sim.release(stream);
    sim.destroyStream(stream);
    ca.shutdown();
  });
  expect(leftovers()).toEqual({});
});

test('a recorded stream keeps the memory from reuse until its work is done', () => {
  withContext(() => {
    const stream = sim.createStream();
    const pointer = alloc(4 * MiB);
    sim.hold(stream);
    sim.queueFill(stream, pointer, 4 * MiB, 1);
    expect(table.recordStream(pointer, 0, stream)).toBe(OK);
    table.free(pointer);
    const next = alloc(4 * MiB);
    expect([next === pointer, ca.stats().pendingBytes]).toEqual([false, 4 * MiB]);
    sim.release(stream);
    sim.destroyStream(stream);
    table.free(next);
    ca.emptyCache();
    expect(sim.usage().bytes).toBe(0);
  });
});

test.each([
  ['free', 13000],
  ['free', 11080],
  ['freeWithoutStream', 13000],
])(
  "after %s on driver %i, a new stream with a destroyed one's handle does not overtake its work",
  (free, driverVersion) => {
    sim.configure({ driverVersion });
    withContext(() => {
      const old = sim.createStream();
      sim.hold(old);
      const first = alloc(4 * MiB, { stream: old });
      sim.queueFill(old, first, 8, 1);
      table[free](first);
      sim.destroyStream(old);

      const stream = sim.createStream();
      const second = alloc(4 * MiB, { stream });
      expect(stream).toBe(old);
      sim.queueFill(stream, second, 8, 2);
      sim.release(old);
      sim.synchronize(stream);
      expect(sim.peek(second, 1)[0]).toBe(2);
      table.free(second);
      sim.destroyStream(stream);
      ca.shutdown();
    });
  },
);

test('memory may outlive its stream, and comes back when it is needed', () => {
  ca.configure({ limit: 64 * MiB });
  withContext(() => {
    const stream = sim.createStream();
    const first = alloc(60 * MiB, { stream });
    sim.hold(stream);
    sim.queueFill(stream, first, 8, 1);
    sim.destroyStream(stream);
    expect(table.freeWithoutStream(first)).toBe(OK); // the driver aborts at a call on a dead stream
    sim.releaseAfter(stream, 20);
    const second = alloc(60 * MiB);
    sim.queueFill(0n, second, 8, 2);
    sim.synchronize(0n);
    expect([sim.calls().cuCtxSynchronize, sim.peek(second, 1)[0], ca.stats().ooms]).toEqual([1, 2, 0]);
    table.free(second);
    ca.shutdown();
  });
});

test("pointers are aligned to 512 bytes, among JavaScript's buffers too, and overlap nothing", () => {
  const sizes = [1, 256, 257, 700, 3 * MiB + 1, 3 * MiB + 256];
  const ranges = sizes.flatMap((size) => [
    { start: alloc(size), size, native: true },
    { start: ca.alloc(size).ptr, size },
  ]);
  const pointers = ranges.filter(({ native }) => native).map(({ start }) => start);
  expect(pointers.map((pointer) => pointer % 512n)).toEqual(sizes.map(() => 0n));
  expect(ca.stats().requestedBytes).toBe(2 * sizes.reduce((sum, size) => sum + size));
  ranges.sort((a, b) => Number(a.start - b.start));
  expect(ranges.slice(1).filter(({ start }, i) => start < ranges[i].start + BigInt(ranges[i].size))).toEqual([]);
  expect(pointers.map((pointer) => table.free(pointer))).toEqual(sizes.map(() => OK));
  validate();
});

test("a call leaves the caller's context as it was", () => {
  withContext(() => {
    const stream = sim.createStream();
    sim.pushContext();
    table.free(alloc(3 * MiB, { stream }));
    expect(sim.contextStack()).toEqual([0]);
    sim.popContext();
    sim.destroyStream(stream);
  });
});
