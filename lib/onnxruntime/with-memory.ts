// A session's thread cannot collect garbage or call `onPressure`, so that is done for it, before and between attempts.
import type { Origin, WorkFailure } from '../binding/native.js';
import { waitForBackground } from '../binding/waits.js';
import { relievePressure } from '../buffers/pressure.js';
import { codedError } from '../common/errors.js';
import { collectBeforeGrowth } from '../lifetime/collector.js';
import { publishRefusal } from '../observe/refusals.js';
import { attachedPool } from './attached.js';

/** The first, and one after each remedy: a young collection, a full one and `onPressure`. */
const MOST_ATTEMPTS = 4;

/** Resolves when the work that `start` gives to a session's thread is done. */
export async function withMemory(origin: Origin, start: () => number): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    const before = attachedPool(origin)?.pool;
    if (before?.collect) collectBeforeGrowth(before, 0);
    const failure = await waitForBackground<WorkFailure | undefined>(start);
    if (!failure) return;

    const error = publishRefusal(failure.refusal);
    const configured = attachedPool(origin);
    if (!error)
      throw codedError(
        'ERR_OUT_OF_MEMORY',
        'Out of memory, in a session whose allocator is closed or in another thread',
      );
    if (!configured || attempt === MOST_ATTEMPTS) throw error;
    const allocated = (): number => configured.pool.usage().allocatedBytes;
    const held = allocated();
    if (!relievePressure(configured, error.requestedBytes, () => allocated() < held)) throw error;
  }
}
