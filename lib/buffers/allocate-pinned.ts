// Turns a request into a pinned buffer.

import { native } from '../binding/native.js';
import { scopes } from '../lifetime/active-scopes.js';
import { notesBySlot, notesFor } from '../lifetime/notes.js';
import { acquirePinnedTracker, type PinnedTracker, recyclePinnedTracker } from '../lifetime/tracker.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { CLOSED } from '../pools/pool.js';
import { serveMiss } from './miss.js';
import { PinnedBuffer } from './pinned-buffer.js';

const { hot, hotBytes, allocateCached } = native;

function tryCache(pool: number, bytes: number): PinnedTracker | undefined {
  const tracker = acquirePinnedTracker();
  hot[0] = tracker.slot;
  hot[1] = pool;
  hot[2] = -1;
  hotBytes[0] = bytes;
  allocateCached();
  if (hot[0] >= 0) return tracker;
  recyclePinnedTracker(tracker);
  return undefined;
}

export function allocatePinned(configured: ConfiguredPool, bytes: number): PinnedBuffer {
  const { pool } = configured;
  // The notes come first, since capturing a stack can run the program's code, which could close the pool.
  const notes = notesFor(bytes, undefined, configured.options.captureStacks);
  const cached = pool.id === CLOSED ? undefined : tryCache(pool.id, bytes);
  const tracker = cached ?? (serveMiss(configured, bytes, {}) as PinnedTracker);
  const buffer = PinnedBuffer.of(tracker, bytes, pool.origin);
  if (notes) notesBySlot.set(tracker.slot, notes);
  if (scopes.open !== 0) scopes.adopt(buffer);
  return buffer;
}
