// Publishes the out-of-memory error for each request of ONNX Runtime's that failed, on whichever thread it was made.
import type { Origin, Refusal } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { onRefusal } from '../pools/feed.js';
import type { Pool } from '../pools/pool.js';
import { type OutOfMemoryError, outOfSessionMemory } from './out-of-memory.js';

const pools = perThread('pools with refusals', () => new Map<string, Pool>());

const keyOf = ({ backend, device }: Origin, poolKey: number): string => `${backend} ${device} ${poolKey}`;

/** Returns the error, unless this thread has not attached the pool, or it has closed. */
export function publishRefusal(refusal: Refusal | undefined): OutOfMemoryError | undefined {
  const pool = refusal && pools.get(keyOf(refusal.stats, refusal.key));
  if (!pool || (!pool.shared && (pool.forgotten || pool.stale))) return undefined;
  return outOfSessionMemory(pool, refusal.bytes, refusal.stats);
}

/** From now on, this thread publishes the failures of the pool that it has attached. */
export function listenForRefusals(pool: Pool): void {
  onRefusal(publishRefusal);
  for (const [key, each] of pools) if (!each.shared && each.forgotten) pools.delete(key);
  pools.set(keyOf(pool.origin, pool.key), pool);
}
