import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, GiB, fresh, leftovers, thrownBy, validate } = require('../support/harness.js');
const { checkMarks, strand } = require('../support/survivors.js');

describe.each(['cuda', 'host'])('on %s', (backend) => {
  test('compact() leaves survivors only the pages that they touch, with their addresses and bytes', () => {
    fresh({ capacity: 80 * GiB }, { backend });
    const survivors = strand(ca);
    const addresses = survivors.map(({ address }) => address);
    ca.emptyCache();
    const before = ca.stats().reservedBytes;
    const released = ca.compact();
    const { reservedBytes, allocatedBytes } = ca.stats();
    expect(released).toBeGreaterThan(0);
    expect(released).toBe(before - reservedBytes);
    expect(reservedBytes).toBeLessThan(allocatedBytes + survivors.length * 4 * MiB);
    expect(sim.usage().bytes).toBe(backend === 'cuda' ? reservedBytes : 0);
    expect(survivors.map(({ address }) => address)).toEqual(addresses);
    checkMarks(survivors);
    validate();
    expect(ca.compact()).toBe(0);
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });

  test.each(['the default pool', 'an Allocator'])('onPressure can compact %s, within its limit', (which) => {
    fresh({ capacity: 80 * GiB }, { backend });
    const pool = which === 'an Allocator' ? new ca.Allocator({ backend }) : ca;
    const survivors = strand(pool);
    pool.emptyCache();
    const limit = pool.stats().reservedBytes;
    pool.configure({ limit, onPressure: () => pool.compact() });
    pool.resetPeakStats();
    expect(pool.alloc(limit - pool.stats().allocatedBytes - survivors.length * 4 * MiB).freed).toBe(false);
    expect(pool.stats().peakReservedBytes).toBe(limit);
    checkMarks(survivors);
  });
});

function strandAndFillDevice() {
  fresh({ capacity: 80 * GiB });
  const survivors = strand(ca);
  ca.emptyCache();
  sim.configure({ otherProcessBytes: 80 * GiB - sim.usage().bytes });
  return survivors;
}

test('the bytes stay on the device if there is room, and go through the host if not', () => {
  for (const full of [false, true]) {
    const survivors = strandAndFillDevice();
    if (!full) sim.configure({ otherProcessBytes: 0 });
    const { cuMemcpyDtoH_v2: before = 0 } = sim.calls();
    expect(ca.compact()).toBeGreaterThan(0);
    expect((sim.calls().cuMemcpyDtoH_v2 ?? 0) > before).toBe(full);
    checkMarks(survivors);
  }
});

test('if others take the room half way, calls throw until there is room, and no byte is lost', () => {
  const survivors = strandAndFillDevice();
  sim.failCall({ name: 'cuMemCreate', code: 2, times: Infinity });
  for (const call of [() => ca.compact(), () => survivors[0].read(), () => survivors[0].ptr, () => ca.alloc(1)]) {
    expect(thrownBy(call)).toMatchObject({ code: 'ERR_INVALID_STATE', message: expect.stringMatching(/are safe/) });
    expect(ca.stats().reservedBytes).toBe(sim.usage().bytes);
    validate();
  }
  sim.reset();
  expect([survivors[0].ptr > 0n, sim.calls().cuMemMap > 0]).toEqual([true, true]); // the read puts them back
  checkMarks(survivors);
  validate();
});

test('it waits for work on a stream that it was never told of', () => {
  fresh({ capacity: 80 * GiB });
  const [survivor] = strand(ca);
  const stream = new ca.Stream();
  sim.retainContext();
  sim.hold(stream.handle);
  sim.queueFill(stream.handle, survivor.ptr, 16, 99);
  sim.releaseAfter(stream.handle, 20);
  expect(ca.compact()).toBeGreaterThan(0);
  sim.releaseContext();
  expect(survivor.read(new Uint8Array(1))[0]).toBe(99);
});

test("it leaves alone transferred buffers, and another thread's", async () => {
  fresh({ capacity: 80 * GiB });
  const tokens = strand(ca).map((buffer) => buffer.transfer());
  ca.emptyCache();
  expect(ca.compact()).toBe(0);
  const worker = new Worker(
    `const { parentPort, workerData } = require('node:worker_threads');
    const ca = require(${JSON.stringify(require.resolve('../../dist/index.js'))});
    globalThis.held = workerData.map(ca.claim);
    parentPort.once('message', () => parentPort.postMessage(ca.compact())).postMessage('claimed');`,
    { eval: true, workerData: tokens },
  );
  await once(worker, 'message');
  expect(ca.compact()).toBe(0);
  worker.postMessage('compact');
  const exited = once(worker, 'exit');
  expect((await once(worker, 'message'))[0]).toBeGreaterThan(0);
  await exited;
});

test.each(['our own', 'a borrowed', 'a blocking'])('it does nothing while %s stream captures a graph', (kind) => {
  fresh({ capacity: 80 * GiB });
  const survivors = strand(ca);
  ca.emptyCache();
  sim.retainContext();
  const own = new ca.Stream();
  const handle = kind === 'our own' ? own.handle : sim.createStream({ blocking: kind === 'a blocking' });
  const stream = kind === 'a borrowed' ? ca.Stream.from(handle) : own;
  const temporary = new ca.Allocator({ retain: true });
  sim.beginCapture(handle);
  const output = temporary.alloc(16, { stream });
  expect(ca.compact()).toBe(0);
  expect(sim.endCapture(handle)).toBe(0);
  output.free();
  temporary.close();
  expect(ca.compact()).toBeGreaterThan(0);
  checkMarks(survivors);
  stream.close();
  if (kind !== 'our own') sim.destroyStream(handle);
  sim.releaseContext();
});

test('its driver calls grow in step with the streams and their handles', () => {
  const [few, many] = [100, 400].map((count) => {
    fresh({ capacity: 80 * 1024 * MiB });
    const streams = Array.from({ length: count }, () => new ca.Stream());
    const buffers = streams.flatMap((stream) => [2, 14].map((size) => ca.alloc(size * MiB, { stream })));
    for (const buffer of buffers.filter(({ byteLength }) => byteLength > 2 * MiB)) buffer.free();
    expect(streams.every((stream) => stream.handle > 0n)).toBe(true); // so that each must be asked about captures
    const before = sim.totalCalls();
    expect(ca.compact()).toBeGreaterThan(count * 10 * MiB);
    return sim.totalCalls() - before;
  });
  expect(many).toBeLessThan(5 * few);
});
