// Buffers that are stitched from scattered handles, and the aliases that outlive them.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { ca, fresh, GiB, KiB, leftovers, MiB, sim, validate } from '../support/harness.js';
import { seededRandom } from '../support/random.js';
import { RandomProgram } from '../support/random-program.js';
import { backgroundLook } from '../support/streams.js';
import { until } from '../support/waiting.js';

const require = createRequire(import.meta.url);
const { layoutOf } = require('../../dist/cli/report/layout.js');
const { readTrace } = require('../../dist/cli/trace/read.js');

const blocksOf = (pool) => pool.snapshot().segments.flatMap(({ blocks }) => blocks);
const piecesOf = (buffer, pool = ca) => blocksOf(pool).filter((block) => block.stitched_at === buffer.address);

/** Frees every other one of `2 * count` buffers, and returns the rest. */
function leaveGaps(pool = ca, { count = 2, size = 16 * MiB, stream } = {}) {
  const buffers = Array.from({ length: 2 * count }, () => pool.alloc(size, { stream }));
  for (const buffer of buffers.filter((_, index) => index % 2 === 0)) buffer.free();
  return buffers.filter((buffer) => !buffer.freed);
}

/** Frees a stitched buffer while a kernel that writes it is held back on its stream. */
function freeStitchedUnderKernel() {
  fresh();
  const stream = new ca.Stream();
  const kept = leaveGaps(ca, { stream });
  const stitched = ca.alloc(32 * MiB, { stream });
  sim.hold(stream.handle);
  sim.queueWriter(stream.handle, stitched.ptr, stitched.byteLength);
  stitched.free();
  return { stream, kept };
}

/** Marks both sides of every page's edge, and returns a function that checks them. */
function marked(buffer, seed) {
  void buffer.address; // so that the bytes between the marks are not zeroed
  const offsets = [0, buffer.byteLength - 1];
  for (let offset = MiB; offset < buffer.byteLength - 1; offset += MiB) offsets.push(offset - 1, offset);
  const marks = offsets.map((_, index) => (seed + index) % 251);
  for (const [index, offset] of offsets.entries()) buffer.write(Uint8Array.of(marks[index]), offset);
  return () => expect(offsets.map((offset) => buffer.read(new Uint8Array(1), offset)[0])).toEqual(marks);
}

