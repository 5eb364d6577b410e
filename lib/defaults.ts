// The default allocators: one for each device, and one for pinned memory, shared by every thread of the process.

import { closeAllAllocators } from './allocator.js';
import { finishStreamWaits } from './binding/waits.js';
import { claimTransferred, openSharedToken } from './buffers/adopt.js';
import { type AllocOptions, parseAllocOptionsOrStream, toBytes } from './buffers/alloc-arguments.js';
import { allocateOnStream, allocatePlain, allocateWith } from './buffers/allocate.js';
import { type AllocAsyncOptions, allocateAsync, parseAllocAsyncOptions } from './buffers/allocate-async.js';
import { allocatePinned } from './buffers/allocate-pinned.js';
import { freeAllOf, freeBuffer, revokeAll } from './buffers/any-buffer.js';
import { type DeviceBuffer, freeTracked } from './buffers/device-buffer.js';
import type { PinnedBuffer } from './buffers/pinned-buffer.js';
import { checkDevice } from './common/errors.js';
import type { BufferInfo, DeviceInfo, Options, SharedToken, Size, Stats, TransferToken } from './common/types.js';
import { collectBeforeRelease } from './lifetime/collector.js';
import { describeBuffers, findOrphans } from './observe/holders.js';
import type { Snapshot } from './observe/snapshot.js';
import { summarizeDropped, summarizeModels, summarizePinned, summarizePool } from './observe/summary.js';
import { compactNow, emptyCacheInBackground, emptyCacheNow } from './pools/empty-cache.js';
import { checkShared, parseChanges } from './pools/options.js';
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
import { closeAllStreams, deviceOf, isStream } from './streams/stream.js';

const poolOn = (device: unknown): Pool => defaultPool(checkDevice(device)).pool;

/**
 * Allocates device memory from a default pool. `alloc(0)` gives an empty buffer with a null pointer.
 *
 * Bytes that nobody wrote read as zero through every call of this package, until the buffer's address is read. A kernel
 * that needs zeros needs `zero: true`.
 *
 * When memory is short, cached memory makes way, including that of this process's other pools on the device. The call
 * may then block until GPU work on freed memory has ended. After that it has every thread collect its unreachable buffers, calls
 * {@link Options.onPressure | onPressure}, and only then throws.
 *
 * @throws `ERR_OUT_OF_MEMORY` if it does not fit, `ERR_STREAM_CLOSED` if `stream` is closed, or `ERR_INVALID_STATE`
 *   while `stream` captures a graph, or after a failed {@link compact} that cannot yet be undone.
 * @example
 * using weights = alloc('256MiB', { label: 'weights' });
 * using counts = alloc(4096, { zero: true });
 */
export function alloc(size: Size, options?: AllocOptions): DeviceBuffer {
  const bytes = toBytes(size);
  return options === undefined ? allocatePlain(defaultPool(0), bytes) : allocWith(bytes, options);
}

function allocWith(bytes: number, options: unknown): DeviceBuffer {
  const parsed = parseAllocOptionsOrStream(options);
  if (isStream(parsed)) return allocateOnStream(defaultPool(deviceOf(parsed)), bytes, parsed);
  const { device, stream } = parsed;
  return allocateWith(defaultPool(device ?? (stream ? deviceOf(stream) : 0)), bytes, parsed);
}

/**
 * As {@link alloc}, but when memory is short it waits for some, without blocking the event loop.
 *
 * - Each pool has one queue for all threads, first come first served: a small request waits behind a large one even if
 *   it would fit. `alloc` does not queue, so it can take the memory first.
 * - The wait ends when a thread, another pool or another process gives up enough memory, and the GPU has finished with
 *   it.
 * - While a request is first in the queue and short, the collector and `onPressure` get a turn at growing intervals.
 * - A waiting request keeps the process alive. Its buffer joins the caller's {@link scope}.
 * - There is no time limit. Give it a `signal` where the memory may never come: when others hold the device for good,
 *   or when tasks keep one buffer while they wait for a second.
 *
 * @throws The signal's reason if that aborts. `ERR_OUT_OF_MEMORY` if it could never fit: the size, in whole 2 MiB
 *   pages, exceeds `limit`, or the device less `headroom`. `ERR_STREAM_CLOSED` if `stream` is closed.
 *   `ERR_ALLOCATOR_CLOSED` if this thread calls {@link shutdown} meanwhile.
 * @example
 * using cache = await allocAsync('64MiB', { signal: AbortSignal.timeout(2000) });
 */
