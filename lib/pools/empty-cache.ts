// Gives idle memory back: a pool's or, if none is named, that of the default and pinned pools.

import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitForBackground } from '../binding/waits.js';
import { publishFeed } from './feed.js';
import { CLOSED, type Pool } from './pool.js';

export function emptyCacheNow(pool?: Pool): number {
  const released = native.emptyCache(pool?.open());
  publishFeed();
  return released;
}

export function compactNow(pool?: Pool): number {
  try {
    return native.compact(pool?.open());
  } finally {
    publishFeed();
  }
}

// Each run takes a thread, so a pool has one at a time, and the calls made meanwhile share the next.
const emptying = perThread(
  'emptying',
  () => new Map<Pool | undefined, { running: Promise<number>; next?: Promise<number> }>(),
);

export function emptyCacheInBackground(pool?: Pool): Promise<number> {
  const earlier = emptying.get(pool);
  if (earlier) {
    const again = (): Promise<number> => emptyCacheInBackground(pool);
    earlier.next ??= earlier.running.then(again, again);
    return earlier.next;
  }
  if (pool?.id === CLOSED) return Promise.resolve(0);
  const running = waitForBackground<number>(() => native.startEmptyCache(pool?.id)).finally(() =>
    emptying.delete(pool),
  );
  emptying.set(pool, { running });
  return running;
}
