// What every backend and mode must do. Each case takes the mode's options, and needs nothing but the package.
// Cases leave their buffers behind: whoever runs them calls shutdown() after each.
const assert = require('node:assert/strict');
const { setTimeout: sleep } = require('node:timers/promises');
const ca = require('cuda-allocator');

const KiB = 1024;
const MiB = 1024 * KiB;

const NO_THRESHOLDS = { splitThreshold: Infinity, recycleThreshold: Infinity };
const modes = {
  host: { ...NO_THRESHOLDS, backend: 'host', virtualMemory: true },
  'cuda with virtual memory': { ...NO_THRESHOLDS, backend: 'cuda', virtualMemory: true },
  'cuda with segments': { ...NO_THRESHOLDS, backend: 'cuda', virtualMemory: false },
};

const open = (mode, options) => new ca.Allocator({ ...mode, ...options });
const bytesOf = (buffer) => [...buffer.read()];
const driverCalls = (pool) => pool.stats().driverAllocs + pool.stats().driverFrees;

function pattern(length, seed) {
  const bytes = new Uint8Array(length);
  for (let index = 0; index < length; index++) bytes[index] = Math.imul(index + seed, 0x9e3779b1) >>> 24;
  return bytes;
}

function assertSame(actual, expected) {
  assert.ok(Buffer.compare(actual, expected) === 0, 'the bytes read are not the bytes written');
}

/** The stats once memory that is on its way back has arrived. */
async function settled(pool) {
  for (let waits = 0; pool.stats().pendingBytes > 0; waits++) {
    assert.ok(waits < 10_000, 'pending memory was never released');
    await sleep(1);
  }
  return pool.stats();
}

