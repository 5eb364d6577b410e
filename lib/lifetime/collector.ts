// Decides when to force a collection, since buffers are too small on the heap for V8 to see a reason.

import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import type { Pool } from '../pools/pool.js';
import { compactActiveScopes } from './active-scopes.js';
import { forceCollection } from './gc.js';
import { dropsBuffers, sweep, sweepIfCollected } from './tracker.js';

const MOST_GROWTH_UNCHECKED = 2 * 1024 ** 3;
/** After a collection, the next optional one waits this many times as long as it took. */
const SPACING = 40;

/** Of freed pinned buffers' views, between collections. While a full one is not yet due, four times as much. */
const MOST_VIEWED_UNCHECKED = 64 * 1024 ** 2;

/** After a collection for a waiting request finds nothing, in milliseconds. It doubles with each such collection. */
const SHORTEST_REST = 5000;
const LONGEST_REST = 60_000;
const FEWEST_OPENED_TO_COLLECT = 128;

const nextDue = { minor: 0, full: 0 };
const rest = { until: 0, length: 0 };
let openedToCollect = FEWEST_OPENED_TO_COLLECT;
/** What freed buffers' views still held after the latest collection of each kind. */
const viewedAfter = { minor: 0, full: 0 };

function force(kind: 'minor' | 'full'): boolean {
  compactActiveScopes();
  const start = performance.now();
  const forced = forceCollection(kind);
  const end = performance.now();
  nextDue[kind] = end + (end - start) * SPACING;
  viewedAfter[kind] = viewedAfter.minor = native.freedViewBytes();
  return forced;
}

/** Returns false if this thread has nothing that a collection could give the pool. */
export function collectNow(pool: Pool, kind: 'minor' | 'full'): boolean {
  if (!pool.collect && !(pool.pinned && native.freedViewBytes() > 0)) return false;
  if (force(kind)) pool.countForcedCollection();
  sweep();
  return true;
}

/** Blocks until the other threads have collected. Returns false if none holds memory that the pool could use. */
export function collectInEveryThread(pool: Pool): boolean {
  return native.askOthersToCollect(pool.open(), true);
}

/** A wait can last for any time, so collections that find nothing become rare. Undefined if none is due. */
function collectUnlessResting(): { forced: boolean; found: boolean } | undefined {
  const now = performance.now();
  if (now < Math.max(nextDue.full, rest.until)) return undefined;
  const forced = force('full');
  const found = sweep().collectedBytes > 0;
  const sameWait = now < rest.until + rest.length;
  rest.length = found ? 0 : Math.min(LONGEST_REST, Math.max(SHORTEST_REST, sameWait ? 2 * rest.length : 0));
  rest.until = performance.now() + rest.length;
  return { forced, found };
}

/** For a request that is waiting for memory. Returns whether this thread found any dropped buffer. */
export function collectWhileWaiting(pool: Pool): boolean {
  native.askOthersToCollect(pool.open(), false);
  const outcome = pool.collect ? collectUnlessResting() : undefined;
  if (outcome?.forced) pool.countForcedCollection();
  return outcome?.found ?? false;
}

perThread('collection requests', () => {
  const collectForOthers = (urgent: boolean): void => {
    if (!urgent) {
      collectUnlessResting();
      return;
    }
    force('full');
    sweep();
  };
  native.onCollectionRequest(() => native.answerCollectionRequest(collectForOthers));
});

/** Called before a shared buffer is opened. Each holds a file, and no pool's growth would show that they pile up. */
export function collectBeforeOpening(collects: boolean): void {
  let open = native.countOpened(false);
  openedToCollect = Math.min(openedToCollect, Math.max(FEWEST_OPENED_TO_COLLECT, 2 * open));
  if (open < openedToCollect) return;
  open = native.countOpened(true);
  for (const kind of ['minor', 'full'] as const) {
    if (!collects || open <= openedToCollect / 2) break;
    force(kind);
    sweep();
    open = native.countOpened(true);
  }
  openedToCollect = Math.max(FEWEST_OPENED_TO_COLLECT, 2 * open);
}

function viewedSince(kind: 'minor' | 'full'): number {
  const bytes = native.freedViewBytes();
  viewedAfter[kind] = Math.min(viewedAfter[kind], bytes);
  return bytes - viewedAfter[kind];
}

/** Called before the pinned pool grows, so that a loop over `bytes` holds a bounded amount. */
export function collectFreedViews(pool: Pool): void {
  if (viewedSince('minor') < MOST_VIEWED_UNCHECKED) return;
  collectNow(pool, 'minor');
  if (viewedSince('full') >= MOST_VIEWED_UNCHECKED * (performance.now() >= nextDue.full ? 1 : 4))
    collectNow(pool, 'full');
}

/** Finds what has been dropped, and the views of freed buffers that are gone, before the caches are emptied. */
export function collectBeforeRelease(): void {
  if (native.freedViewBytes() > 0) force('minor');
  if (native.freedViewBytes() > 0) force('full');
  sweepIfCollected();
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
  if (dropsBuffers() && collectedBytes < growth / 2 && performance.now() >= nextDue.full) collectNow(pool, 'full');
  pool.baselineBytes = pool.usage().allocatedBytes;
}
