// Publishes the out-of-memory error for each request of ONNX Runtime's that failed, on whichever thread it was made.
import type { Origin, Refusal } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { onRefusal } from '../pools/feed.js';
import type { Pool } from '../pools/pool.js';
import { type OutOfMemoryError, outOfSessionMemory } from './out-of-memory.js';

const pools = perThread('pools with refusals', () => new Map<string, Pool>());

const keyOf = ({ backend, device }: Origin): string => `${backend} ${device}`;

/** Returns the error, unless this thread has not attached the pool, or it has closed. */
export function publishRefusal(refusal: Refusal | undefined): OutOfMemoryError | undefined {
  const pool = refusal && pools.get(keyOf(refusal.stats));
  if (!pool || (!pool.shared && (pool.forgotten || pool.stale))) return undefined;
  return outOfSessionMemory(pool, refusal.bytes, refusal.stats);
}

/** From now on, this thread publishes the failures of the pool that it has attached. */
export function listenForRefusals(pool: Pool): void {
  onRefusal(publishRefusal);
  pools.set(keyOf(pool.origin), pool);
}
