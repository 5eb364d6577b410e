import { readdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, runScript, sim } from '../support/harness.js';
import { backgroundLook, collect, distinct, filled, MODES, stillPending, until } from '../support/streams.js';

beforeEach(() => fresh());

function heldBuffer(size) {
  const stream = new ca.Stream();
  const buffer = ca.alloc(size, { stream });
  sim.hold(stream.handle);
  return { stream, buffer, release: () => sim.release(stream.handle) };
}

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(() => ca.configure({ backend }));

  test('typed arrays go in and out at an offset', async () => {
    const buffer = ca.alloc(16, { stream: new ca.Stream() });
    buffer.fill(0);
    await buffer.writeAsync(Uint16Array.of(9, 1, 2, 9).subarray(1, 3), 4);
    const target = new Uint16Array(4);
    expect(await buffer.readAsync(target, 2)).toBe(target);
    expect([...target]).toEqual([0, 1, 2, 0]);
    expect([...(await buffer.readAsync(undefined, 6))]).toEqual([2, ...filled(9, 0)]);
  });

  test('pinned buffers and their views are copied in place', async () => {
    const buffer = ca.alloc(4);
    const [source, target] = [ca.allocPinned(4), ca.allocPinned(4)];
    source.bytes.set([1, 2, 3, 4]);
    await buffer.writeAsync(source);
    await buffer.writeAsync(source.bytes.subarray(2));
    expect(await buffer.readAsync(target)).toBe(target);
    await buffer.readAsync(target.bytes.subarray(3));
    expect([...target.bytes]).toEqual([3, 4, 3, 3]);
    expect(ca.pinnedStats().allocs).toBe(2);
  });

  test('empty copies resolve', async () => {
    const empty = ca.alloc(0);
    await empty.writeAsync(new Uint8Array(0));
    await empty.writeAsync(ca.allocPinned(0));
    expect(await empty.readAsync()).toHaveLength(0);
  });

  test('bad arguments reject, and hold no memory', async () => {
    const buffer = ca.alloc(8);
    const pinned = ca.allocPinned(9);
    for (const method of ['writeAsync', 'readAsync']) {
      for (const bad of [[1], 'text', null, buffer]) await expect(buffer[method](bad)).rejects.toThrow(TypeError);
      for (const range of [[pinned], [filled(9, 0)], [filled(4, 0), 5], [filled(4, 0), -1]]) {
        await expect(buffer[method](...range)).rejects.toThrow(RangeError);
      }
    }
    pinned.free();
    await expect(buffer.writeAsync(pinned)).rejects.toMatchObject({ code: 'ERR_BUFFER_FREED' });
    buffer.free();
    await expect(buffer.readAsync()).rejects.toMatchObject({ code: 'ERR_BUFFER_FREED' });
    expect(ca.pinnedStats().liveBuffers).toBe(0);
  });
});

test("waiting copies block neither the event loop nor libuv's pool", async () => {
  const { buffer, release } = heldBuffer(KiB);
  const writes = [];
  const reads = Array.from({ length: 32 }, (_, index) => {
    writes.push(buffer.writeAsync(filled(KiB, index)));
    return buffer.readAsync();
  });
  await readFile(new URL(import.meta.url));
  expect(await stillPending(Promise.race([...writes, ...reads]))).toBe(true);
  release();
  expect((await Promise.all(reads)).flatMap(distinct)).toEqual([...reads.keys()]);
  await Promise.all(writes);
  expect(sim.hostWaits()).toBe(0);
});

test('an ordinary source may be changed as soon as the call returns', async () => {
  const { buffer, release } = heldBuffer(KiB);
  const source = filled(KiB, 1);
  const writing = buffer.writeAsync(source);
  source.fill(2);
  release();
  await writing;
  expect(distinct(buffer.read())).toEqual([1]);
});

test('both ends may be freed while the copies wait', async () => {
  const { buffer, release } = heldBuffer(64 * KiB);
  const [source, target] = [ca.allocPinned(64 * KiB), ca.allocPinned(64 * KiB)];
  source.bytes.fill(1);
  const copies = [buffer.writeAsync(source), buffer.readAsync(target), buffer.readAsync()];
  for (const end of [buffer, source, target]) end.free();
  const others = Array.from({ length: 4 }, () => ca.allocPinned(64 * KiB).bytes.fill(2));
  const emptying = ca.emptyCacheAsync();
  expect(await stillPending(emptying)).toBe(true);
  release();
  expect(distinct((await Promise.all(copies))[2])).toEqual([1]);
  expect(others.flatMap(distinct)).toEqual([2, 2, 2, 2]);
  await emptying;
});

test('a pinned source is kept for its own copy, not for an earlier one on the stream', async () => {
  const stream = new ca.Stream();
  const buffer = ca.alloc(64 * KiB, { stream });
  await buffer.writeAsync(filled(KiB, 0));
  await stream.synchronize();
  const source = ca.allocPinned(64 * KiB);
  source.bytes.fill(1);
  sim.hold(stream.handle);
  const writing = buffer.writeAsync(source);
  source.free();
  await backgroundLook();
  ca.allocPinned(64 * KiB).bytes.fill(2);
  sim.release(stream.handle);
  await writing;
  expect(distinct(buffer.read())).toEqual([1]);
});