const cases = {
  'a buffer describes itself, and stats name the mode'(mode) {
    const pool = open(mode);
    const buffer = pool.alloc('1.5 KiB');
    assert.ok(buffer instanceof ca.DeviceBuffer);
    assert.deepEqual([buffer.byteLength, buffer.backend, buffer.device, buffer.freed], [1536, mode.backend, 0, false]);
    assert.equal(buffer.ptr, BigInt(buffer.address));
    const stats = pool.stats();
    assert.deepEqual(
      [stats.backend, stats.virtualMemory, stats.fallbackReason],
      [mode.backend, mode.virtualMemory, null],
    );
    assert.deepEqual(JSON.parse(JSON.stringify(stats)), stats);
  },

  'buffers of every size are aligned, apart, and keep their bytes'(mode) {
    const pool = open(mode);
    const sizes = [1, 255, 256, 257, 4097, MiB - 1, MiB, MiB + 1, 2 * MiB, 2 * MiB + 1, 9 * MiB + 3];
    const buffers = sizes.map((size) => pool.alloc(size));
    for (const [seed, buffer] of buffers.entries()) buffer.write(pattern(buffer.byteLength, seed));
    for (const [seed, buffer] of buffers.entries()) assertSame(buffer.read(), pattern(buffer.byteLength, seed));
    let end = 1n;
    for (const { ptr, byteLength } of buffers.sort((a, b) => a.address - b.address)) {
      assert.ok(ptr >= end && ptr % 256n === 0n);
      end = ptr + BigInt(byteLength);
    }
  },

  async 'a view reads, writes and copies only its part of its parent'(mode) {
    const parent = open(mode).alloc(8, { zero: true });
    const view = parent.subarray(1, -1).subarray(1, 5);
    assert.deepEqual([view.ptr, view.address, view.byteLength], [parent.ptr + 2n, parent.address + 2, 4]);
    view.fill(9);
    view.write(Uint8Array.of(1), 1);
    await view.writeAsync(Uint8Array.of(2), 2);
    parent.subarray(-1).copyFrom(view, { sourceOffset: 1, byteLength: 1 });
    assert.deepEqual(bytesOf(parent), [0, 0, 9, 1, 2, 9, 0, 1]);
    assert.deepEqual([...(await view.readAsync())], [9, 1, 2, 9]);
    assert.throws(() => view.write(new Uint8Array(5)), RangeError);
    assert.throws(() => view.free(), TypeError);
    parent.free();
    assert.throws(() => view.read(), { code: 'ERR_BUFFER_FREED' });
  },

  'fill takes a range, and refuses one that is outside the buffer'(mode) {
    const buffer = open(mode).alloc(6);
    buffer.fill(1);
    buffer.fill(2, 4);
    buffer.fill(3, 1, 3);
    buffer.fill(4, 6, 6);
    for (const range of [[7], [-1], [0, 7], [3, 2], [0.5]]) assert.throws(() => buffer.fill(5, ...range), RangeError);
    assert.deepEqual(bytesOf(buffer), [1, 3, 3, 1, 2, 2]);
  },

  'a buffer with `zero` shows nothing of the last one at its address'(mode) {
    const pool = open(mode);
    for (const size of [1, 4097, 3 * MiB]) {
      const used = pool.alloc(size);
      const { ptr } = used;
      used.fill(7);
      used.free();
      const buffer = pool.alloc(size, { zero: true });
      assert.equal(buffer.ptr, ptr);
      assertSame(buffer.read(), new Uint8Array(size));
    }
  },

  'resize keeps the pointer and the bytes, and zeroes what it adds, also after a transfer'(mode) {
    const pool = open(mode);
    const first = pool.alloc(5 * MiB, { maxByteLength: '8MiB', zero: true, label: 'cache' });
    const { ptr } = first;
    first.write(pattern(5 * MiB, 1));
    const tail = first.subarray(MiB);
    first.resize(100);
    assert.throws(() => tail.read(), /has shrunk to 100/);
    first.resize(5 * MiB);
    assertSame(tail.read(), new Uint8Array(4 * MiB));
    first.fill(7, 100);
    first.resize(100);
    const buffer = ca.claim(first.transfer());
    buffer.resize('8MiB');
    assertSame(buffer.read(), Buffer.concat([pattern(100, 1)], 8 * MiB));
    assert.equal(buffer.maxByteLength, 8 * MiB);
    assert.deepEqual(pool.liveBuffers(), [{ ptr, byteLength: 8 * MiB, device: 0, label: 'cache' }]);
  },

  'a bad resize changes nothing'(mode) {
    const pool = open(mode);
    const [fixed, buffer] = [pool.alloc(8), pool.alloc(8, { maxByteLength: 16 })];
    for (const size of [17, -1, 0.5]) assert.throws(() => buffer.resize(size), RangeError);
    for (const other of [fixed, buffer.subarray()]) assert.throws(() => other.resize(4), TypeError);
    assert.throws(() => pool.alloc(8, { maxByteLength: 7 }), RangeError);
    assert.deepEqual([buffer.byteLength, fixed.maxByteLength, pool.stats().requestedBytes], [8, 8, 16]);
  },

  'an empty buffer has a null pointer and reserves nothing'(mode) {
    const pool = open(mode);
    const buffer = pool.alloc(0);
    buffer.write(new Uint8Array(0));
    buffer.fill(1);
    buffer.copyFrom(pool.alloc(0));
    assert.deepEqual([buffer.ptr, buffer.read().length, pool.stats().reservedBytes], [0n, 0, 0]);
    buffer.free();
    assert.equal(pool.stats().liveBuffers, 1);
  },

  'write and read take any view, at an offset in bytes'(mode) {
    const buffer = open(mode).alloc(16);
    buffer.fill(0);
    buffer.write(new Float32Array([9, 1.5, -2, 9]).subarray(1, 3), 4);
    buffer.write(new DataView(Uint8Array.of(1, 2, 3).buffer, 1), 14);
    const target = new Float32Array(3);
    assert.equal(buffer.read(target), target);
    assert.deepEqual([...target], [0, 1.5, -2]);
    assert.deepEqual([...buffer.read(undefined, 13)], [0, 2, 3]);
  },

  'fill stops at the ends of its buffer'(mode) {
    const pool = open(mode);
    const buffers = [1, 2, 3].map(() => pool.alloc(512));
    for (const buffer of buffers) buffer.fill(1);
    buffers[1].fill(255);
    assert.deepEqual(
      buffers.map((buffer) => [...new Set(buffer.read())]),
      [[1], [255], [1]],
    );
  },

  'copyFrom copies all of a buffer or a range, between pools too'(mode) {
    const source = open(mode).alloc(4);
    const target = open(mode).alloc(8);
    source.write(Uint8Array.of(1, 2, 3, 4));
    target.fill(0);
    target.copyFrom(source);
    target.copyFrom(source, { offset: 5, sourceOffset: 1, byteLength: 2 });
    assert.deepEqual(bytesOf(target), [1, 2, 3, 4, 0, 2, 3, 0]);
    target.copyFrom(target, { offset: 6, byteLength: 2 });
    assert.deepEqual(bytesOf(target), [1, 2, 3, 4, 0, 2, 1, 2]);
  },

  'a copy out of range throws and writes nothing'(mode) {
    const pool = open(mode);
    const buffer = pool.alloc(4);
    const larger = pool.alloc(5);
    buffer.fill(7);
    assert.throws(() => buffer.write(new Uint8Array(5)), RangeError);
    assert.throws(() => buffer.write(new Uint8Array(1), 4), RangeError);
    assert.throws(() => buffer.read(new Uint8Array(2), 3), RangeError);
    assert.throws(() => buffer.copyFrom(larger), RangeError);
    assert.throws(() => buffer.copyFrom(larger, { sourceOffset: 4, byteLength: 2 }), RangeError);
    assert.deepEqual(bytesOf(buffer), [7, 7, 7, 7]);
  },

  'a second free or a later use throws, even once the block has a new owner'(mode) {
    const pool = open(mode);
    const stale = pool.alloc(4);
    stale[Symbol.dispose]();
    const owner = pool.alloc(4);
    owner.fill(3);
    assert.equal(stale.freed, true);
    for (const use of [() => pool.free(stale), () => stale.fill(0), () => stale.ptr, () => owner.copyFrom(stale)]) {
      assert.throws(use, { code: 'ERR_BUFFER_FREED' });
    }
    stale[Symbol.dispose]();
    assert.deepEqual(bytesOf(owner), [3, 3, 3, 3]);
  },

  'freed memory is reused without the driver'(mode) {
    const pool = open(mode);
    const round = () => {
      for (const buffer of [100, 300 * KiB, 3 * MiB, 30 * MiB].map((size) => pool.alloc(size))) buffer.free();
    };
    for (let warming = 0; warming < 3; warming++) round();
    const [calls, { cacheHits }] = [driverCalls(pool), pool.stats()];
    round();
    assert.deepEqual([driverCalls(pool), pool.stats().cacheHits], [calls, cacheHits + 4]);
  },

  'a cached block is split, and its pieces merge again'(mode) {
    const pool = open(mode);
    pool.alloc(32 * MiB).free();
    const calls = driverCalls(pool);
    const pieces = [0, 1, 2, 3].map(() => pool.alloc(8 * MiB));
    for (const index of [0, 2, 3, 1]) pieces[index].free();
    pool.alloc(32 * MiB);
    assert.equal(driverCalls(pool), calls);
  },

  'stats add up, and peaks last until they are reset'(mode) {
    const pool = open(mode);
    pool.alloc(1000);
    pool.alloc(40 * MiB).free();
    const stats = pool.stats();
    assert.deepEqual([stats.requestedBytes, stats.liveBuffers, stats.allocs, stats.frees], [1000, 1, 2, 1]);
    assert.equal(stats.reservedBytes, stats.allocatedBytes + stats.cachedBytes + stats.pendingBytes);
    assert.equal(stats.peakRequestedBytes, 40 * MiB + 1000);
    pool.emptyCache();
    assert.equal(pool.stats().peakReservedBytes, stats.reservedBytes);
    pool.resetPeakStats();
    const { peakRequestedBytes, peakAllocatedBytes, peakReservedBytes, ...now } = pool.stats();
    assert.deepEqual(
      [peakRequestedBytes, peakAllocatedBytes, peakReservedBytes],
      [1000, now.allocatedBytes, now.reservedBytes],
    );
  },

  'emptyCache gives back what is releasable, and spares what is live'(mode) {
    const pool = open(mode);
    const kept = pool.alloc(3 * MiB);
    kept.write(pattern(3 * MiB, 1));
    pool.alloc(200 * MiB).free();
    const { releasableBytes, reservedBytes } = pool.stats();
    assert.ok(releasableBytes >= 100 * MiB);
    assert.equal(pool.emptyCache(), releasableBytes);
    assert.equal(pool.stats().reservedBytes, reservedBytes - releasableBytes);
    assertSame(kept.read(), pattern(3 * MiB, 1));
    kept.free();
    pool.emptyCache();
    assert.equal(pool.stats().reservedBytes, 0);
  },

  'a block at the split threshold serves only a large request that wastes at most an eighth'(mode) {
    const reuses = (size, splitThreshold = 32 * MiB) => {
      const pool = open(mode, { splitThreshold });
      pool.alloc(64 * MiB).free();
      pool.alloc(size);
      const { cacheHits, allocatedBytes } = pool.stats();
      pool.close();
      if (cacheHits === 1) assert.equal(allocatedBytes, 64 * MiB);
      return cacheHits === 1;
    };
    assert.deepEqual(
      [64, 56, 54, 32, 2].map((size) => reuses(size * MiB)),
      [true, true, false, false, false],
    );
    assert.equal(reuses(62 * MiB, 64 * MiB), false);
  },

  async 'a block at the recycle threshold goes back, whatever the split threshold'(mode) {
    const pool = open(mode, { recycleThreshold: '32MiB', splitThreshold: '16MiB' });
    for (let round = 0; round < 5; round++) pool.alloc(32 * MiB).free();
    const { reservedBytes, cacheHits } = await settled(pool);
    assert.deepEqual([reservedBytes, cacheHits], [0, 0]);
    pool.alloc(32 * MiB - 1).free();
    assert.equal((await settled(pool)).cachedBytes, 32 * MiB);
  },

  async 'a new threshold applies to later allocations'(mode) {
    const pool = open(mode);
    const earlier = pool.alloc(32 * MiB);
    pool.configure({ recycleThreshold: '16MiB' });
    const { reservedBytes } = pool.stats();
    const later = pool.alloc(32 * MiB);
    pool.configure({ recycleThreshold: Infinity });
    earlier.free();
    later.free();
    assert.equal((await settled(pool)).cachedBytes, reservedBytes);
  },

  async 'no more than maxCached stays idle'(mode) {
    const pool = open(mode, { maxCached: '64MiB' });
    for (const buffer of [1, 2, 3, 4, 5].map(() => pool.alloc(30 * MiB))) buffer.free();
    assert.ok((await settled(pool)).reservedBytes <= 64 * MiB);
    pool.alloc(KiB).free();
    pool.configure({ maxCached: 0 });
    assert.equal((await settled(pool)).reservedBytes, 0);
  },

  'the cache gives way at the limit, whole blocks too'(mode) {
    const pool = open(mode, { limit: '128MiB', splitThreshold: '100MiB' });
    for (const size of [KiB, 60 * MiB, 90 * MiB, 128 * MiB, 100 * MiB, 98 * MiB, KiB]) pool.alloc(size).free();
    assert.equal(pool.stats().peakReservedBytes, 128 * MiB);
  },

  'live bytes survive while idle memory is rearranged around them'(mode) {
    const pool = open(mode, { limit: '96MiB' });
    const buffers = Array.from({ length: 8 }, () => pool.alloc(12 * MiB));
    const kept = buffers.filter((_, index) => index % 2 === 0);
    for (const [seed, buffer] of kept.entries()) buffer.write(pattern(12 * MiB, seed));
    for (const buffer of buffers) if (!kept.includes(buffer)) buffer.free();
    const large = pool.alloc(36 * MiB);
    large.fill(9);
    assertSame(large.read(), Buffer.alloc(36 * MiB, 9));
    for (const [seed, buffer] of kept.entries()) assertSame(buffer.read(), pattern(12 * MiB, seed));
  },

  'running out of memory is an error that the pool outlives'(mode) {
    const pool = open(mode, { limit: '64MiB' });
    const held = pool.alloc(40 * MiB);
    held.write(pattern(KiB, 1));
    assert.throws(() => pool.alloc(40 * MiB), { code: 'ERR_OUT_OF_MEMORY', requestedBytes: 40 * MiB, advice: /limit/ });
    assert.deepEqual([pool.stats().ooms, pool.stats().liveBuffers], [1, 1]);
    assertSame(held.read(new Uint8Array(KiB)), pattern(KiB, 1));
    held.free();
    assert.equal(pool.alloc(64 * MiB).byteLength, 64 * MiB);
  },

  'compact() keeps addresses and bytes, and only the pages that they touch'(mode) {
    const pool = open(mode);
    pool.alloc(96 * MiB).free();
    const survivor = pool.alloc(33 * MiB + 1);
    const { address } = survivor;
    const bytes = pattern(survivor.byteLength, 5);
    survivor.write(bytes);
    const before = pool.stats().reservedBytes;
    assert.equal(pool.compact(), before - pool.stats().reservedBytes);
    assert.equal(pool.stats().reservedBytes, (mode.virtualMemory ? 34 : 96) * MiB);
    assert.equal(survivor.address, address);
    assertSame(survivor.read(), bytes);
  },

  async 'a pool in virtual memory sleeps holding nothing, and wakes as it was'(mode) {
    const pool = open(mode);
    const buffers = [0, 100, 5 * MiB + 1].map((size) => pool.alloc(size));
    const addresses = buffers.map(({ address }) => address);
    for (const [seed, buffer] of buffers.entries()) buffer.write(pattern(buffer.byteLength, seed));
    if (mode.virtualMemory) {
      await pool.sleep();
      assert.equal(pool.stats().reservedBytes, 0);
      assert.throws(() => buffers[1].read(), { code: 'ERR_INVALID_STATE' });
    } else {
      await assert.rejects(pool.sleep(), { code: 'ERR_INVALID_STATE' });
    }
    await pool.wake();
    assert.deepEqual(
      buffers.map(({ address }) => address),
      addresses,
    );
    for (const [seed, buffer] of buffers.entries()) assertSame(buffer.read(), pattern(buffer.byteLength, seed));
  },

  async 'a scope frees its own buffers, but not those allocated unscoped'(mode) {
    const pool = open(mode);
    const buffers = [];
    await ca.scope(async () => {
      buffers.push(await ca.unscoped(() => sleep(1).then(() => pool.alloc(KiB))), pool.alloc(KiB));
    });
    assert.deepEqual([buffers[0].freed, buffers[1].freed], [false, true]);
  },

  async 'allocAsync waits its turn, can be aborted, and refuses what could never fit'(mode) {
    const pool = open(mode, { limit: '8MiB' });
    const held = await pool.allocAsync('6MiB');
    held.fill(7);
    const controller = new AbortController();
    const aborted = pool.allocAsync('4MiB', { signal: controller.signal });
    const large = pool.allocAsync('8MiB', { zero: true });
    const small = pool.allocAsync(KiB);
    await assert.rejects(pool.allocAsync(8 * MiB + 1), { code: 'ERR_OUT_OF_MEMORY' });
    controller.abort();
    await assert.rejects(aborted, { name: 'AbortError' });
    assert.equal(await Promise.race([large, small, sleep(20, 'both wait')]), 'both wait');
    held.free();
    assertSame((await large).read(), new Uint8Array(8 * MiB));
    (await large).free();
    assert.equal((await small).byteLength, KiB);
  },

  async 'a retaining allocator keeps what is freed, whatever would give it back, and reuses it'(mode) {
    const pool = open(mode, { retain: true, maxCached: 0, recycleThreshold: '2MiB', idleTimeout: 1 });
    const sizes = [KiB, 3 * MiB, 40 * MiB];
    for (const buffer of sizes.map((size) => pool.alloc(size))) buffer.free();
    const { reservedBytes, driverAllocs } = pool.stats();
    assert.ok(reservedBytes > 43 * MiB);
    await sleep(20);
    assert.deepEqual([pool.emptyCache(), await pool.emptyCacheAsync(), pool.compact()], [0, 0, 0]);
    await assert.rejects(pool.sleep(), { code: 'ERR_INVALID_STATE' });
    assert.throws(() => pool.configure({ retain: false }), { code: 'ERR_INVALID_STATE' });
    for (const size of sizes) pool.alloc(size);
    const stats = pool.stats();
    assert.deepEqual([stats.reservedBytes, stats.driverAllocs, stats.driverFrees], [reservedBytes, driverAllocs, 0]);
  },

  'a retaining allocator serves a request across gaps only by stitching them'(mode) {
    const allocateAcrossGaps = (retain) => {
      const pool = open(mode, { retain, limit: '96MiB' });
      const buffers = Array.from({ length: 4 }, () => pool.alloc(24 * MiB));
      for (const index of [0, 2]) buffers[index].free();
      return pool.alloc(40 * MiB);
    };
    assert.equal(allocateAcrossGaps(false).byteLength, 40 * MiB);
    if (mode.virtualMemory) assert.equal(allocateAcrossGaps(true).byteLength, 40 * MiB);
    else assert.throws(() => allocateAcrossGaps(true), { code: 'ERR_OUT_OF_MEMORY', advice: /retaining/ });
  },

  'a shared buffer opens in its own process as the same bytes'(mode) {
    const pool = open(mode);
    const owner = pool.alloc(3 * MiB + 1, { shareable: true });
    owner.write(pattern(owner.byteLength, 3));
    const opened = ca.openShared(JSON.parse(JSON.stringify(owner.share())));
    assert.deepEqual([opened.byteLength, opened.backend], [owner.byteLength, mode.backend]);
    assertSame(opened.read(), pattern(owner.byteLength, 3));
    opened.write(pattern(owner.byteLength, 4));
    opened.free();
    assertSame(owner.read(), pattern(owner.byteLength, 4));
    assert.deepEqual([pool.stats().liveBuffers, pool.stats().reservedBytes], [1, 4 * MiB]);
    assert.throws(() => pool.alloc(KiB).share(), TypeError);
  },

  async "a shared buffer's bytes outlive its owner's free until the opener's, but its token does not"(mode) {
    const pool = open(mode);
    const owner = pool.alloc(KiB, { shareable: true });
    owner.write(pattern(KiB, 5));
    const token = owner.share();
    const opened = ca.openShared(token);
    owner.free();
    pool.emptyCache();
    assert.throws(() => ca.openShared(token), { code: 'ERR_BUFFER_FREED' });
    const next = pool.alloc(KiB, { shareable: true, zero: true });
    assertSame(next.read(), new Uint8Array(KiB));
    assertSame(opened.read(), pattern(KiB, 5));
    for (const buffer of [next, opened]) buffer.free();
    assert.equal((await settled(pool)).reservedBytes, 0);
  },

  'growth stops at the headroom'(mode) {
    const pool = open(mode, { headroom: '1PiB' });
    assert.throws(() => pool.alloc(MiB), { code: 'ERR_OUT_OF_MEMORY' });
    assert.equal(pool.stats().peakReservedBytes, 0);
    pool.configure({ headroom: '2MiB' });
    assert.equal(pool.alloc(MiB).byteLength, MiB);
  },

  'withContext returns and throws what its function does, and the device has a compute capability'(mode) {
    ca.configure(mode);
    assert.equal(ca.withContext(() => ca.withContext(() => ca.alloc(KiB), { device: 0 })).byteLength, KiB);
    assert.throws(() => ca.withContext(() => assert.fail('from inside')), /from inside/);
    const [{ computeCapability }] = ca.devices();
    if (mode.backend === 'host') assert.equal(computeCapability, null);
    else assert.ok(computeCapability.major >= 3 && Number.isInteger(computeCapability.minor));
  },

  'a closed allocator has freed its buffers, and refuses more'(mode) {
    const pool = open(mode);
    const buffer = pool.alloc(KiB);
    pool[Symbol.dispose]();
    pool.close();
    assert.equal(buffer.freed, true);
    assert.throws(() => pool.alloc(KiB), { code: 'ERR_ALLOCATOR_CLOSED' });
  },

  'the default pool works through the top-level functions'(mode) {
    ca.configure(mode);
    const buffer = ca.alloc('3MiB', { label: 'weights' });
    buffer.write(pattern(3 * MiB, 2));
    assertSame(buffer.read(), pattern(3 * MiB, 2));
    assert.match(ca.summary(), new RegExp(`^${mode.backend} device 0.*requested +3 MiB.*weights`, 's'));
    const [{ name, backend, freeBytes, totalBytes }] = ca.devices();
    assert.ok(name.length > 0 && backend === mode.backend && freeBytes > 0 && freeBytes < totalBytes);
    ca.free(buffer);
    const { reservedBytes } = ca.stats();
    assert.equal(ca.emptyCache(), reservedBytes);
    ca.resetPeakStats();
    assert.equal(ca.stats().peakReservedBytes, 0);
  },
};

module.exports = { cases, modes };
