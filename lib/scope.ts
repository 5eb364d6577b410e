// Scopes: whatever is allocated while a function runs, awaits included, is freed when it ends.

import { freeBuffer, isLive, needsFreeing, type PooledBuffer } from './buffers/any-buffer.js';
import { freeTracked, parentOf } from './buffers/device-buffer.js';
import { checkBoolean, checkOptions, wrongType } from './common/errors.js';
import { runOutsideScopes, Scope } from './lifetime/active-scopes.js';
import { collectBeforeRelease } from './lifetime/collector.js';
import { type Follower, follow, isGenerator } from './lifetime/generators.js';
import { reachableFrom } from './lifetime/reachable.js';
import { kept } from './lifetime/tracker.js';
import { markRecording } from './observe/record.js';
import { emptyCacheInBackground, emptyCacheNow } from './pools/empty-cache.js';
import type { Pool } from './pools/pool.js';

/** What a scope's result keeps from being freed. A plain value keeps nothing. */
function sparedBy(result: unknown): Set<object> | undefined {
  if (typeof result !== 'object' && typeof result !== 'function') return undefined;
  const spared = reachableFrom(result);
  for (const value of spared) spared.add(parentOf(value) ?? value);
  return spared;
}

/** Frees the scope's buffers, but for those in `result`. Returns the private pools that it used. */
function end(ending: Scope, result: unknown): Pool[] {
  const { held, pools, parent } = ending.end();
  for (const pool of pools) parent?.addPool(pool);
  const spared = held.some(needsFreeing) ? sparedBy(result) : undefined;
  for (const buffer of held) {
    if (kept.has(buffer)) continue;
    if (spared?.has(buffer)) parent?.add(buffer);
    else if (!freeTracked(buffer, 'scope') && isLive(buffer as PooledBuffer)) freeBuffer(buffer, 'scope');
  }
  if (!parent || parent.ended) markRecording();
  return pools;
}

function emptyNow(pools: Pool[]): void {
  collectBeforeRelease();
  // A subscriber to one pool's release event may close the next pool.
  for (const pool of [undefined, ...pools]) if (!pool?.forgotten) emptyCacheNow(pool);
}

function emptyLater(pools: Pool[]): Promise<unknown> {
  collectBeforeRelease();
  return Promise.all([undefined, ...pools].map((pool) => emptyCacheInBackground(pool)));
}

async function endLater(ending: Scope, pending: PromiseLike<unknown>, emptyCache: boolean): Promise<unknown> {
  let result: unknown;
  try {
    result = await pending;
    return result;
  } finally {
    const pools = end(ending, result);
    if (emptyCache) await emptyLater(pools);
  }
}

/** Keeps a scope open until its generator finishes. What the generator yields is spared, as a result is. */
function followerFor(open: Scope, emptyCache: boolean): Follower {
  open.watch();
  return {
    run: (step) => open.run(step),
    yielded(value) {
      const spared = sparedBy(value);
      if (spared) open.passOn((buffer) => spared.has(buffer));
    },
    finished(result, async) {
      const pools = end(open, result);
      if (!emptyCache) return undefined;
      return async ? emptyLater(pools) : void emptyNow(pools);
    },
  };
}

/**
 * Runs `fn`, and frees every buffer allocated or claimed meanwhile, awaits included, when it returns, throws or
 * settles. That covers device and pinned buffers from any pool. Scopes can nest and overlap.
 *
 * - Buffers marked `keep()` are spared. So are those in the result, which pass to the enclosing scope, if any.
 * - The result is searched through arrays, maps, sets and own enumerable data properties. A buffer behind a getter, a
 *   `#private` field, a closure or more than 10,000 proxies is not found, and needs `keep()`.
 * - If `fn` is or returns a generator, sync or async, the scope lasts until that finishes or its loop is left. What it
 *   yields is spared, as a result is. If it is dropped half way, its buffers go to the collector.
 * - The collector takes nothing that an open scope holds, so in a long loop open a scope for each pass.
 * - What a callback allocates after its scope has ended belongs to no scope.
 *
 * @param options.emptyCache Whether to end by emptying the caches of the default and pinned pools, and of the private
 *   pools that the scope allocated from. A synchronous scope then blocks as {@link emptyCache} does, and an async one
 *   does not. Default: `false`.
 * @returns What `fn` returns. What it throws is thrown on.
 * @example
 * const logits = await scope(async () => model.run(await upload(batch)));
 */
export function scope<T>(fn: () => T, options?: { emptyCache?: boolean }): T {
  if (typeof fn !== 'function') throw wrongType('fn', 'a function', fn);
  const { emptyCache: given = false } = checkOptions(options, ['emptyCache']);
  const emptyCache = checkBoolean(given, 'emptyCache');
  const started = new Scope(needsFreeing);
  let result: T | undefined;
  let lasting: unknown;
  try {
    const returned = started.run(fn);
    if (typeof (returned as PromiseLike<unknown> | undefined)?.then === 'function') {
      lasting = endLater(started, returned as PromiseLike<unknown>, emptyCache);
    } else if (isGenerator(returned)) {
      lasting = follow(returned, followerFor(started, emptyCache));
    }
    result = returned; // set after reading `then`, which may throw: a scope that throws spares no buffer
    return (lasting ?? result) as T;
  } finally {
    if (lasting === undefined) {
      const pools = end(started, result);
      if (emptyCache) emptyNow(pools);
    }
  }
}

/**
 * Runs `fn` outside every {@link scope}. What it allocates, awaits and timers included, is left to `free` or the
 * collector. Use it to start work that several requests share.
 *
 * @returns What `fn` returns.
 * @example
 * timer ??= unscoped(() => setTimeout(runBatch, 5)); // the batch outlives the request that started it
 */
export function unscoped<T>(fn: () => T): T {
  if (typeof fn !== 'function') throw wrongType('fn', 'a function', fn);
  return runOutsideScopes(fn);
}
