// Publishes the out-of-memory error for each request of ONNX Runtime's that failed, on whichever thread it was made.
import { native, type Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import type { Pool } from '../pools/pool.js';
import { type OutOfMemoryError, outOfSessionMemory } from './out-of-memory.js';

const MOST_KEPT = 64;

const { pools, errors } = perThread('refusals', () => ({
  pools: new Map<string, Pool>(),
  errors: new Map<number, OutOfMemoryError>(),
}));

const keyOf = ({ backend, device }: Origin): string => `${backend} ${device}`;

function publishRefusals(): void {
  for (const { id, bytes, stats } of native.drainRefusals()) {
    const pool = pools.get(keyOf(stats));
    if (!pool || (!pool.shared && (pool.forgotten || pool.stale))) continue;
    errors.set(id, outOfSessionMemory(pool, bytes, stats));
    for (const oldest of [...errors.keys()].slice(0, -MOST_KEPT)) errors.delete(oldest);
  }
}

/** From now on, this thread publishes the failures of the pool that it has attached. */
export function listenForRefusals(pool: Pool): void {
  if (pools.size === 0) {
    native.onRefusal(publishRefusals);
    process.on('beforeExit', publishRefusals); // the callback does not keep the event loop alive
  }
  pools.set(keyOf(pool.origin), pool);
}

/** The error that was published for a native `Refusal`. Undefined if its pool has closed. */
export function errorOfRefusal(id: number): OutOfMemoryError | undefined {
  publishRefusals();
  return errors.get(id);
}
