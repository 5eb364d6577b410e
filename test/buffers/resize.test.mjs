// What a pool does under a resizable buffer. The conformance cases have the plain behaviour.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, expect, onTestFinished, test } from 'vitest';
import { ca, fresh, GiB, KiB, leftovers, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { runCli } from '../support/programs.js';
import { seededRandom } from '../support/random.js';
import { distinct, endOtherLibrary, foreignStream } from '../support/streams.js';
import { until } from '../support/waiting.js';

beforeEach(() => fresh({ capacity: GiB }));
afterEach(endOtherLibrary);

const front = (buffer) => distinct(buffer.read(new Uint8Array(KiB)));

function marked(size, options) {
  const buffer = ca.alloc(size, { maxByteLength: '4GiB', ...options });
  buffer.write(new Uint8Array(KiB).fill(7));
  return buffer;
}

test('it grows to the whole device through a cache of other sizes, and takes only what it needs on the way', () => {
  const cache = marked(MiB);
  const { ptr } = cache;
  for (let size = 2; size <= 1024; size += 2) {
    if (size === 200) for (const other of [KiB, 20 * MiB, 500 * MiB]) ca.alloc(other).free();
    cache.resize(size * MiB);
    if (size < 200) expect(sim.usage().bytes).toBe(size * MiB);
  }
  expect([cache.ptr, front(cache)]).toEqual([ptr, [7]]);
  expect(thrownBy(() => cache.resize(GiB + 1))).toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
  expect(ca.stats()).toMatchObject({ allocs: 4, liveBuffers: 1, requestedBytes: GiB, peakAllocatedBytes: GiB });
  validate();
  ca.shutdown();
  expect(leftovers()).toEqual({});
});

test('shrinking and growing again wait for no stream, and call no driver', () => {
  const stream = new ca.Stream();
  const cache = marked(200 * MiB, { stream });
  sim.hold(stream.handle);
  const [waits, operations] = [sim.hostWaits(), sim.handleOperations()];
  for (const size of [MiB, 150 * MiB, 0, 200 * MiB]) cache.resize(size);
  expect([sim.hostWaits(), sim.handleOperations()]).toEqual([waits, operations]);
  validate();
});

test('the end that it gives up is not reused while a second stream still writes there', () => {
  const side = new ca.Stream();
  const cache = marked(900 * MiB);
  sim.hold(side.handle);
  sim.queueFill(side.handle, cache.ptr + BigInt(899 * MiB), KiB, 1);
  cache.recordStream(side);
  cache.resize(MiB);
  expect(ca.stats().pendingBytes).toBe(899 * MiB);
  sim.releaseAfter(side.handle, 30);
  expect(ca.emptyCache()).toBeGreaterThan(800 * MiB); // the simulated driver aborts if that comes too soon
  expect(front(cache)).toEqual([7]);
});

test.each([
  ['moved to another buffer', () => ca.alloc(800 * MiB, { stream: new ca.Stream() }).free()],
  ['sent back by maxCached', () => ca.configure({ maxCached: 0 })],
  ['taken by another stream', () => ca.alloc(120 * MiB + KiB, { stream: new ca.Stream() })],
])('it grows again after its end was %s under running work', (_, disturb) => {
  const { stream, handle } = foreignStream();
  const cache = marked(900 * MiB, { stream });
  sim.hold(handle);
  sim.queueFill(handle, cache.ptr + BigInt(799 * MiB), KiB, 1);
  cache.resize(MiB);
  sim.releaseAfter(handle, 50);
  disturb();
  cache.resize(800 * MiB);
  cache.write(new Uint8Array(KiB).fill(2), 799 * MiB);
  expect([front(cache), distinct(cache.read(new Uint8Array(KiB), 799 * MiB))]).toEqual([[7], [2]]);
  validate();
});

test('a loop of resizable buffers reuses their addresses and memory', () => {
  const round = () => {
    const cache = marked(MiB);
    cache.resize(100 * MiB);
    cache.free();
  };
  round();
  const operations = sim.handleOperations();
  for (let count = 0; count < 20; count++) round();
  expect([sim.handleOperations(), sim.usage().ranges]).toEqual([operations, 1]);
});

test('among many live ones, and with a maximum that keeps rising, addresses and memory stay bounded', async () => {
  const live = Array.from({ length: 40 }, () => marked(8 * MiB, { maxByteLength: '80GiB' }));
  for (const buffer of live) buffer.resize(MiB);
  for (let round = 0; round < 2000; round++) ca.alloc(MiB, { maxByteLength: 40 * GiB + round * 2 * MiB }).free();
  // Each range that was too short keeps 2 MiB, until the pool is a thirty-second over its demand.
  await until(() => sim.usage().ranges <= live.length + 6);
  expect(sim.usage().bytes).toBeLessThanOrEqual((live.length * 8 + 12) * MiB);
});

test('it survives compact(), sleep() and wake(), and cannot resize while asleep', async () => {
  const pool = new ca.Allocator();
  const cache = pool.alloc(200 * MiB, { maxByteLength: GiB });
  cache.resize(3 * MiB);
  cache.fill(7);
  pool.compact();
  expect(pool.stats().reservedBytes).toBe(4 * MiB);
  await pool.sleep();
  expect(thrownBy(() => cache.resize(MiB))).toMatchObject({ code: 'ERR_INVALID_STATE' });
  await pool.wake();
  cache.resize(300 * MiB);
  expect(front(cache)).toEqual([7]);
  validate(pool);
});

test('a maximum that has no addresses is an error, and leaves virtual memory on', () => {
  expect(thrownBy(() => ca.alloc(KiB, { maxByteLength: '100TiB' })).message).toMatch(/cuMemAddressReserve/);
  expect(ca.stats()).toMatchObject({ virtualMemory: true, liveBuffers: 0 });
});

test('where addresses are short, a maximum that fits is taken at once', () => {
  fresh({ capacity: GiB, addressSpace: 200 * MiB });
  ca.alloc(8 * MiB).free();
  const cache = marked(KiB, { maxByteLength: 100 * MiB });
  expect(ca.stats()).toMatchObject({ allocatedBytes: 100 * MiB, requestedBytes: KiB });
  cache.resize(100 * MiB);
  expect(front(cache)).toEqual([7]);
});

test('a recording keeps each resize, a replay repeats it in place, and a snapshot has the current size', () => {
  const folder = mkdtempSync(join(tmpdir(), 'resize-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const file = join(folder, 'trace.csv');
  const before = ca.alloc(0, { maxByteLength: 8 * MiB });
  const recording = ca.record(file);
  const cache = marked(MiB);
  for (const size of [400, 900, 10]) cache.resize(size * MiB);
  before.resize(KiB);
  const live = ca.snapshot().segments.flatMap(({ blocks }) => blocks.filter(({ requested_size }) => requested_size));
  expect(live.map(({ requested_size }) => requested_size).sort((a, b) => a - b)).toEqual([KiB, 10 * MiB]);
  recording.stop();

  const ops = readFileSync(file, 'utf8').trim().split('\n').slice(1);
  expect(ops.map((row) => row[0]).join('')).toBe('haehaehrhrrr');
  const replay = (...flags) => runCli(['replay', file, '--backend', 'host', '--capacity', '1GiB', '--json', ...flags]);
  expect(replay().status).toBe(0);
  // On segments the 4 GiB maximum is taken at once, as it would be by the program.
  expect(replay('--virtual-memory', 'false').status).toBe(1);
});

test('small ones beside large weights take what their lengths need, as many as plain buffers', () => {
  fresh({ capacity: 80 * GiB });
  void ca.alloc(40 * GiB).ptr; // weights, which the collector now leaves alone
  const caches = Array.from({ length: 20_480 }, () => ca.alloc(2 * MiB, { maxByteLength: '256MiB' }));
  expect([caches.length, ca.stats().ooms, sim.usage().bytes]).toEqual([20_480, 0, 80 * GiB]);
});

test('under churn each still takes about its length', () => {
  fresh({ capacity: 80 * GiB });
  void ca.alloc(40 * GiB).ptr; // weights, which the collector now leaves alone
  const below = seededRandom(1);
  const caches = [];
  for (let step = 0; step < 5000; step++) {
    const index = below(200);
    if (caches[index] && below(4) > 0) {
      caches[index].resize(Math.min(GiB, caches[index].byteLength + below(below(10) === 0 ? 200 * MiB : 4 * MiB)));
      continue;
    }
    caches[index]?.free();
    caches[index] = ca.alloc(2 * MiB, { maxByteLength: GiB });
  }
  const { peakReservedBytes, peakAllocatedBytes, reservedBytes, releasableBytes, allocatedBytes } = ca.stats();
  expect(peakReservedBytes / peakAllocatedBytes).toBeLessThan(1.06);
  expect((reservedBytes - releasableBytes - 40 * GiB) / (allocatedBytes - 40 * GiB)).toBeLessThan(1.125);
});

test('a maximum of up to 1 MiB shares a page with others', () => {
  const buffers = Array.from({ length: 32 }, () => marked(KiB, { maxByteLength: 64 * KiB }));
  for (const buffer of buffers) buffer.resize(64 * KiB);
  expect([sim.usage().bytes, front(buffers[31])]).toEqual([2 * MiB, [7]]);
});
