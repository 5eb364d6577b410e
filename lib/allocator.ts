// Private pools, each behind an Allocator.
import './common/dispose.js';
import { perThread } from './binding/per-thread.js';
import { waitForBackground } from './binding/waits.js';
import { type AllocOptions, parseAllocOptions, toBytes } from './buffers/alloc-arguments.js';
import { allocatePlain, allocateWith } from './buffers/allocate.js';
import { type AllocAsyncOptions, allocateAsync, parseAllocAsyncOptions } from './buffers/allocate-async.js';
import { freeBuffer, revokeAll } from './buffers/any-buffer.js';
import type { DeviceBuffer } from './buffers/device-buffer.js';
import { outOfRange } from './common/errors.js';
import type { BufferInfo, Options, Size, Stats } from './common/types.js';
import { sweep } from './lifetime/tracker.js';
import { describeBuffers } from './observe/holders.js';
import { outOfMemory } from './observe/out-of-memory.js';
import type { Snapshot } from './observe/snapshot.js';
import { summarizeDropped, summarizePool } from './observe/summary.js';
import { type ConfiguredPool, changeOptions, withOptions } from './pools/configured-pool.js';
import { compactNow, emptyCacheInBackground, emptyCacheNow } from './pools/empty-cache.js';
import { applyEnvironment } from './pools/environment.js';
import { parseChanges, parseOptions } from './pools/options.js';
import { Pool } from './pools/pool.js';
import { cancelQueued } from './pools/queue.js';
import { applyPinnedLimit } from './pools/shared-pools.js';

// These hold Pools, which refer neither to an Allocator nor to its `onPressure`, so an Allocator can still be
// collected.
const openPools = perThread('private pools', () => new Set<Pool>());
const dropped = perThread('dropped allocators', () => new FinalizationRegistry<Pool>((pool) => close(pool, false)));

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
 * A private pool, with its own options and stats. Dropped, it gives its memory back as its buffers go.
 *
 * @example
 * using pool = new Allocator({ limit: '2GiB' });
 * const weights = pool.alloc('512MiB');
 */
export class Allocator {
  readonly #configured: ConfiguredPool;
  /** Settles when the latest `sleep()` or `wake()` has, and is undefined once they all have. */
  #latestChange: Promise<void> | undefined;

  constructor(options?: Options & { device?: number }) {
    const { shared, thread, device = 0 } = parseOptions(options);
    applyEnvironment();
    const pool = Pool.openPrivate(shared, device);
    this.#configured = withOptions(pool, thread);
    openPools.add(pool);
    dropped.register(this.#configured, pool); // which the resizable buffers hold too
    applyPinnedLimit(shared);
  }

  alloc(size: Size, options?: AllocOptions): DeviceBuffer {
    if (options === undefined) return allocatePlain(this.#configured, toBytes(size));
    const parsed = parseAllocOptions(options);
    checkOwnDevice(this.#configured.pool, parsed.device);
    return allocateWith(this.#configured, toBytes(size), parsed);
  }

  /**
   * As the top-level `allocAsync()`, for this pool.
   *
   * @example
   * using cache = await pool.allocAsync('64MiB', { signal: AbortSignal.timeout(2000) });
   */
  async allocAsync(size: Size, options?: AllocAsyncOptions): Promise<DeviceBuffer> {
    const parsed = parseAllocAsyncOptions(options);
    checkOwnDevice(this.#configured.pool, parsed.device);
    // The `await` holds `this`, as a collected Allocator would close its pool.
    return await allocateAsync(this.#configured, toBytes(size), parsed);
  }

  /** A buffer knows its pool, so this is the same as `buffer.free()`. */
  free(buffer: DeviceBuffer): void {
    freeBuffer(buffer);
  }

  stats(): Stats {
    return this.#configured.pool.stats();
  }

  resetPeakStats(): void {
    this.#configured.pool.resetPeaks();
  }

  /** Gives idle memory back, waiting for GPU work that still uses it. Returns the bytes. */
  emptyCache(): number {
    sweep();
    return emptyCacheNow(this.#configured.pool);
  }

  /** As `emptyCache()`, without blocking the event loop. */
  async emptyCacheAsync(): Promise<number> {
    sweep();
    this.#configured.pool.open();
    return emptyCacheInBackground(this.#configured.pool);
  }

  /**
   * As the top-level `compact()`, for this pool.
   *
   * @example
   * const pool = new Allocator({ onPressure: () => pool.compact() });
   */
  compact(): number {
    sweep();
    return compactNow(this.#configured.pool);
  }

  /**
   * Copies the live bytes to the host, and gives back all of the pool's device memory. Until `wake()` resolves, `alloc`
   * and every copy throw `ERR_INVALID_STATE`, and the pointers must not be used.
   *
   * @example
   * await pool.sleep(); // pool.stats().reservedBytes is now 0
   */
  sleep(): Promise<void> {
    return this.#inTurn(async (pool) => {
      sweep();
      await pool.afterWork(() => waitForBackground(() => pool.startSleep()));
    });
  }

  /**
   * Brings a sleeping pool's buffers back, at the same addresses. If they do not fit it rejects, and the pool sleeps on.
   *
   * @example
   * await pool.wake();
   * weights.read();
   */
  wake(): Promise<void> {
    return this.#inTurn(async (pool) => {
      sweep();
      await waitForBackground(() => pool.startWake()).catch((error: NodeJS.ErrnoException) => {
        throw error.code === 'ERR_OUT_OF_MEMORY' ? outOfMemory(pool, pool.deviceMemory(false).absentBytes, 0) : error;
      });
    });
  }

  /** Runs overlapping calls in order. It refers to `this` throughout, as a collected Allocator would close its pool. */
  #inTurn(change: (pool: Pool) => Promise<void>): Promise<void> {
    const run = async (): Promise<void> => {
      try {
        await change(this.#configured.pool);
      } finally {
        if (this.#latestChange === turn) this.#latestChange = undefined;
        this.#configured.pool.open(); // throws if it was closed meanwhile
      }
    };
    const turn: Promise<void> = this.#latestChange ? this.#latestChange.then(run, run) : run();
    this.#latestChange = turn;
    return turn.then(); // a promise of the caller's own, so that a rejection it ignores is still reported
  }

  configure(options: Options): void {
    const { shared, thread, device } = parseChanges(options);
    const { pool } = this.#configured;
    checkOwnDevice(pool, device);
    pool.reconfigure(shared);
    changeOptions(this.#configured, thread);
    applyPinnedLimit(shared);
  }

  /** This thread's buffers from this pool, the biggest first. */
  liveBuffers(): BufferInfo[] {
    return describeBuffers(this.#configured.pool);
  }

  /** Frees this thread's buffers from this pool, and returns how many. */
  freeAll(): number {
    return revokeAll(this.#configured.pool, 'freeAll');
  }

  /** As the top-level `snapshot()`, for this pool. */
  snapshot(file?: string): Snapshot {
    const { takeSnapshot } = require('./observe/snapshot.js') as typeof import('./observe/snapshot.js');
    return takeSnapshot([this.#configured.pool], file);
  }

  summary(): string {
    return [summarizePool(this.#configured.pool), ...summarizeDropped()].join('\n\n');
  }

  /** Frees this thread's buffers and gives the memory back. A buffer transferred elsewhere lives until it is freed. */
  close(): void {
    close(this.#configured.pool, true);
  }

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
