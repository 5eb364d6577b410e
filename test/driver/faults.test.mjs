// Each scenario runs once for every driver call that it makes, with that call failing.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { describe, expect, test, vi } from 'vitest';

const { ca, sim, KiB, MiB, fresh, leftovers, validate } = createRequire(import.meta.url)('../support/harness.js');

const OUT_OF_MEMORY = 2;
const ILLEGAL_ADDRESS = 700;
const STAMP = 32;

const stampOf = (mark) => Buffer.alloc(STAMP, mark);
const endsOf = (buffer) => [0, buffer.byteLength - STAMP];

// A buffer is checked only once `stamps` knows that its writes succeeded.
function stamped(stamps, size, options) {
  const buffer = ca.alloc(size, options);
  const mark = stamps.size + 1;
  for (const offset of endsOf(buffer)) buffer.write(stampOf(mark), offset);
  stamps.set(buffer, mark);
  return buffer;
}

function checkStamps(stamps) {
  for (const [buffer, mark] of stamps) {
    for (const offset of buffer.freed ? [] : endsOf(buffer)) {
      assert.deepEqual(buffer.read(Buffer.alloc(STAMP), offset), stampOf(mark));
    }
  }
}

// The pool records no event for an idle stream, so the calls on events can only fail while a stream is busy.
let busyMs;
function keepBusy({ handle }) {
  sim.hold(handle);
  sim.releaseAfter(handle, busyMs);
}

