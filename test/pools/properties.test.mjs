// Random programs, checked after every step. PROPERTY_SEED and PROPERTY_RUNS explore further.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import fc from 'fast-check';
import { describe, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, KiB, MiB, fresh, leftovers, validate } = require('../support/harness.js');
const { modes } = require('../conformance/cases.js');

const RUNS = { seed: Number(process.env.PROPERTY_SEED ?? 1), numRuns: Number(process.env.PROPERTY_RUNS ?? 40) };
const SHRINKING_MS = 10_000;
const STAMP = 64;

const between = (min, max) => fc.noBias(fc.integer({ min, max }));
const nearPages = fc.tuple(between(1, 40), between(-1, 1)).map(([count, off]) => count * MiB + off);
const size = fc.oneof(between(0, 4 * KiB), between(1, MiB), between(MiB, 12 * MiB), between(MiB, 90 * MiB), nearPages);
const threshold = fc.constantFrom(Infinity, Infinity, 2 * MiB, 16 * MiB, 48 * MiB);
const settings = fc.record({
  splitThreshold: threshold,
  recycleThreshold: threshold,
  maxCached: fc.constantFrom(Infinity, Infinity, 0, 31 * MiB),
});
const step = fc.oneof(
  { weight: 12, arbitrary: fc.record({ alloc: size }) },
  { weight: 10, arbitrary: fc.record({ free: between(0, 1000) }) },
  { weight: 1, arbitrary: fc.record({ configure: settings }) },
  { weight: 1, arbitrary: fc.constant({ emptyCache: true }) },
);
const steps = fc.array(step, { maxLength: 150, size: 'max' });

// A buffer is stamped at both ends and in every page between, since a wrong mapping need not show at the ends.
function* stampsOf({ byteLength }, id) {
  const offsets = byteLength < 2 * STAMP ? [0] : [0, byteLength - STAMP];
  for (let offset = 2 * MiB; offset < byteLength - 2 * STAMP; offset += 2 * MiB) offsets.push(offset);
  for (const offset of offsets) yield [Buffer.alloc(Math.min(STAMP, byteLength), `${id}@${offset};`), offset];
}

function checkPayload({ buffer, id }) {
  for (const [stamp, offset] of stampsOf(buffer, id)) {
    assert.deepEqual(buffer.read(Buffer.alloc(stamp.length), offset), stamp);
  }
}

function checkAccounts(pool, live, ceiling) {
  validate(pool);
  // A background thread is releasing pending memory, so the two counts are compared once it has.
  let stats = pool.stats();
  for (let waits = 0; stats.pendingBytes > 0; waits++, stats = pool.stats()) {
    assert.ok(waits < 50_000, 'pending memory was never released');
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.1);
  }
  assert.equal(sim.usage().bytes, stats.backend === 'cuda' ? stats.reservedBytes : 0);
  assert.equal(stats.reservedBytes, stats.allocatedBytes + stats.cachedBytes);
  assert.equal(stats.liveBuffers, live.length);
  assert.equal(
    stats.requestedBytes,
    live.reduce((sum, { buffer }) => sum + buffer.byteLength, 0),
  );
  assert.ok(stats.peakReservedBytes <= ceiling);
  return stats;
}

function tryAlloc(pool, bytes, ceiling) {
  try {
    return pool.alloc(bytes);
  } catch (error) {
    if (error.code !== 'ERR_OUT_OF_MEMORY') throw error;
    const { reservedBytes, releasableBytes } = error.stats;
    const pages = Math.ceil(bytes / (2 * MiB)) * 2 * MiB;
    assert.ok(reservedBytes - releasableBytes + pages > ceiling, 'it would have fitted had the cache given way');
    return undefined;
  }
}

function play(options, program, ceiling) {
  const pool = new ca.Allocator({ ...options, collect: false });
  const live = [];
  let { maxCached } = options;
  for (const [id, { alloc, free, configure, emptyCache }] of program.entries()) {
    const buffer = alloc === undefined ? undefined : tryAlloc(pool, alloc, ceiling);
    if (buffer) {
      const { address } = buffer;
      assert.equal(address % 256, 0);
      const overlaps = ({ buffer: other }) =>
        other.address < address + alloc && address < other.address + other.byteLength;
      assert.ok(!live.some(overlaps));
      for (const [stamp, offset] of stampsOf(buffer, id)) buffer.write(stamp, offset);
      live.push({ buffer, id });
    } else if (free !== undefined && live.length > 0) {
      const [entry] = live.splice(free % live.length, 1);
      checkPayload(entry);
      entry.buffer.free();
    } else if (configure) {
      pool.configure(configure);
      maxCached = configure.maxCached;
    } else if (emptyCache) {
      const { releasableBytes } = pool.stats();
      assert.equal(pool.emptyCache(), releasableBytes);
    }
    const { cachedBytes, releasableBytes } = checkAccounts(pool, live, ceiling);
    assert.ok(cachedBytes <= maxCached || releasableBytes === 0, 'more than maxCached is idle, and could go');
  }
  live.forEach(checkPayload);
  pool.freeAll();
  pool.emptyCache();
  assert.equal(checkAccounts(pool, [], ceiling).reservedBytes, 0);
  ca.shutdown();
  assert.deepEqual(leftovers(), {});
}

/**
 * Shrinking a long program can take minutes, so it ends soon after the first failure. fast-check's own time limit would
 * also cut short a run with no failure, and pass it.
 */
function withShortShrinking(check) {
  let deadline = Infinity;
  return (...values) => {
    try {
      if (Date.now() < deadline) check(...values);
    } catch (error) {
      deadline = Math.min(deadline, Date.now() + SHRINKING_MS);
      throw error;
    }
  };
}

describe.each(Object.entries(modes))('%s', { timeout: 5000 * RUNS.numRuns + 60_000 }, (_, mode) => {
  function holds(ceilings, prepare) {
    const check = (options, program, ceiling) => play({ ...mode, ...options, ...prepare(ceiling) }, program, ceiling);
    fc.assert(fc.property(settings, steps, ceilings, withShortShrinking(check)), RUNS);
  }

  test('payloads and accounts hold under a limit, tight or ample', () => {
    holds(fc.constantFrom(41 * MiB, 200 * MiB, 8192 * MiB), (limit) => {
      fresh();
      return { limit };
    });
  });

  if (mode.backend !== 'cuda') return;
  test('payloads and accounts hold on a device that others have nearly filled', () => {
    holds(fc.constantFrom(41 * MiB, 128 * MiB, 300 * MiB), (room) => {
      fresh({ capacity: 1024 * MiB, otherProcessBytes: 1024 * MiB - room });
    });
  });
});
