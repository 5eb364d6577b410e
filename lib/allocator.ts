// Private pools, each behind an Allocator.
import { isStream } from './streams/stream.js';
import './common/dispose.js';
import { perThread } from './binding/per-thread.js';
import { type AllocOptions, parseAllocOptionsOrStream, toBytes } from './buffers/alloc-arguments.js';
import { allocateOnStream, allocatePlain, allocateWith } from './buffers/allocate.js';
import { type AllocAsyncOptions, allocateAsync, parseAllocAsyncOptions } from './buffers/allocate-async.js';
import { freeAllOf, freeBuffer, revokeAll } from './buffers/any-buffer.js';
import type { DeviceBuffer } from './buffers/device-buffer.js';
import { checkOptions, outOfRange, wrongType } from './common/errors.js';
import type { BufferInfo, Options, Size, Stats } from './common/types.js';
import { sweep, sweepIfCollected } from './lifetime/tracker.js';
import { describeBuffers } from './observe/holders.js';
import type { Snapshot } from './observe/snapshot.js';
import { summarizeDropped, summarizePool } from './observe/summary.js';
import { checkSignal } from './pools/abort.js';
import { type ConfiguredPool, changeOptions, withOptions } from './pools/configured-pool.js';
import { compactNow, emptyCacheInBackground, emptyCacheNow } from './pools/empty-cache.js';
import { applyEnvironment } from './pools/environment.js';
import { checkPrivate, parseChanges, parseOptions } from './pools/options.js';
import { Pool } from './pools/pool.js';
import { cancelQueued } from './pools/queue.js';
import { isInUse } from './pools/uses.js';
import { sleep, use, wake } from './sleep.js';

// These hold Pools, which refer neither to an Allocator nor to its `onPressure`, so an Allocator can still be
// collected.
const openPools = perThread('private pools', () => new Set<Pool>());
const dropped = perThread('dropped allocators', () => new FinalizationRegistry<Pool>(closeDropped));

/** A graph outlives the objects that it was captured with, so only `close()` or `shutdown()` ends a retaining pool. */
function closeDropped(pool: Pool): void {
  if (pool.retains || !openPools.has(pool)) return;
  close(pool, false);
  sweep(); // a closed pool can give up even the buffers whose addresses were read
}

function close(pool: Pool, explicit: boolean): void {
  if (!openPools.delete(pool)) return;
  cancelQueued(pool);
  if (explicit && !pool.forgotten) revokeAll(pool, 'close');
  pool.forget(explicit);
}

/** @internal */
export function closeAllAllocators(): void {
  for (const pool of openPools) close(pool, false);
}

/** @internal */
export let poolOf: (allocator: Allocator) => Pool;
/** @internal */
export let configuredPoolOf: (allocator: Allocator) => ConfiguredPool;

/**
 * A private pool on one device, with its own options and stats. When the device is short, this process's other pools on
 * it give up as much cache as it lacks.
 *
 * Close it when you are done. One that is dropped gives its cache back after the next full garbage collection, and the
 * rest as its buffers go. A pointer that outlives them both faults, and reaches no other buffer; where that cannot be
 * arranged, as on segments, a buffer whose address was read stays until {@link shutdown}.
 *
 * Once it is closed, its methods throw `ERR_ALLOCATOR_CLOSED`, except `close` and `free`.
 *
 * @example
 * using pool = new Allocator({ limit: '2GiB' });
 * const weights = pool.alloc('512MiB');
 */
export class Allocator {
  readonly #configured: ConfiguredPool;
  /** Settles when the latest `sleep()` or `wake()` has, and is undefined once they all have. */
  #latestChange: Promise<void> | undefined;