// `prepare` runs before the fault is armed, and `run` after. Each pattern in `calls` must match a call that was made to fail.
const scenarios = {
  'growing from nothing': {
    calls: ['cuDevicePrimaryCtxRetain'],
    run(stamps) {
      for (const size of [KiB, 3 * MiB, 21 * MiB]) stamped(stamps, size);
    },
  },
  'stitching idle memory on a full device, and giving it back': {
    calls: ['cuMemUnmap|cuMemFree_v2'],
    prepare(stamps) {
      const buffers = Array.from({ length: 4 }, () => stamped(stamps, 22 * MiB));
      buffers[0].free();
      buffers[2].free();
    },
    run(stamps) {
      const stitched = stamped(stamps, 40 * MiB);
      checkStamps(stamps);
      stitched.free();
      ca.emptyCache();
    },
  },
  'a scope, with part of its work unscoped': {
    calls: ['cuMemCreate|cuMemAlloc_v2', 'cuMemRelease|cuMemFree_v2'],
    run(stamps) {
      const work = () => {
        stamped(stamps, 21 * MiB);
        ca.unscoped(() => stamped(stamps, KiB));
      };
      ca.scope(work, { emptyCache: true });
    },
  },
  trimming: {
    calls: ['cuMemRelease|cuMemFree_v2'],
    prepare: (stamps) => [12, 12, 12, 12].map((size) => stamped(stamps, size * MiB)),
    async run(_, [first, second, third]) {
      first.free();
      ca.emptyCache();
      second.free();
      ca.configure({ maxCached: 0, recycleThreshold: 8 * MiB });
      third.free();
      ca.alloc(9 * MiB).free();
      await ca.emptyCacheAsync();
    },
  },
  streams: {
    calls: ['cuEventRecord', 'cuStreamWaitEvent', 'cuStreamDestroy_v2'],
    async run(stamps) {
      const [first, second] = [new ca.Stream(), new ca.Stream()];
      const buffer = ca.alloc(60 * MiB, { stream: first });
      keepBusy(first);
      second.wait(first);
      buffer.recordStream(second);
      buffer.free();
      stamped(stamps, 60 * MiB, { stream: second });
      first.close();
      await second.synchronize();
    },
  },
  'pinned memory': {
    calls: ['cuMemHostAlloc', 'cuMemFreeHost'],
    prepare: () => ca.alloc(KiB),
    async run(stamps, buffer) {
      const pinned = ca.allocPinned(KiB);
      pinned.bytes.fill(77);
      keepBusy({ handle: 0n });
      const copy = buffer.writeAsync(pinned);
      pinned.free();
      await copy;
      stamps.set(buffer, 77);
      ca.emptyCache();
    },
  },
  copies: {
    calls: ['cuMemcpyDtoDAsync_v2', 'cuMemcpyDtoHAsync_v2', 'cuMemsetD8Async'],
    prepare(stamps) {
      const stream = new ca.Stream();
      return { stream, source: stamped(stamps, KiB), target: ca.alloc(KiB, { stream }) };
    },
    async run(stamps, { stream, source, target }) {
      keepBusy(stream);
      target.fill(0);
      target.copyFrom(source);
      stamps.set(target, stamps.get(source));
      assert.deepEqual(await target.readAsync(Buffer.alloc(STAMP)), stampOf(stamps.get(source)));
    },
  },
  'zeroing and views': {
    calls: ['cuMemsetD8Async', 'cuMemcpyDtoDAsync_v2'],
    prepare: (stamps) => stamped(stamps, KiB),
    run(stamps, source) {
      const view = ca.alloc(KiB, { zero: true }).subarray(STAMP, 4 * STAMP);
      view.copyFrom(source.subarray(-STAMP));
      view.fill(9, STAMP, 2 * STAMP);
      assert.deepEqual(Buffer.from(view.read()), Buffer.concat([stamps.get(source), 9, 0].map(stampOf)));
    },
  },
  resizing: {
    calls: ['cuMemCreate|cuMemAlloc_v2', 'cuMemsetD8Async'],
    run(stamps) {
      const buffer = stamped(stamps, KiB, { maxByteLength: 40 * MiB, zero: true });
      const mark = stamps.get(buffer);
      // The stamp at the end is checked only while the buffer has its first length.
      try {
        buffer.resize(30 * MiB);
      } catch (error) {
        assert.equal(buffer.byteLength, KiB);
        throw error;
      }
      stamps.delete(buffer);
      assert.deepEqual(buffer.read(Buffer.alloc(STAMP), 30 * MiB - STAMP), stampOf(0));
      buffer.resize(KiB);
      stamps.set(buffer, mark);
    },
  },
  prefetch: {
    calls: ['cuMemcpyHtoDAsync_v2'],
    async run() {
      let mark = 0;
      for await (const batch of ca.prefetch([1, 2].map(stampOf), { depth: 1 })) {
        assert.deepEqual(batch.read(Buffer.alloc(STAMP)), stampOf(++mark));
      }
      assert.equal(mark, 2);
    },
  },
  allocAsync: {
    calls: ['cuMemCreate|cuMemAlloc_v2', 'cuMemsetD8Async'],
    prepare: (stamps) => [4, 60].map((size) => stamped(stamps, size * MiB)),
    async run(stamps, [, large]) {
      const request = ca.allocAsync(70 * MiB, { zero: true });
      large.free();
      stamps.set(await request, 0);
    },
  },
  withContext: {
    calls: ['cuCtxPushCurrent_v2', 'cuDeviceGetAttribute'],
    run(stamps) {
      try {
        ca.withContext(() => stamped(stamps, ca.devices()[0].computeCapability.major * KiB));
      } finally {
        assert.deepEqual(sim.contextStack(), []);
      }
    },
  },
  'a retaining pool': {
    calls: ['cuMemCreate|cuMemAlloc_v2', 'cuMemRelease|cuMemFree_v2', 'cuCtxSynchronize'],
    prepare: () => new ca.Stream(),
    run(_, stream) {
      const pool = new ca.Allocator({ retain: true, virtualMemory: ca.stats().virtualMemory });
      try {
        pool.alloc(21 * MiB, { stream }).free();
        keepBusy(stream);
      } finally {
        pool.close();
      }
    },
  },
  'peers, and a copy between devices': {
    calls: ['cuDeviceCanAccessPeer', 'cuMemcpyPeerAsync', 'cuMemSetAccess|cuCtxEnablePeerAccess'],
    run(stamps) {
      ca.configure({ peers: 'all' });
      const source = stamped(stamps, KiB);
      const target = ca.alloc(KiB, { device: 1 });
      keepBusy({ handle: 0n });
      target.copyFrom(source);
      stamps.set(target, stamps.get(source));
      source.recordStream(ca.Stream.from(0, { device: 1 }));
    },
  },
  sharing: {
    calls: ['cuMemAlloc_v2', 'cuIpcGetMemHandle', 'cuMemFree_v2'],
    run(stamps) {
      const buffer = stamped(stamps, KiB, { shareable: true });
      const opened = ca.openShared(buffer.share());
      stamps.set(opened, stamps.get(buffer));
      checkStamps(stamps);
      opened.free();
      ca.emptyCache();
      buffer.free();
      ca.emptyCache();
    },
  },
  'shutting down': {
    calls: ['cuDevicePrimaryCtxRelease_v2', 'cuMemFreeHost'],
    prepare(stamps) {
      const stream = new ca.Stream();
      stamped(stamps, 5 * MiB, { stream });
      new ca.Allocator().alloc(3 * MiB).keep();
      return stream;
    },
    run(_, stream) {
      keepBusy(stream);
      ca.shutdown();
    },
  },
};