function temporaryFile(name) {
  const folder = mkdtempSync(join(tmpdir(), 'aliases-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return join(folder, name);
}

test('scattered memory serves one buffer with no new handle, no unmap and no wait for a busy stream', () => {
  fresh({ capacity: 80 * GiB });
  const stream = new ca.Stream();
  sim.hold(stream.handle);
  leaveGaps(ca, { stream });
  const [before, waits] = [sim.calls(), sim.hostWaits()];
  expect(piecesOf(ca.alloc(32 * MiB, { stream }))).toHaveLength(2);
  expect(sim.calls()).toMatchObject({ cuMemCreate: before.cuMemCreate, cuMemMap: before.cuMemMap + 2 });
  expect([sim.calls().cuMemUnmap, sim.hostWaits(), sim.usage().bytes]).toEqual([undefined, waits, 64 * MiB]);
});

test('a shape that comes again, or a smaller one, calls no driver', () => {
  fresh();
  leaveGaps();
  ca.alloc(32 * MiB).free();
  const [calls, { cacheMisses }] = [sim.totalCalls(), ca.stats()];
  for (const size of [32, 17, 25, 32]) ca.alloc(size * MiB).free();
  expect([sim.totalCalls(), ca.stats().cacheMisses]).toEqual([calls, cacheMisses]);
});

test('a longer buffer adds to the alias that is there', () => {
  fresh();
  leaveGaps(ca, { count: 3 });
  const first = ca.alloc(32 * MiB);
  const { address } = first;
  first.free();
  const maps = sim.calls().cuMemMap;
  expect([ca.alloc(48 * MiB).address, sim.calls().cuMemMap]).toEqual([address, maps + 1]);
});

test('a handle goes back from all its addresses, once the work through any of them is done', async () => {
  const { stream, kept } = freeStitchedUnderKernel();
  const emptied = ca.emptyCacheAsync();
  expect(sim.usage()).toMatchObject({ bytes: 64 * MiB, mappings: 6 });
  sim.releaseAfter(stream.handle, 30);
  expect(await emptied).toBe(32 * MiB);
  await until(() => sim.usage().ranges === 1);
  expect(sim.usage()).toMatchObject({ bytes: 32 * MiB, mappings: kept.length });
});

/** Keeps eight buffers of random sizes, and calls `use` with each new one. */
function churn(pool, steps, use, options) {
  const below = seededRandom(3);
  const live = [];
  for (let step = 0; step < steps; step++) {
    const index = below(8);
    live[index]?.free();
    live[index] = pool.alloc(33 * MiB + below(4000) * MiB, options);
    use(live[index]);
  }
  return live;
}

test('shapes that never repeat keep the mappings bounded', () => {
  fresh({ capacity: 80 * GiB });
  const stream = new ca.Stream();
  let [steps, mostRatio] = [0, 0];
  churn(
    ca,
    10_000,
    (buffer) => {
      if (steps++ % 50 === 0) {
        sim.release(stream.handle);
        sim.hold(stream.handle);
        validate();
      }
      sim.queueWriter(stream.handle, buffer.ptr, buffer.byteLength);
      const { mappings, handles } = sim.usage();
      mostRatio = Math.max(mostRatio, mappings / handles);
    },
    { stream },
  );
  expect(sim.calls().cuMemUnmap).toBeGreaterThan(100);
  expect(mostRatio).toBeLessThan(16);
  expect(ca.stats().peakReservedBytes / ca.stats().peakAllocatedBytes).toBeLessThan(1.05);
});

test('no alias goes from under running work, even if its handles stay', async () => {
  const { stream, kept } = freeStitchedUnderKernel();
  kept.push(ca.alloc(16 * MiB, { stream }), ca.alloc(16 * MiB, { stream }));
  const emptied = ca.emptyCacheAsync();
  await backgroundLook();
  expect(sim.usage().mappings).toBe(6);
  sim.release(stream.handle);
  await emptied;
  await until(() => sim.usage().mappings === kept.length);
});

test('a retaining pool stitches, and keeps every address that a graph has', () => {
  fresh({ capacity: 80 * GiB });
  const [pool, stream] = [new ca.Allocator({ retain: true }), new ca.Stream()];
  let [steps, stitched] = [0, 0];
  const graph = sim.captureGraph(stream.handle, () => {
    const use = (buffer) => {
      if (steps++ % 7 !== 0) return;
      stitched += Number(piecesOf(buffer, pool).length > 0);
      buffer.fill(1, buffer.byteLength - 1);
    };
    churn(pool, 10_000, use, { stream });
  });
  pool.emptyCache();
  sim.launchGraph(graph, stream.handle);
  validate();
  expect([stitched > 20, pool.stats().driverFrees]).toEqual([true, 0]);
});

test('without addresses for an alias, the request is served at home', () => {
  fresh({ capacity: 64 * MiB });
  leaveGaps();
  sim.failCall({ name: 'cuMemAddressReserve', code: 2, times: -1 });
  const buffer = ca.alloc(32 * MiB);
  expect([piecesOf(buffer), ca.stats().virtualMemory]).toEqual([[], true]);
});

test("as a last resort a request takes the free ends of other classes' handles", () => {
  fresh({ capacity: 80 * GiB });
  ca.alloc(128 * MiB).free();
  const [first, between, last] = [ca.alloc(40 * MiB), ca.alloc(48 * MiB), ca.alloc(40 * MiB)];
  between.free();
  sim.configure({ otherProcessBytes: 80 * GiB - 128 * MiB });
  const checks = [first, last, ca.alloc(KiB), ca.alloc(30 * MiB)].map(marked);
  for (const check of checks) check();
  validate();
});

describe.each(['cuda', 'host'])('on %s', (backend) => {
  /** A stitched buffer whose last handle is mostly idle. */
  function stitchedSurvivor() {
    fresh({ capacity: 80 * GiB });
    const pool = new ca.Allocator({ backend });
    const neighbours = leaveGaps(pool, { size: 64 * MiB });
    const buffer = pool.alloc(67 * MiB + 256, { label: 'stitched' });
    expect(piecesOf(buffer, pool)).toHaveLength(2);
    return { pool, buffer, neighbours };
  }

  test.each([
    ['with room', 'off'],
    ['at its limit', 128 * MiB],
  ])('compact() gives back the idle pages under a stitched buffer, %s', (_, limit) => {
    const { pool, buffer, neighbours } = stitchedSurvivor();
    const [check, { address }] = [marked(buffer, 1), buffer];
    for (const neighbour of neighbours) neighbour.free();
    pool.emptyCache();
    pool.configure({ limit });
    expect(pool.compact()).toBe(60 * MiB);
    validate();
    check();
    expect([buffer.address, pool.stats().reservedBytes]).toEqual([address, 68 * MiB]);
    pool.close();
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });

  test('it sleeps and wakes at the same address, or is freed while asleep', async () => {
    const { pool, buffer, neighbours } = stitchedSurvivor();
    const [checks, { address }] = [[buffer, ...neighbours].map(marked), buffer];
    await pool.sleep();
    expect(sim.usage()).toMatchObject({ bytes: 0, mappings: 0 });
    await pool.wake();
    validate();
    for (const check of checks) check();
    expect(buffer.address).toBe(address);
    await pool.sleep();
    buffer.free();
    await pool.wake();
    validate();
    for (const check of checks.slice(1)) check();
    expect(pool.stats().reservedBytes).toBe(128 * MiB);
  });

  test('a snapshot, the report and a recording show it as one buffer, in the memory that it really has', async () => {
    const { pool, buffer } = stitchedSurvivor();
    const file = temporaryFile('memory.pickle');
    const { segments } = pool.snapshot(file);
    expect(segments.reduce((sum, { total_size }) => sum + total_size, 0)).toBe(pool.stats().reservedBytes);
    const { holders, spans } = layoutOf(segments);
    expect(holders).toContainEqual({ label: 'stitched', buffers: 1, bytes: buffer.byteLength });
    expect(spans.filter(({ pieceOf }) => pieceOf === buffer.byteLength)).toHaveLength(2);
    expect(await readTrace(file)).toMatchObject({ events: 3, peakLiveBytes: pool.stats().requestedBytes });
    const recording = temporaryFile('trace.csv');
    await ca.record(recording).stop();
    expect(readFileSync(recording, 'utf8').match(/^a,.*/gm)).toHaveLength(3);
    expect((await readTrace(recording)).peakLiveBytes).toBe(pool.stats().requestedBytes);
  });

  test('random payloads survive stitching, compact() and sleep()', async () => {
    fresh({ capacity: 80 * GiB });
    const pool = new ca.Allocator({ backend });
    let stitched = 0;
    const program = new RandomProgram({
      seed: 5,
      pool,
      openers: backend === 'cuda' ? [() => new ca.Stream(), () => ca.Stream.from(0)] : [],
      size: (below) => MiB + below(below(8) === 0 ? 48 * MiB : 10 * MiB),
      mostLiveBytes: 128 * MiB,
      steps: [
        [1, () => pool.compact()],
        [1, () => pool.sleep().then(() => pool.wake())],
      ],
    });
    for (let step = 0; step < 1500; step++) {
      await program.step();
      validate();
      stitched += Number(blocksOf(pool).some((block) => block.stitched_at));
    }
    await program.finish();
    expect(stitched).toBeGreaterThan(300);
  });
});

test('on the host backend, a stitched buffer is resident once', () => {
  fresh();
  const pool = new ca.Allocator({ backend: 'host' });
  const size = 64 * MiB;
  const buffers = Array.from({ length: 4 }, () => pool.alloc(size));
  for (const buffer of buffers) buffer.fill(1);
  const before = process.memoryUsage.rss();
  for (const index of [0, 2]) buffers[index].free();
  const stitched = pool.alloc(2 * size);
  stitched.fill(2);
  expect(piecesOf(stitched, pool)).toHaveLength(2);
  expect(process.memoryUsage.rss() - before).toBeLessThan(size / 2);
  stitched.free();
  for (const buffer of [pool.alloc(size), pool.alloc(size)]) buffer.fill(3);
  expect(process.memoryUsage.rss() - before).toBeLessThan(size / 2);
});