export async function allocAsync(size: Size, options?: AllocAsyncOptions): Promise<DeviceBuffer> {
  const bytes = toBytes(size);
  const parsed = parseAllocAsyncOptions(options);
  const { device, stream } = parsed;
  return await allocateAsync(defaultPool(device ?? (stream ? deviceOf(stream) : 0)), bytes, parsed);
}

/**
 * Allocates page-locked host memory, whose unwritten bytes read as zero, as for {@link alloc}. It is cached like device memory, counted by
 * {@link pinnedStats} and capped by {@link Options.pinnedLimit | pinnedLimit}. It uses a context that the package
 * already has, or else creates device 0's.
 *
 * @throws `ERR_OUT_OF_MEMORY` if it does not fit, after the same remedies as {@link alloc}.
 * @example
 * using staging = allocPinned('16MiB');
 * staging.write(pixels);
 * await images.writeAsync(staging);
 */
export function allocPinned(size: Size): PinnedBuffer {
  const bytes = toBytes(size);
  return allocatePinned(pinnedPool(), bytes);
}

/**
 * Returns a buffer to its pool's cache, as `buffer.free()` does. It never waits for the GPU.
 *
 * @throws `ERR_BUFFER_FREED` if it is already freed, or a `TypeError` for a view.
 * @example
 * const buffer = alloc('1MiB');
 * free(buffer);
 */
export function free(buffer: DeviceBuffer | PinnedBuffer): void {
  if (!freeTracked(buffer)) freeBuffer(buffer);
}

/**
 * The figures of one device's default pool.
 *
 * @example
 * const { allocatedBytes, reservedBytes } = stats();
 */
export function stats(device = 0): Stats {
  return poolOn(device).stats();
}

/**
 * The figures of the pinned pool.
 *
 * @example
 * console.log(pinnedStats().peakReservedBytes);
 */
export function pinnedStats(): Stats {
  return readPinnedStats();
}

/**
 * Sets the peaks in {@link stats} to the current values, for one device's default pool.
 *
 * @example
 * resetPeakStats();
 * step();
 * console.log(stats().peakAllocatedBytes);
 */
export function resetPeakStats(device = 0): void {
  poolOn(device).resetPeaks();
}

/**
 * Gives the idle memory of the default and pinned pools back to the driver. It blocks until GPU work on that memory has
 * ended, so a server should use {@link emptyCacheAsync}.
 *
 * @returns The bytes given back.
 * @example
 * model.dispose();
 * console.log(`${emptyCache()} bytes are free for other libraries`);
 */
export function emptyCache(): number {
  collectBeforeRelease();
  return emptyCacheNow();
}

/**
 * As {@link emptyCache}, without blocking the event loop for the GPU or the driver.
 *
 * @returns The bytes given back.
 * @example
 * const released = await emptyCacheAsync();
 */
export async function emptyCacheAsync(): Promise<number> {
  collectBeforeRelease();
  return emptyCacheInBackground();
}

/**
 * As {@link emptyCache}, and then also gives back the idle pages of physical memory that live buffers hold on to. Every
 * address and byte stays as it is. Without virtual memory it only empties the cache.
 *
 * It blocks, and waits for the whole device and its `peers` before it moves anything. No other thread may use the
 * pointers of this thread's buffers meanwhile. It leaves alone what another thread's buffer, a transferred buffer or a
 * native caller's memory touches. It skips a device on which it can see a graph capture.
 *
 * @returns The bytes given back.
 * @throws `ERR_INVALID_STATE` if another process takes the room while buffers are being moved, or `ERR_CUDA` if the
 *   driver keeps refusing. The bytes are then safe on the host, and addresses that were read earlier are not mapped.
 *   Reading `ptr`, a copy, `alloc` and `compact()` each put the buffers back first, or throw.
 * @example
 * configure({ onPressure: () => compact() });
 */
export function compact(): number {
  collectBeforeRelease();
  return compactNow();
}

/**
 * Sets options on the default pools, for the whole process: on every device, unless `device` names one. Options that
 * are left out keep their values.
 *
 * @throws `ERR_INVALID_STATE` if `backend`, `virtualMemory` or `peers` would change while memory is reserved.
 * @example
 * configure({ limit: '80%', idleTimeout: 30_000 });
 * configure({ device: 1, limit: '4GiB' });
 */
export function configure(options: Omit<Options, 'sleepAfter'> & { device?: number }): void {
  configureSharedPools(checkShared(parseChanges(options)));
}