  /**
   * Opens an empty pool.
   *
   * @param options Its options, and its `device`, by default 0. Those left out come from the environment variables. Of
   *   what {@link configure} has set, it takes only `backend`.
   * @throws A `TypeError` for `pinnedLimit`, which belongs to the process.
   */
  constructor(options?: Omit<Options, 'pinnedLimit'> & { device?: number }) {
    const { shared, thread, device = 0 } = checkPrivate(parseOptions(options));
    applyEnvironment();
    const pool = Pool.openPrivate(shared, device);
    this.#configured = withOptions(pool, thread);
    openPools.add(pool);
    dropped.register(this.#configured, pool); // which the resizable buffers hold too
  }

  /**
   * As the top-level {@link cuda-allocator!alloc | alloc}, from this pool. A `device` or `stream` must be this pool's
   * device, or on it.
   *
   * @throws As `alloc` does. Also `ERR_INVALID_STATE` while a pool without `sleepAfter` is asleep, or for
   *   `shareable` on a pool with `retain`.
   * @example
   * using weights = pool.alloc('512MiB', { label: 'weights' });
   */
  alloc(size: Size, options?: AllocOptions): DeviceBuffer {
    if (options === undefined) return allocatePlain(this.#configured, toBytes(size));
    const parsed = parseAllocOptionsOrStream(options);
    if (isStream(parsed)) return allocateOnStream(this.#configured, toBytes(size), parsed);
    checkOwnDevice(this.#configured.pool, parsed.device);
    return allocateWith(this.#configured, toBytes(size), parsed);
  }

  /**
   * As the top-level {@link cuda-allocator!allocAsync | allocAsync}, from this pool.
   *
   * @throws As `allocAsync` does. Also `ERR_ALLOCATOR_CLOSED` if the pool closes meanwhile, and `ERR_INVALID_STATE` if
   *   one without `sleepAfter` is asleep or goes to sleep.
   * @example
   * using cache = await pool.allocAsync('64MiB', { signal: AbortSignal.timeout(2000) });
   */
  async allocAsync(size: Size, options?: AllocAsyncOptions): Promise<DeviceBuffer> {
    const parsed = parseAllocAsyncOptions(options);
    checkOwnDevice(this.#configured.pool, parsed.device);
    // The `await` holds `this`, as a collected Allocator would close its pool.
    return await allocateAsync(this.#configured, toBytes(size), parsed);
  }

  /**
   * The same as {@link DeviceBuffer.free | buffer.free()}, since a buffer knows its pool.
   *
   * @example
   * pool.free(weights);
   */
  free(buffer: DeviceBuffer): void {
    freeBuffer(buffer);
  }

  /**
   * This pool's figures.
   *
   * @example
   * const { allocatedBytes, limitBytes } = pool.stats();
   */
  stats(): Stats {
    return this.#configured.pool.stats();
  }

  /**
   * Sets the peaks in `stats()` to the current values.
   *
   * @example
   * pool.resetPeakStats();
   */
  resetPeakStats(): void {
    this.#configured.pool.resetPeaks();
  }

  /**
   * Gives this pool's idle memory back to the driver. It blocks until GPU work on that memory has ended.
   *
   * @returns The bytes given back, which is 0 with `retain`.
   * @example
   * const released = pool.emptyCache();
   */
  emptyCache(): number {
    sweepIfCollected();
    return emptyCacheNow(this.#configured.pool);
  }

  /**
   * As `emptyCache()`, without blocking the event loop.
   *
   * @returns The bytes given back.
   * @example
   * const released = await pool.emptyCacheAsync();
   */
  async emptyCacheAsync(): Promise<number> {
    sweepIfCollected();
    this.#configured.pool.open();
    return emptyCacheInBackground(this.#configured.pool);
  }

  /**
   * As the top-level {@link cuda-allocator!compact | compact}, for this pool.
   *
   * @returns The bytes given back, which is 0 with `retain`.
   * @throws As `compact` does. Also `ERR_INVALID_STATE` while a pool without `sleepAfter` is asleep.
   * @example
   * const pool = new Allocator({ onPressure: () => pool.compact() });
   */
  compact(): number {
    sweepIfCollected();
    return compactNow(this.#configured.pool);
  }

  /** Whether the pool is asleep, or on its way to or from that. */
  get asleep(): boolean {
    return this.#configured.pool.asleep;
  }

  /**
   * Calls `fn` with the pool awake, and keeps it so until `fn` settles. A pool with `sleepAfter` is woken first, without
   * blocking the event loop. That waits its turn for room, while other such pools finish their uses and go to sleep.
   *
   * @param options.signal Aborting it ends the wait, and rejects with its reason. It does not stop `fn`.
   * @throws `ERR_OUT_OF_MEMORY` if the pool could not fit beside what cannot sleep, which includes the pools of the uses
   *   that the caller is inside. `ERR_INVALID_STATE` if a pool without `sleepAfter` has been told to sleep.
   * @example
   * await pool.use(() => launchKernel(weights.ptr));
   */
  async use<T>(fn: () => T | Promise<T>, options?: { signal?: AbortSignal }): Promise<T> {
    if (typeof fn !== 'function') throw wrongType('fn', 'a function', fn);
    // The `await` holds `this`, as a collected Allocator would close its pool.
    return await use(this.#configured, fn, checkSignal(checkOptions(options, ['signal']).signal));
  }

  /**
   * Copies the live bytes to the host, and gives back all of the pool's device memory, a native caller's too. The
   * context stays. It first waits for the whole device and its `peers`, without blocking the event loop. Overlapping
   * calls of `sleep` and `wake` take effect in order.
   *
   * Uses that have begun finish first, and so do loads and runs of models. A pool with `sleepAfter` then wakes for the
   * next. For any other, later ones reject, and from then until `wake()` resolves:
   *
   * - `alloc`, `compact`, `resize`, `ptr`, `address` and every copy or fill throw `ERR_INVALID_STATE`. An address that
   *   was read earlier is not mapped.
   * - `free`, the collector, `close()` and `shutdown()` work. A transferred buffer that outlives a pool closed in its
   *   sleep can only be freed.
   * - `stats()` still counts `requestedBytes` and `liveBuffers`, while `allocatedBytes` and `reservedBytes` fall to 0.
   *
   * @throws `ERR_INVALID_STATE` inside a `use` of this pool, or if it has `retain`, has no virtual memory, or has a live buffer that is shareable
   *   or reached `splitThreshold` or `recycleThreshold`. `ERR_CUDA` if it can see a graph capture. The pool is then
   *   awake, or else as after a failed {@link cuda-allocator!compact | compact}.
   * @example
   * await pool.sleep(); // pool.stats().reservedBytes is now 0
   */
  sleep(): Promise<void> {
    return this.#inTurn(sleep);
  }

  /**
   * Brings a sleeping pool's buffers back, at the same addresses, without blocking the event loop.
   *
   * @throws `ERR_OUT_OF_MEMORY` if they do not fit the device, `limit` or `headroom`, even after a collection and
   *   `onPressure`. The pool then sleeps on, and loses nothing.
   * @example
   * await pool.wake();
   * weights.read();
   */
  wake(): Promise<void> {
    return this.#inTurn(wake);
  }

  /** Runs overlapping calls in order. It refers to `this` throughout, as a collected Allocator would close its pool. */
  #inTurn(change: (configured: ConfiguredPool) => Promise<void>): Promise<void> {
    // An earlier sleep() would be waiting for this very use.
    if (isInUse(this.#configured.pool.key)) return change(this.#configured);
    const run = async (): Promise<void> => {
      try {
        await change(this.#configured);
      } finally {
        if (this.#latestChange === turn) this.#latestChange = undefined;
        this.#configured.pool.open(); // throws if it was closed meanwhile
      }
    };
    const turn: Promise<void> = this.#latestChange ? this.#latestChange.then(run, run) : run();
    this.#latestChange = turn;
    return turn.then(); // a promise of the caller's own, so that a rejection it ignores is still reported
  }

  /**
   * Changes this pool's options. Those left out keep their values.
   *
   * @throws `ERR_INVALID_STATE` if `backend`, `virtualMemory`, `peers` or `retain` would change while memory is
   *   reserved.
   * @example
   * pool.configure({ limit: '1GiB' });
   */
  configure(options: Omit<Options, 'pinnedLimit'>): void {
    const { shared, thread, device } = checkPrivate(parseChanges(options));
    const { pool } = this.#configured;
    checkOwnDevice(pool, device);
    pool.reconfigure(shared);
    changeOptions(this.#configured, thread);
  }

  /**
   * Describes this thread's buffers from this pool, the biggest first.
   *
   * @example
   * console.table(pool.liveBuffers(), ['byteLength', 'label']);
   */
  liveBuffers(): BufferInfo[] {
    return describeBuffers(this.#configured.pool);
  }

  /**
   * As the top-level {@link cuda-allocator!freeAll | freeAll}, for this pool.
   *
   * @returns How many buffers it freed.
   * @example
   * afterEach(() => pool.freeAll());
   */
  freeAll(): number {
    return freeAllOf(this.#configured.pool);
  }

  /**
   * As the top-level {@link cuda-allocator!snapshot | snapshot}, for this pool.
   *
   * @example
   * pool.snapshot('memory.pickle');
   */
  snapshot(file?: string): Snapshot {
    const { takeSnapshot } = require('./observe/snapshot.js') as typeof import('./observe/snapshot.js');
    return takeSnapshot([this.#configured.pool], file);
  }

  /**
   * As the top-level {@link cuda-allocator!summary | summary}, for this pool.
   *
   * @example
   * console.log(pool.summary());
   */
  summary(): string {
    return [summarizePool(this.#configured.pool), ...summarizeDropped(this.#configured.pool)].join('\n\n');
  }

  /**
   * Frees this thread's buffers from this pool, and gives the memory back to the driver. A buffer that was transferred
   * lives until it is freed. A second call does nothing.
   *
   * It blocks until GPU work on that memory has ended. With `retain` it waits for the whole device, as a graph may
   * still be running, unless it can see a capture.
   *
   * @example
   * pool.close();
   */
  close(): void {
    close(this.#configured.pool, true);
  }

  /** Calls `close()`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }

  static {
    poolOf = (allocator) => allocator.#configured.pool;
    configuredPoolOf = (allocator) => allocator.#configured;
  }
}

function checkOwnDevice({ origin }: Pool, device: number | undefined): void {
  if (device !== undefined && device !== origin.device)
    throw outOfRange('device', `this allocator's, ${origin.device}`, device);
}