// Background threads give memory back, so the counts are compared once they have.
const eventually = (check) => vi.waitFor(check, { timeout: 5000, interval: 1 });

// Returns whether the scenario got as far as the fault.
async function runWithFault({ prepare, run }, virtualMemory, fault) {
  const { code } = fault;
  fresh({ capacity: 96 * MiB }, { virtualMemory, collect: false });
  const stamps = new Map();
  const prepared = prepare?.(stamps);
  sim.startLog();
  sim.failCall(fault);
  try {
    await run(stamps, prepared);
  } catch (error) {
    if (!sim.faultFired() || !['ERR_CUDA', 'ERR_OUT_OF_MEMORY'].includes(error.code)) throw error;
  }
  if (!sim.faultFired()) return false;

  validate();
  if (code !== ILLEGAL_ADDRESS) {
    checkStamps(stamps);
    await eventually(() => {
      const { bytes, pinnedBytes } = sim.usage();
      assert.deepEqual([ca.stats().reservedBytes, ca.pinnedStats().reservedBytes], [bytes, pinnedBytes]);
    });
  }
  assert.equal(ca.shutdown(), 0);
  await eventually(() => {
    // A dead context refuses to free what is its own, and takes that with it.
    const { leakedAtContextRelease = 0, ...left } = leftovers();
    assert.deepEqual([left, code === ILLEGAL_ADDRESS ? 0 : leakedAtContextRelease], [{}, 0]);
    const { leakedAtContextRelease: _, ...onSecond } = leftovers(1);
    assert.deepEqual(onSecond, {});
  });
  return true;
}

describe.each([
  ['virtual memory', 'auto'],
  ['segments', false],
])('with %s', (_, virtualMemory) => {
  describe.each([
    ['runs out of memory', OUT_OF_MEMORY],
    ['kills the context', ILLEGAL_ADDRESS],
  ])('nothing is lost, whichever driver call %s', (_, code) => {
    test.each(Object.keys(scenarios))('%s', async (name) => {
      const attempt = (fault) =>
        runWithFault(scenarios[name], virtualMemory, { ...fault, code }).catch((cause) => {
          throw new Error(`With call ${fault.nth} of ${fault.name} failing: ${cause.message}`, { cause });
        });
      busyMs = 150;
      await attempt({ nth: 1e9 });
      const called = new Set(sim.log().map((call) => call.name));

      // Calls are counted by name, as the number of polls before a call varies from run to run.
      const failed = [];
      for (const call of called) {
        let nth = 1;
        for (busyMs = 1; await attempt({ name: call, nth }); ) nth++;
        // Some calls are made only while a stream is still busy.
        busyMs = 150;
        if (nth > 1 || (await attempt({ name: call, nth }))) failed.push(call);
      }
      for (const call of scenarios[name].calls) expect(failed.join()).toMatch(new RegExp(call));
    });
  });
});

// The driver keeps a released handle's memory until its last unmap, so an early release would make reservedBytes too low.
test('a handle is not released while the unmap of one of its addresses keeps failing', async () => {
  for (let times = 1; times <= 60; times++) {
    fresh({ capacity: 96 * MiB }, { collect: false });
    scenarios['stitching idle memory on a full device, and giving it back'].prepare(new Map());
    sim.startLog();
    sim.failCall({ name: 'cuMemUnmap', code: 999, times });
    ca.alloc(40 * MiB);
    ca.freeAll();
    ca.emptyCache();
    await eventually(() => assert.equal(sim.usage().bytes, 0));
    const done = sim.log().flatMap(({ name, result }) => (result === 0 ? [name] : []));
    expect(done.lastIndexOf('cuMemUnmap')).toBeLessThan(done.lastIndexOf('cuMemRelease'));
  }
});
