// An allocation that waits its turn where `alloc` would throw.

import { native } from '../binding/native.js';
import { checkOptions } from '../common/errors.js';
import { collectBeforeGrowth, collectWhileWaiting } from '../lifetime/collector.js';
import { type BufferNotes, notesFor } from '../lifetime/notes.js';
import { dropsBuffers, newTracker } from '../lifetime/tracker.js';
import { outOfMemory } from '../observe/out-of-memory.js';
import { warnIfRecordingFailed } from '../observe/record.js';
import { checkSignal } from '../pools/abort.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { QueuedRequest } from '../pools/queue.js';
import { streamIdOn } from '../streams/stream.js';
import {
  ALLOC_OPTIONS,
  type AllocOptions,
  checkMaxByteLength,
  type ParsedAllocOptions,
  parseAllocOptions,
} from './alloc-arguments.js';
import { tryCacheWith } from './allocate.js';
import type { DeviceBuffer } from './device-buffer.js';
import { finishAllocation } from './make-buffer.js';
import { neededBytes, recordedLabel } from './miss.js';
import { askProgramForMemory } from './pressure.js';

/** Options of {@link allocAsync}. */
export interface AllocAsyncOptions extends AllocOptions {
  /**
   * Aborting it leaves the queue, and rejects with its reason. With a stream from `Stream.from`, an attempt that is
   * under way ends first. Default: none.
   */
  signal?: AbortSignal;
}

type ParsedOptions = ParsedAllocOptions & { signal?: AbortSignal };

export function parseAllocAsyncOptions(options: unknown): ParsedOptions {
  const given = checkOptions(options, [...ALLOC_OPTIONS, 'signal']);
  const signal = checkSignal(given.signal);
  return { ...parseAllocOptions(Object.fromEntries(ALLOC_OPTIONS.map((key) => [key, given[key]]))), signal };
}

async function waitInQueue(
  configured: ConfiguredPool,
  bytes: number,
  options: ParsedOptions,
  notes: BufferNotes | undefined,
): Promise<DeviceBuffer> {
  const { stream, signal, maxByteLength, shareable = false } = options;
  const { pool } = configured;
  const label = recordedLabel(notes);
  const streamId = (): number | undefined => stream && streamIdOn(stream, pool.origin);
  const needed = (): number => neededBytes(pool, bytes, options);
  const tracker = newTracker(false);
  const request = new QueuedRequest(pool, signal);
  const join = (): void => {
    pool.open(); // first, as it may change the pool's origin
    request.join(bytes, streamId(), label, maxByteLength, shareable);
  };
  try {
    join();
    for (let reminders = 0; ; ) {
      await request.update();
      request.throwIfCancelled();
      streamId(); // throws if the stream has closed
      const status = request.take(tracker.slot);
      // In the same step as the memory is taken, so that no close() can come between.
      if (status === 'ok') return finishAllocation(configured, tracker, bytes, options, notes);
      if (status === 'never') break;
      // Another thread's shutdown() may close a default pool, which then opens anew.
      if (status === 'closed') join();
      // A short wait is normal under load, and is no reason to collect in a program that frees its buffers.
      else if (!((reminders++ > 0 || dropsBuffers()) && collectWhileWaiting(pool)))
        askProgramForMemory(configured, needed());
    }
  } finally {
    request.end();
  }
  pool.reportFailure(needed(), streamId(), label);
  throw outOfMemory(pool, needed());
}

export function allocateAsync(
  configured: ConfiguredPool,
  bytes: number,
  options: ParsedOptions,
): DeviceBuffer | Promise<DeviceBuffer> {
  const { pool } = configured;
  checkMaxByteLength(bytes, options);
  const notes = notesFor(bytes, options.label, configured.options.captureStacks);
  if (options.signal?.aborted) throw options.signal.reason;
  if (!native.anyWaiting(pool.open())) {
    const cached = tryCacheWith(pool, bytes, options);
    if (cached) return finishAllocation(configured, cached, bytes, options, notes);
    warnIfRecordingFailed();
    if (pool.collect) collectBeforeGrowth(pool, bytes);
  }
  return waitInQueue(configured, bytes, options, notes);
}
