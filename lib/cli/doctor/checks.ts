// The self-test's checks of one pool by itself.

import { formatSize } from '../../common/size.js';
import { Allocator, allocPinned, type DeviceBuffer, Stream } from '../../index.js';
import { isOutOfMemory } from '../player.js';
import { patternWord } from './payloads.js';
import { type Check, DELAY_MS, expect, extentOf, LIMIT, MiB, type Rig, written } from './rig.js';

const ATTEMPTS = 3;

/** Checks the pattern kernels themselves: if they did nothing, every other check would pass. */
function kernels({ pool, payloads }: Rig): void {
  const buffer = pool.alloc(2 * MiB + 4);
  const seed = payloads.write(buffer);
  const words = buffer.read(new Uint32Array(buffer.byteLength / 4));
  expect(
    words.every((word, index) => word === patternWord(seed, index)),
    'the host did not read what the kernel wrote',
  );
  payloads.verify([buffer]);
  const spoilt = [0, words.length >> 1, words.length - 1];
  for (const index of spoilt) buffer.write(Uint32Array.of(words[index] ^ 1), index * 4);
  payloads.check(buffer);
  const wrong = payloads.takeWrongWords();
  expect(wrong === spoilt.length, `the kernel counted ${wrong} of ${spoilt.length} words corrupted on purpose`);
}

function splits(rig: Rig): void {
  const { pool, payloads } = rig;
  pool.alloc(32 * MiB).free();
  const { cacheMisses } = pool.stats();
  const large = Array.from({ length: 8 }, (_, i) => written(rig, 2 * MiB + i * 300_004));
  expect(pool.stats().cacheMisses === cacheMisses, 'a cached block was not split');
  const small = Array.from({ length: 64 }, (_, i) => written(rig, 4 + i * 1_028));
  const buffers = [...large, ...small];
  payloads.verify(buffers);
  for (let i = 0; i < buffers.length; i += 2) {
    buffers[i].free();
    buffers[i] = written(rig, Math.ceil((buffers[i].byteLength * 0.75) / 4) * 4);
  }
  payloads.verify(buffers);
}

function stitchedBuffer(rig: Rig): void {
  const { driver, pool, payloads } = rig;
  const buffers = Array.from({ length: 4 }, () => written(rig, LIMIT / 4));
  driver.busyWait(0n, DELAY_MS);
  for (const buffer of [buffers[0], buffers[2]]) {
    payloads.check(buffer);
    buffer.free();
  }
  // The pool is at its limit and neither gap is large enough, so it maps both a second time, side by side.
  const stitched = pool.alloc(LIMIT / 2);
  const seed = payloads.write(stitched);
  payloads.verify([buffers[1], buffers[3], stitched]);

  // These two take the same memory at its first addresses, in either order.
  stitched.free();
  const halves = [pool.alloc(LIMIT / 4), pool.alloc(LIMIT / 4)].map((half) => {
    void half.address; // until that is read, unwritten bytes read as zero
    return half.read(new Uint32Array(half.byteLength / 4));
  });
  const showsHalf = (half: number): boolean =>
    halves.some((words) => words.every((word, index) => word === patternWord(seed, half * words.length + index)));
  expect(showsHalf(0) && showsHalf(1), 'what a kernel wrote through an alias is not at its home addresses');
}

function streams(rig: Rig): void {
  const { driver, device, payloads } = rig;
  using first = new Stream({ device });
  using second = new Stream({ device });
  // Each buffer takes over half the limit, so it must reuse memory that a queued check of the last one has yet to read.
  const bytes = (LIMIT * 5) / 8;
  const checkLate = (buffer: DeviceBuffer, stream: Stream): void => {
    driver.busyWait(stream.handle, DELAY_MS);
    payloads.check(buffer, stream);
  };
  const shared = written(rig, bytes, first);
  second.wait(first);
  checkLate(shared, second);
  shared.recordStream(second);
  shared.free();
  const own = written(rig, bytes, first);
  checkLate(own, first);
  own.free();
  payloads.verify([written(rig, bytes, second)]);
}

async function pinnedCopies(rig: Rig): Promise<void> {
  const { device, pool, payloads } = rig;
  using stream = new Stream({ device });
  using pinned = allocPinned(4 * MiB);
  const source = written(rig, pinned.byteLength, stream);
  const target = pool.alloc(pinned.byteLength, { stream });
  await source.readAsync(pinned);
  await target.writeAsync(pinned);
  payloads.check(target, stream, source);
  payloads.verify();
}

