// Turns a request into a buffer. A hit takes only the few lines of `allocatePlain` or `allocateOnStream`, and `tryCache`.

import { native } from '../binding/native.js';
import { scopes } from '../lifetime/active-scopes.js';
import { notesFor } from '../lifetime/notes.js';
import { acquireTracker, isSurplus, recycleTracker, type Tracker } from '../lifetime/tracker.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { CLOSED, type Pool } from '../pools/pool.js';
import { type Stream, streamIdOn } from '../streams/stream.js';
import { checkMaxByteLength, type ParsedAllocOptions } from './alloc-arguments.js';
import { DeviceBuffer, watchDirectly } from './device-buffer.js';
import { finishAllocation, inScope, makeBuffer } from './make-buffer.js';
import { serveMiss } from './miss.js';

const { hot, hotBytes, allocateCached } = native;

export function tryCache(pool: number, bytes: number, stream: number): Tracker | undefined {
  const tracker = acquireTracker();
  hot[0] = tracker.slot;
  hot[1] = pool;
  hot[2] = stream;
  hotBytes[0] = bytes;
  allocateCached();
  if (hot[0] >= 0) return tracker;
  recycleTracker(tracker);
  return undefined;
}

/** Undefined if the cache has no block for it, as for any resizable or shareable buffer. */
export function tryCacheWith(pool: Pool, bytes: number, options: ParsedAllocOptions): Tracker | undefined {
  const { stream, maxByteLength, shareable } = options;
  if (pool.id === CLOSED || maxByteLength !== undefined || shareable) return undefined;
  return tryCache(pool.id, bytes, stream ? streamIdOn(stream, pool.origin) : -1);
}

/** A buffer that belongs to no scope. */
export function allocateUnscoped(configured: ConfiguredPool, bytes: number, stream: Stream): DeviceBuffer {
  const notes = notesFor(bytes, undefined, configured.options.captureStacks);
  const tracker = tryCacheWith(configured.pool, bytes, { stream }) ?? serveMiss(configured, bytes, { stream }, notes);
  return makeBuffer(tracker, bytes, configured.pool.origin, notes);
}

/** The options are from `parseAllocOptions`. */
export function allocateWith(configured: ConfiguredPool, bytes: number, options: ParsedAllocOptions): DeviceBuffer {
  checkMaxByteLength(bytes, options);
  // The notes come first, since capturing a stack can run the program's code, which could close the pool.
  const notes = notesFor(bytes, options.label, configured.options.captureStacks);
  const tracker = tryCacheWith(configured.pool, bytes, options) ?? serveMiss(configured, bytes, options, notes);
  return finishAllocation(configured, tracker, bytes, options, notes);
}

/** As `allocateWith`, with a stream and no other option. */
export function allocateOnStream(configured: ConfiguredPool, bytes: number, stream: Stream): DeviceBuffer {
  const { pool } = configured;
  const { id, origin } = pool;
  const tracker =
    id === CLOSED || configured.options.captureStacks ? undefined : tryCache(id, bytes, streamIdOn(stream, origin));
  if (tracker === undefined) return allocateWith(configured, bytes, { stream });
  return inScope(makeBuffer(tracker, bytes, origin, undefined), pool);
}

const NO_OPTIONS: ParsedAllocOptions = {};

/** As `allocateWith`, with no options. It repeats a few lines so that a hit stays small enough for V8 to inline. */
export function allocatePlain(configured: ConfiguredPool, bytes: number): DeviceBuffer {
  const { id, origin } = configured.pool;
  const tracker =
    id === CLOSED || scopes.open !== 0 || configured.options.captureStacks ? undefined : tryCache(id, bytes, -1);
  if (tracker === undefined) return allocateWith(configured, bytes, NO_OPTIONS);
  const buffer = DeviceBuffer.of(tracker, bytes, origin);
  if (isSurplus(tracker)) watchDirectly(buffer);
  return buffer;
}
