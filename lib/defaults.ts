// The default allocators: one for each device, and one for pinned memory, shared by every thread of the process.

import { closeAllAllocators } from './allocator.js';
import { finishStreamWaits } from './binding/waits.js';
import { type AllocOptions, parseAllocOptions, toBytes } from './buffers/alloc-arguments.js';
import { allocatePlain, allocateWith, claimTransferred } from './buffers/allocate.js';
import { type AllocAsyncOptions, allocateAsync, parseAllocAsyncOptions } from './buffers/allocate-async.js';
import { allocatePinned } from './buffers/allocate-pinned.js';
import { freeBuffer, revokeAll } from './buffers/any-buffer.js';
import { type DeviceBuffer, freeTracked } from './buffers/device-buffer.js';
import type { PinnedBuffer } from './buffers/pinned-buffer.js';
import { checkDevice, wrongType } from './common/errors.js';
import type { BufferInfo, DeviceInfo, Options, Size, Stats, TransferToken } from './common/types.js';
import { sweep } from './lifetime/tracker.js';
import { describeBuffers } from './observe/holders.js';
import type { Snapshot } from './observe/snapshot.js';
import { summarizeDropped, summarizePinned, summarizePool } from './observe/summary.js';
import { compactNow, emptyCacheInBackground, emptyCacheNow } from './pools/empty-cache.js';
import { parseChanges } from './pools/options.js';
import type { Pool } from './pools/pool.js';
import { cancelQueued } from './pools/queue.js';
import {
  configureSharedPools,
  defaultPool,
  defaultPoolsInUse,
  listDevices,
  pinnedPool,
  readPinnedStats,
  shutDownSharedPools,
} from './pools/shared-pools.js';
import { closeAllStreams, deviceOf } from './streams/stream.js';

const poolOn = (device: unknown): Pool => defaultPool(checkDevice(device)).pool;

/**
 * Allocates device memory, which is zeroed only with `zero: true`.
 *
 * @example
 * using weights = alloc('256MiB', { label: 'weights' });
 * using counts = alloc(4096, { zero: true });
 */
export function alloc(size: Size, options?: AllocOptions): DeviceBuffer {
  const bytes = toBytes(size);
  return options === undefined ? allocatePlain(defaultPool(0), bytes) : allocWith(bytes, options);
}

function allocWith(bytes: number, options: unknown): DeviceBuffer {
  const parsed = parseAllocOptions(options);
  const { device, stream } = parsed;
  return allocateWith(defaultPool(device ?? (stream ? deviceOf(stream) : 0)), bytes, parsed);
}

/**
 * As `alloc`, but where memory is short it waits, first come first served and without blocking the event loop. A
 * request that could never fit rejects at once.
 *
 * @example
 * using cache = await allocAsync('64MiB', { signal: AbortSignal.timeout(2000) });
 */
export async function allocAsync(size: Size, options?: AllocAsyncOptions): Promise<DeviceBuffer> {
  const bytes = toBytes(size);
  const parsed = parseAllocAsyncOptions(options);
  const { device, stream } = parsed;
  return await allocateAsync(defaultPool(device ?? (stream ? deviceOf(stream) : 0)), bytes, parsed);
}

/** Allocates page-locked host memory, which is not zeroed. */
export function allocPinned(size: Size): PinnedBuffer {
  const bytes = toBytes(size);
  return allocatePinned(pinnedPool(), bytes);
}

/** Gives a buffer back to its pool, without waiting for the GPU. A second free throws. */
export function free(buffer: DeviceBuffer | PinnedBuffer): void {
  if (!freeTracked(buffer)) freeBuffer(buffer);
}

export function stats(device = 0): Stats {
  return poolOn(device).stats();
}

export function pinnedStats(): Stats {
  return readPinnedStats();
}

export function resetPeakStats(device = 0): void {
  poolOn(device).resetPeaks();
}

/**
 * Gives back the idle memory of the default and pinned pools, waiting for GPU work that still uses it. Returns the
 * bytes.
 */
export function emptyCache(): number {
  sweep();
  return emptyCacheNow();
}

/** As `emptyCache()`, without blocking the event loop. */
export async function emptyCacheAsync(): Promise<number> {
  sweep();
  return emptyCacheInBackground();
}

/**
 * As `emptyCache()`, and then gives back the idle parts of the handles that this thread's buffers hold. Addresses and
 * bytes stay as they are. It waits for the device, and no other thread may use those buffers' pointers meanwhile.
 *
 * @example
 * configure({ onPressure: () => compact() });
 */
export function compact(): number {
  sweep();
  return compactNow();
}

/** Sets options on the default allocators, for the whole process: on every device, unless one is named. */
export function configure(options: Options & { device?: number }): void {
  configureSharedPools(parseChanges(options));
}

/** Lists the devices, without creating a context on any. */
export function devices(): DeviceInfo[] {
  return listDevices();
}

/** A table of one device's default pool, or of every device in use and pinned memory. */
export function summary(device?: number): string {
  if (device !== undefined) return summarizePool(poolOn(device));
  const inUse = defaultPoolsInUse();
  const pools = (inUse.length > 0 ? inUse : [poolOn(0)]).map(summarizePool);
  return [...pools, ...summarizePinned(), ...summarizeDropped()].join('\n\n');
}

/**
 * The default pools' address maps, in PyTorch's snapshot format. Given a file, it also writes them there: as JSON if
 * the name ends in `.json`, and otherwise as a pickle.
 */
export function snapshot(file?: string): Snapshot {
  const { takeSnapshot } = require('./observe/snapshot.js') as typeof import('./observe/snapshot.js');
  return takeSnapshot(defaultPoolsInUse(), file);
}

/** This thread's buffers in the default and pinned pools, the biggest first. */
export function liveBuffers(): BufferInfo[] {
  return describeBuffers('shared');
}

/** Frees this thread's buffers in the default and pinned pools, and returns how many. */
export function freeAll(): number {
  return revokeAll('shared', 'freeAll');
}

/** Takes over a buffer from `transfer()`, once, in any thread. */
export function claim(token: TransferToken): DeviceBuffer {
  const { transferId, label } = (token ?? {}) as Partial<TransferToken>;
  if (typeof transferId !== 'number' || !Number.isSafeInteger(transferId) || transferId < 0) {
    throw wrongType('token', 'a token from transfer()', token);
  }
  return claimTransferred(transferId, typeof label === 'string' ? label : undefined);
}

/**
 * Frees this thread's buffers, closes its allocators and streams, empties the caches, and releases each context that
 * nobody else needs. Options stay, and the next `alloc` starts afresh. Returns the bytes that others still hold.
 */
export function shutdown(): number {
  cancelQueued();
  finishStreamWaits();
  revokeAll('all', 'shutdown');
  closeAllStreams();
  closeAllAllocators();
  return shutDownSharedPools();
}
