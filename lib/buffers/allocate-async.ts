// An allocation that waits its turn where `alloc` would throw.

import { native } from '../binding/native.js';
import { checkOptions, outOfRange, wrongType } from '../common/errors.js';
import { scopes } from '../lifetime/active-scopes.js';
import { collectBeforeGrowth, collectWhileWaiting } from '../lifetime/collector.js';
import { type Notes, notesBySlot, notesFor } from '../lifetime/notes.js';
import { dropsBuffers, newTracker, type Tracker } from '../lifetime/tracker.js';
import { outOfMemory } from '../observe/out-of-memory.js';
import { warnIfRecordingFailed } from '../observe/record.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { QueuedRequest } from '../pools/queue.js';
import { streamIdOn } from '../streams/stream.js';
import { ALLOC_OPTIONS, type AllocOptions, type ParsedAllocOptions, parseAllocOptions } from './alloc-arguments.js';
import { tryCache, zeroed } from './allocate.js';
import { DeviceBuffer } from './device-buffer.js';
import { recordedLabel } from './miss.js';
import { askProgramForMemory } from './pressure.js';
import { growths } from './resize.js';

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
  const signal = given.signal as AbortSignal | undefined;
  // Not `instanceof`, since a test runner's window has an AbortSignal of its own.
  if (signal !== undefined && (typeof signal?.aborted !== 'boolean' || typeof signal.addEventListener !== 'function'))
    throw wrongType('signal', 'an AbortSignal', signal);
  return { ...parseAllocOptions(Object.fromEntries(ALLOC_OPTIONS.map((key) => [key, given[key]]))), signal };
}

async function waitInQueue(
  configured: ConfiguredPool,
  bytes: number,
  { stream, signal, maxByteLength, shareable = false }: ParsedOptions,
  notes: Notes | undefined,
  finish: (tracker: Tracker) => DeviceBuffer,
): Promise<DeviceBuffer> {
  const { pool } = configured;
  const label = recordedLabel(notes);
  const streamId = (): number | undefined => stream && streamIdOn(stream, pool.origin);
  // Without virtual memory, a resizable buffer takes its greatest size at once.
  const needed = (): number => (maxByteLength === undefined || pool.stats().virtualMemory ? bytes : maxByteLength);
  const tracker = newTracker(false);
  const request = new QueuedRequest(pool, signal);
  const join = (): void => {
    pool.open(); // first, as it may change the pool's origin
    request.join(bytes, streamId(), label, maxByteLength, shareable);
  };
  try {
    join();
    for (let reminders = 0; ; ) {
      await request.news();
      request.throwIfCancelled();
      streamId(); // throws if the stream has closed
      const status = request.take(tracker.slot);
      if (status === 'ok') return finish(tracker);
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
  const { stream, signal, label, zero = false, maxByteLength } = options;
  if (maxByteLength !== undefined && maxByteLength < bytes)
    throw outOfRange('maxByteLength', `at least the size, ${bytes}`, maxByteLength);
  const notes = notesFor(bytes, label, configured.options.captureStacks);
  if (signal?.aborted) throw signal.reason;
  // It runs in the same step as the memory is taken, so that no close() can come between.
  const finish = (tracker: Tracker): DeviceBuffer => {
    const buffer = DeviceBuffer.of(tracker, bytes, pool.origin);
    if (maxByteLength !== undefined) growths.set(buffer, { maxByteLength, zero, configured });
    if (notes) notesBySlot.set(tracker.slot, notes);
    if (scopes.open !== 0) scopes.adopt(buffer, pool);
    return zero ? zeroed(buffer, bytes) : buffer;
  };

  const id = pool.open();
  if (!native.anyWaiting(id)) {
    const cacheable = maxByteLength === undefined && !options.shareable;
    const cached = cacheable && tryCache(id, bytes, stream ? streamIdOn(stream, pool.origin) : -1);
    if (cached) return finish(cached);
    warnIfRecordingFailed();
    if (pool.collect) collectBeforeGrowth(pool, bytes);
  }
  return waitInQueue(configured, bytes, options, notes, finish);
}
