// An allocation that the cache could not serve.

import { native } from '../binding/native.js';
import { collectBeforeGrowth } from '../lifetime/collector.js';
import { type Notes, nameOf } from '../lifetime/notes.js';
import { newTracker, type Tracker } from '../lifetime/tracker.js';
import { outOfMemory } from '../observe/out-of-memory.js';
import { warnIfRecordingFailed } from '../observe/record.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { type Stream, streamIdOn } from '../streams/stream.js';
import { relievePressure } from './pressure.js';

const LONGEST_RECORDED_LABEL = 500;

export function serveMiss(
  configured: ConfiguredPool,
  bytes: number,
  stream: Stream | undefined,
  notes?: Notes,
): Tracker {
  warnIfRecordingFailed();
  const label = notes ? nameOf(notes).slice(0, LONGEST_RECORDED_LABEL) : '';
  const { pool } = configured;
  // A new tracker is in V8's young generation, so if this buffer is dropped, a cheap collection finds it.
  const tracker = newTracker(pool.pinned);

  // `onPressure`, or another thread's shutdown(), may close the pool or the stream between attempts.
  const attempt = (): boolean => {
    const outcome = native.allocate(tracker.slot, pool.open(), bytes, stream && streamIdOn(stream, pool.origin), label);
    return outcome === 'closed' ? attempt() : outcome === 'ok';
  };

  if (pool.collect) collectBeforeGrowth(pool, bytes);
  const outcome = attempt() ? 'ok' : relievePressure(configured, bytes, attempt);
  if (outcome === 'ok') return tracker;

  pool.reportFailure(bytes, stream && streamIdOn(stream, pool.origin), label);
  throw outOfMemory(pool, bytes, outcome);
}