test('the device buffer and its stream may be dropped while a copy waits', async () => {
  ca.configure({ maxCached: 0 });
  const { handle, reading } = (() => {
    const { stream, buffer } = heldBuffer(64 * KiB);
    buffer.fill(1);
    return { handle: stream.handle, reading: buffer.readAsync() };
  })();
  await collect();
  ca.alloc(64 * KiB).fill(2);
  sim.release(handle);
  expect(distinct(await reading)).toEqual([1]);
});

test('a target that is detached meanwhile rejects', async () => {
  const { buffer, release } = heldBuffer(KiB);
  const target = new Uint8Array(KiB);
  const reading = buffer.readAsync(target);
  structuredClone(target.buffer, { transfer: [target.buffer] });
  release();
  await expect(reading).rejects.toThrow(TypeError);
  expect(ca.pinnedStats().liveBuffers).toBe(0);
});

test('a copy too large to stage rejects, while a blocking one still works', async () => {
  ca.configure({ pinnedLimit: 2 * MiB });
  const buffer = ca.alloc(4 * MiB, { stream: new ca.Stream() });
  const source = filled(4 * MiB, 1);
  await expect(buffer.writeAsync(source)).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
  buffer.write(source);
  expect(Buffer.compare(buffer.read(), source)).toBe(0);
});

test.each(['cuMemcpyHtoDAsync_v2', 'cuEventRecord', 'cuEventQuery'])(
  'a failure of %s rejects one copy and loses no memory',
  async (name) => {
    const { buffer, release } = heldBuffer(KiB);
    const source = ca.allocPinned(KiB);
    sim.failCall({ name, code: 999 });
    await expect(buffer.writeAsync(source)).rejects.toMatchObject({ code: 'ERR_CUDA', cudaCode: 999 });
    source.free();
    release();
    await buffer.writeAsync(filled(KiB, 2));
    expect(distinct(await buffer.readAsync())).toEqual([2]);
    await until(() => ca.pinnedStats().pendingBytes === 0);
  },
);

test('after a fatal error every waiting promise rejects', () => {
  const { stdout, stderr, status } = runScript(`
    const waiting = [new ca.Stream(), new ca.Stream(), ca.Stream.from(0)].flatMap((stream) => {
      const buffer = ca.alloc(KiB, { stream });
      sim.hold(stream.handle);
      return [buffer.writeAsync(new Uint8Array(KiB)), buffer.readAsync(ca.allocPinned(KiB)), stream.synchronize()];
    });
    waiting.push((async () => { for await (const _ of ca.prefetch(Array(9).fill(new Uint8Array(8)))); })());
    setImmediate(() => sim.poison(700));
    Promise.allSettled(waiting).then((all) => console.log(JSON.stringify(all.map((one) => one.reason?.cudaCode))));
  `);
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(JSON.parse(stdout)).toEqual(Array(10).fill(700));
});

test('a waiting copy keeps the process alive, and a finished one does not', () => {
  const { stdout, status } = runScript(`
    const buffer = ca.alloc(1);
    sim.hold(0);
    buffer.fill(5);
    buffer.readAsync().then((bytes) => console.log(String(bytes)));
    sim.releaseAfter(0, 50);
  `);
  expect({ stdout, status }).toEqual({ stdout: '5\n', status: 0 });
});

test('many calls of emptyCacheAsync behind slow work do not take a thread each', async () => {
  const threads = () => readdirSync('/proc/self/task').length;
  const buffer = ca.alloc(4 * MiB);
  await ca.emptyCacheAsync();
  sim.hold(0n);
  buffer.fill(1);
  buffer.free();
  const before = threads();
  const calls = Array.from({ length: 100 }, () => ca.emptyCacheAsync());
  expect(threads() - before).toBeLessThan(10);
  sim.release(0n);
  await Promise.all(calls);
  expect(sim.usage().bytes).toBe(0);
});

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ capacity: GiB }, { virtualMemory }));

  test('the pinned source of a copy outlives its collection', async () => {
    const stream = new ca.Stream();
    const target = ca.alloc(4 * MiB, { stream });
    sim.hold(stream.handle);
    const copying = (() => {
      const source = ca.allocPinned(4 * MiB);
      source.bytes.fill(1);
      return target.writeAsync(source);
    })();
    await collect();
    const other = ca.allocPinned(4 * MiB);
    other.bytes.fill(2);

    sim.release(stream.handle);
    await copying;
    expect(distinct(sim.peek(target.ptr, 4 * MiB))).toEqual([1]);
    await collect();
    ca.emptyCache();
    expect(ca.pinnedStats()).toMatchObject({ collected: 1, reservedBytes: other.byteLength });
  });
});