function emptyCache({ driver, pool }: Rig): void {
  let gained = 0;
  // The driver's figure is for the whole device, so another process can spoil an attempt.
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    for (const buffer of [pool.alloc(LIMIT / 2), pool.alloc(LIMIT / 2)]) buffer.free();
    const before = driver.freeBytes();
    const returned = pool.emptyCache();
    gained = driver.freeBytes() - before;
    expect(returned === LIMIT, `emptyCache() returned ${formatSize(returned)} of ${formatSize(LIMIT)}`);
    if (gained >= 0.9 * LIMIT) return;
  }
  throw new Error(`${formatSize(LIMIT)} was given back, but the device's free memory rose by ${formatSize(gained)}`);
}

function outOfMemory(rig: Rig): void {
  const { pool, payloads } = rig;
  const [kept, ...rest] = Array.from({ length: 4 }, () => written(rig, LIMIT / 4));
  try {
    pool.alloc(LIMIT / 4);
    throw new Error('an allocation beyond the limit succeeded');
  } catch (error) {
    if (!isOutOfMemory(error)) throw error;
  }
  for (const buffer of rest) buffer.free();
  payloads.verify([kept, written(rig, LIMIT / 2)]);
  expect(pool.stats().peakReservedBytes <= LIMIT, 'more than the limit was reserved');
}

function compact(rig: Rig): void {
  const { driver, pool, payloads } = rig;
  // The first round has room to copy on the device. The second is at its limit, and so goes through the host.
  for (const full of [false, true]) {
    pool.configure({ limit: 'off' });
    pool.alloc(LIMIT).free();
    using survivor = pool.alloc(33 * MiB + 4);
    pool.emptyCache();
    if (full) pool.configure({ limit: pool.stats().reservedBytes });
    driver.busyWait(0n, DELAY_MS);
    const extent = extentOf(survivor);
    payloads.write(extent);
    expect(pool.compact() > 0, 'compact() gave nothing back');
    const { reservedBytes } = pool.stats();
    expect(reservedBytes === 34 * MiB, `compact() left ${formatSize(reservedBytes)} for a buffer that touches 34 MiB`);
    payloads.verify([extent]);
    survivor.free();
    pool.emptyCache();
  }
}

async function sleepAndWake({ driver, device, pool, payloads }: Rig): Promise<void> {
  driver.busyWait(0n, DELAY_MS);
  const buffers = [4, 3 * MiB + 4, 9 * MiB].map((bytes) => pool.alloc(bytes));
  const extents = buffers.map(extentOf);
  for (const extent of extents) payloads.write(extent);
  await pool.sleep();
  const { reservedBytes } = pool.stats();
  expect(reservedBytes === 0, `a sleeping pool holds ${formatSize(reservedBytes)}`);
  // Without this, waking could get the same memory back with the payloads still in it.
  using other = new Allocator({ backend: 'cuda', device, limit: LIMIT });
  other.alloc(LIMIT).fill(0);
  await pool.wake();
  payloads.verify(extents);
  for (const buffer of buffers) buffer.free();
}

function resize(rig: Rig): void {
  const { driver, pool, payloads } = rig;
  using buffer = pool.alloc(3 * MiB + 4, { maxByteLength: LIMIT / 2 });
  const start = extentOf(buffer);
  driver.busyWait(0n, DELAY_MS);
  payloads.write(start);
  buffer.resize(LIMIT / 2);
  const added = buffer.subarray(start.byteLength);
  payloads.write(added);
  payloads.verify([start, added]);
  buffer.resize(start.byteLength);
  pool.emptyCache();
  payloads.verify([start]);
}

function headroom({ driver, pool }: Rig): void {
  let taken = 0;
  // As for emptyCache(), another process can spoil an attempt.
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    pool.configure({ headroom: Math.max(0, driver.freeBytes() - LIMIT / 2) });
    try {
      for (;;) pool.alloc(2 * MiB);
    } catch (error) {
      if (!isOutOfMemory(error)) throw error;
    }
    taken = pool.stats().reservedBytes;
    pool.freeAll();
    pool.emptyCache();
    if (taken >= LIMIT / 4 && taken <= LIMIT / 2) return;
  }
  throw new Error(`the headroom left ${formatSize(LIMIT / 2)} to take, and the pool took ${formatSize(taken)}`);
}

export const CHECKS: readonly Check[] = [
  { name: 'kernels', run: kernels },
  { name: 'splits', run: splits },
  { name: 'stitched buffer', needsVirtualMemory: true, run: stitchedBuffer },
  { name: 'streams', run: streams },
  { name: 'pinned copies', run: pinnedCopies },
  { name: 'emptyCache', run: emptyCache },
  { name: 'out of memory', run: outOfMemory },
  { name: 'compact', needsVirtualMemory: true, run: compact },
  { name: 'sleep and wake', needsVirtualMemory: true, run: sleepAndWake },
  { name: 'resize', run: resize },
  { name: 'headroom', run: headroom },
];
