// Decides when to force a collection, since buffers are too small on the heap for V8 to see a reason.

import type { Sweep } from '../binding/native.js';
import type { Pool } from '../pools/pool.js';
import { compactActiveScopes } from './active-scopes.js';
import { forceCollection } from './gc.js';
import { dropsBuffers, sweep } from './tracker.js';

const MOST_GROWTH_UNCHECKED = 2 * 1024 ** 3;
/** After a collection, the next optional one waits this many times as long as it took. */
const SPACING = 40;

const nextDue = { minor: 0, full: 0 };

function force(kind: 'minor' | 'full'): boolean {
  compactActiveScopes();
  const start = performance.now();
  const forced = forceCollection(kind);
  const end = performance.now();
  nextDue[kind] = end + (end - start) * SPACING;
  return forced;
}

export function collect(pool: Pool, kind: 'minor' | 'full'): Sweep {
  if (force(kind)) pool.countForcedCollection();
  return sweep(pool);
}

/** Called before a pool grows, so that dropped buffers need not fill the device before they are found. */
export function collectBeforeGrowth(pool: Pool, bytes: number): void {
  const { allocatedBytes, limitBytes } = pool.usage();
  pool.baselineBytes = Math.min(pool.baselineBytes, allocatedBytes);
  const growth = allocatedBytes - pool.baselineBytes;
  // While a young collection is not yet due, the pool may fill most of its limit. Otherwise a fast loop on a small
  // device would spend its time collecting.
  const share = performance.now() >= nextDue.minor ? 1 / 2 : 15 / 16;
  if (growth === 0 || growth + bytes <= Math.min(MOST_GROWTH_UNCHECKED, limitBytes * share)) return;

  const forced = force('minor');
  const { collectedBytes } = sweep();
  if (forced && collectedBytes > 0) pool.countForcedCollection();
  if (dropsBuffers() && collectedBytes < growth / 2 && performance.now() >= nextDue.full) collect(pool, 'full');
  pool.baselineBytes = pool.usage().allocatedBytes;
}
