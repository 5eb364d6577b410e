// Makes a DeviceBuffer of a tracker that has just been given memory.

import type { Origin } from '../binding/native.js';
import { scopes } from '../lifetime/active-scopes.js';
import { type BufferNotes, notesBySlot } from '../lifetime/notes.js';
import { isSurplus, type Tracker } from '../lifetime/tracker.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import type { Pool } from '../pools/pool.js';
import type { ParsedAllocOptions } from './alloc-arguments.js';
import { DeviceBuffer, fillRange, freeDevice, watchDirectly } from './device-buffer.js';
import { growths } from './resize.js';

export function makeBuffer(
  tracker: Tracker,
  bytes: number,
  origin: Origin,
  notes: BufferNotes | undefined,
): DeviceBuffer {
  const buffer = DeviceBuffer.of(tracker, bytes, origin);
  if (notes) notesBySlot.set(tracker.slot, notes);
  if (isSurplus(tracker)) watchDirectly(buffer);
  return buffer;
}

/** Gives the buffer to the current scope, if there is one. */
export function inScope(buffer: DeviceBuffer, pool?: Pool): DeviceBuffer {
  if (scopes.open !== 0) scopes.adopt(buffer, pool);
  return buffer;
}

function zeroOrFree(buffer: DeviceBuffer, bytes: number): void {
  try {
    fillRange(buffer, 0, 0, bytes);
  } catch (error) {
    freeDevice(buffer);
    throw error;
  }
}

/** The buffer that `alloc` or `allocAsync` returns. */
export function finishAllocation(
  configured: ConfiguredPool,
  tracker: Tracker,
  bytes: number,
  { maxByteLength, zero = false }: ParsedAllocOptions,
  notes: BufferNotes | undefined,
): DeviceBuffer {
  const { pool } = configured;
  const buffer = inScope(makeBuffer(tracker, bytes, pool.origin, notes), pool);
  if (maxByteLength !== undefined) growths.set(buffer, { maxByteLength, zero, configured });
  if (zero) zeroOrFree(buffer, bytes);
  return buffer;
}
