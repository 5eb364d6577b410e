// Scopes: whatever is allocated while a function runs, awaits included, is freed when it ends.

import { freeBuffer, isLive, needsFreeing, type PooledBuffer } from './buffers/any-buffer.js';
import { parentOf } from './buffers/device-buffer.js';
import { checkBoolean, checkOptions, wrongType } from './common/errors.js';
import { runOutsideScopes, Scope } from './lifetime/active-scopes.js';
import { reachableFrom } from './lifetime/reachable.js';
import { markRecording } from './observe/record.js';
import { emptyCacheInBackground, emptyCacheNow } from './pools/empty-cache.js';
import type { Pool } from './pools/pool.js';

/** Frees the scope's buffers, but for those in `result`. Returns the private pools that it used. */
function end(ending: Scope, result: unknown): Pool[] {
  const { held, pools, parent } = ending.end();
  for (const pool of pools) parent?.addPool(pool);
  const spared = held.length > 0 ? reachableFrom(result) : undefined;
  for (const value of spared ?? []) spared?.add(parentOf(value) ?? value);
  for (const buffer of held) {
    if (spared?.has(buffer)) parent?.add(buffer);
    else if (isLive(buffer as PooledBuffer)) freeBuffer(buffer, 'scope');
  }
  if (!parent || parent.ended) markRecording();
  return pools;
}

async function endLater(ending: Scope, pending: PromiseLike<unknown>, emptyCache: boolean): Promise<unknown> {
  let result: unknown;
  try {
    result = await pending;
    return result;
  } finally {
    const pools = end(ending, result);
    if (emptyCache) await Promise.all([undefined, ...pools].map((pool) => emptyCacheInBackground(pool)));
  }
}

/**
 * Runs `fn`, sync or async, and then frees every buffer that it allocated, also on a throw. Spared are buffers marked
 * `keep()` and those in its result, which pass to the enclosing scope. `emptyCache` also gives the cache back.
 *
 * @example
 * const logits = await scope(async () => model.run(await upload(batch)));
 */
export function scope<T>(fn: () => T, options?: { emptyCache?: boolean }): T {
  if (typeof fn !== 'function') throw wrongType('fn', 'a function', fn);
  const { emptyCache: given = false } = checkOptions(options, ['emptyCache']);
  const emptyCache = checkBoolean(given, 'emptyCache');
  const started = new Scope(needsFreeing);
  let result: T | undefined;
  let async = false;
  try {
    const returned = started.run(fn);
    async = typeof (returned as PromiseLike<unknown> | undefined)?.then === 'function';
    result = returned; // set after reading `then`, which may throw: a scope that throws spares no buffer
    return async ? (endLater(started, result as PromiseLike<unknown>, emptyCache) as T) : result;
  } finally {
    const pools = async ? [] : end(started, result);
    // A subscriber to one pool's release event may close the next pool.
    for (const pool of emptyCache && !async ? [undefined, ...pools] : []) {
      if (!pool?.forgotten) emptyCacheNow(pool);
    }
  }
}

/**
 * Runs `fn` outside every scope. What it allocates, awaits and timers included, is left to `free` or the collector.
 *
 * @example
 * timer ??= unscoped(() => setTimeout(runBatch, 5)); // the batch outlives the request that started it
 */
export function unscoped<T>(fn: () => T): T {
  if (typeof fn !== 'function') throw wrongType('fn', 'a function', fn);
  return runOutsideScopes(fn);
}