/**
 * Lists the devices, without creating a context on any. The `host` backend has one.
 *
 * @example
 * for (const { name, totalBytes } of devices()) console.log(name, totalBytes);
 */
export function devices(): DeviceInfo[] {
  return listDevices();
}

/**
 * A table for people: a pool's figures, what else holds the device, its models, and this thread's biggest holders by
 * label or call site. It also lists the tokens that nobody has claimed, and the dropped buffers that the collector must leave alone.
 *
 * @param device The device whose default pool to show. Without it: every device in use, the models in Allocators,
 *   pinned memory, and the buffers that this thread dropped and left to the collector.
 * @example
 * console.log(summary());
 */
export function summary(device?: number): string {
  if (device !== undefined) return [summarizePool(poolOn(device)), ...findOrphans(poolOn(device)).lines].join('\n');
  const inUse = defaultPoolsInUse();
  const pools = (inUse.length > 0 ? inUse : [poolOn(0)]).map(summarizePool);
  return [...pools, ...summarizeModels(), ...summarizePinned(), ...summarizeDropped('all')].join('\n\n');
}

/**
 * The default pools' address maps at this moment, in the format of PyTorch's memory snapshots.
 *
 * @param file Where to write them too: as JSON if the name ends in `.json`, and otherwise as a pickle.
 * @throws The error of `fs.writeFileSync` if the file cannot be written.
 * @example
 * snapshot('memory.pickle');
 */
export function snapshot(file?: string): Snapshot {
  const { takeSnapshot } = require('./observe/snapshot.js') as typeof import('./observe/snapshot.js');
  return takeSnapshot(defaultPoolsInUse(), file);
}

/**
 * Describes this thread's buffers in the default and pinned pools, the biggest first.
 *
 * @example
 * console.table(liveBuffers(), ['byteLength', 'label']);
 */
export function liveBuffers(): BufferInfo[] {
  return describeBuffers('shared');
}

/**
 * Frees this thread's buffers in the default and pinned pools, including those marked `keep()` and those that it
 * dropped. It also frees the unclaimed tokens from this thread's `transfer()` and, on the main thread, from workers that
 * have ended. The memory stays cached.
 *
 * @returns How many buffers it freed.
 * @example
 * afterEach(() => freeAll());
 */
export function freeAll(): number {
  return freeAllOf('shared');
}

/**
 * Takes over a buffer from {@link DeviceBuffer.transfer}, once, in any thread of the process. Nothing is copied.
 *
 * @throws `ERR_BUFFER_FREED` if the token has been claimed, or its buffer was freed by {@link freeAll}, by the
 *   main thread's {@link shutdown}, or as the worker that it was meant for ended.
 * @example
 * parentPort.on('message', (token) => {
 *   using batch = claim(token);
 *   train(batch.ptr);
 * });
 */
export function claim(token: TransferToken): DeviceBuffer {
  return claimTransferred(token);
}

/**
 * Opens a buffer from another process's {@link DeviceBuffer.share}. Both processes must be one user's on one machine
 * and, in containers, share the PID and IPC namespaces. Nothing orders their work on the buffer.
 *
 * The memory counts only in the owner's `stats()` and `limit`. Freeing the result ends only this process's access. Once
 * the owner's process has ended, `ptr`, copies and fills throw `ERR_BUFFER_FREED`; on the
 * `host` backend the bytes stay.
 *
 * @param options.device The device to open it on: the owner's GPU, which is the default, or one that can be its peer.
 * @throws `ERR_BUFFER_FREED` if the owner has freed the buffer or ended, or a `RangeError` if this process cannot see
 *   that GPU.
 * @example
 * process.on('message', (token) => serve(openShared(token)));
 */
export function openShared(token: SharedToken, options?: { device?: number }): DeviceBuffer {
  return openSharedToken(token, options);
}

/**
 * Frees this thread's buffers, closes its allocators and streams, empties the caches, and releases each device's
 * context unless something still holds memory there. On the main thread it also frees transferred buffers that nobody
 * has claimed. It blocks until pending copies, and GPU work on that memory, have ended.
 *
 * Options stay, and the next `alloc` starts afresh. There is no need to call it before exit.
 *
 * @returns The bytes of the buffers that are still live: other threads', native callers' and ONNX Runtime's.
 * @example
 * if (shutdown() === 0) console.log('no buffer is left');
 */
export function shutdown(): number {
  cancelQueued();
  finishStreamWaits();
  revokeAll('all', 'shutdown');
  closeAllStreams();
  closeAllAllocators();
  collectBeforeRelease();
  return shutDownSharedPools();
}
