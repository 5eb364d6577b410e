// Publishes the out-of-memory error for each request of ONNX Runtime's that failed, on whichever thread it was made.
import type { Refusal } from '../binding/native.js';
import { onRefusal } from '../pools/feed.js';
import type { Pool } from '../pools/pool.js';
import { noteAttached, poolsWithModels } from './models.js';
import { type OutOfMemoryError, outOfSessionMemory } from './out-of-memory.js';

/** Returns the error, unless this thread has not attached the pool, or it has closed. */
export function publishRefusal(refusal: Refusal | undefined): OutOfMemoryError | undefined {
  if (!refusal) return undefined;
  const { backend, device } = refusal.stats;
  const pool = poolsWithModels().find(
    ({ key, origin }) => key === refusal.key && origin.backend === backend && origin.device === device,
  );
  return pool && outOfSessionMemory(pool, refusal);
}

/** From now on, this thread publishes the failures of the pool that it has attached. */
export function listenForRefusals(pool: Pool): void {
  onRefusal(publishRefusal);
  noteAttached(pool);
}
