// An allocation that the cache could not serve.

import { native } from '../binding/native.js';
import { collectBeforeGrowth, collectFreedViews } from '../lifetime/collector.js';
import { type Notes, nameOf } from '../lifetime/notes.js';
import { newTracker, type Tracker } from '../lifetime/tracker.js';
import { outOfMemory } from '../observe/out-of-memory.js';
import { warnIfRecordingFailed } from '../observe/record.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import type { Pool } from '../pools/pool.js';
import { streamIdOn } from '../streams/stream.js';
import type { ParsedAllocOptions } from './alloc-arguments.js';
import { relievePressure } from './pressure.js';

const LONGEST_RECORDED_LABEL = 500;

export function recordedLabel(notes: Notes | undefined): string {
  return notes ? nameOf(notes).slice(0, LONGEST_RECORDED_LABEL) : '';
}

/** Without virtual memory, a resizable buffer takes its greatest size at once. */
export function neededBytes(pool: Pool, bytes: number, { maxByteLength }: ParsedAllocOptions): number {
  return maxByteLength === undefined || pool.stats().virtualMemory ? bytes : maxByteLength;
}

export function serveMiss(
  configured: ConfiguredPool,
  bytes: number,
  options: ParsedAllocOptions,
  notes?: Notes,
): Tracker {
  const { stream, maxByteLength: maxBytes, shareable = false } = options;
  warnIfRecordingFailed();
  const label = recordedLabel(notes);
  const { pool } = configured;
  // A new tracker is in V8's young generation, so if this buffer is dropped, a cheap collection finds it.
  const tracker = newTracker(pool.pinned);

  // `onPressure`, or another thread's shutdown(), may close the pool or the stream between attempts.
  const attempt = (): boolean => {
    const [id, streamId] = [pool.open(), stream && streamIdOn(stream, pool.origin)];
    const outcome =
      maxBytes === undefined
        ? native.allocate(tracker.slot, id, bytes, streamId, label, shareable)
        : native.allocateResizable(tracker.slot, id, bytes, maxBytes, streamId, label);
    return outcome === 'closed' ? attempt() : outcome === 'ok';
  };

  const needed = neededBytes(pool, bytes, options);
  if (pool.pinned) collectFreedViews(pool);
  if (pool.collect) collectBeforeGrowth(pool, needed);
  if (attempt() || relievePressure(configured, needed, attempt)) return tracker;

  pool.reportFailure(needed, stream && streamIdOn(stream, pool.origin), label);
  throw outOfMemory(pool, needed);
}
