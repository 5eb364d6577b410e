// Changes the length of a buffer that was allocated with `maxByteLength`.

import { native } from '../binding/native.js';
import { codedError } from '../common/errors.js';
import { collectBeforeGrowth } from '../lifetime/collector.js';
import { notesBySlot } from '../lifetime/notes.js';
import { outOfMemory } from '../observe/out-of-memory.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import { relievePressure } from './pressure.js';

export interface Growth {
  maxByteLength: number;
  /** Whether new bytes are zeroed. */
  zero: boolean;
  /** Holding this keeps a dropped Allocator open, so that the buffer can still grow. */
  configured: ConfiguredPool;
}

/** By resizable buffer. A field would make every other buffer larger. */
export const growths = new WeakMap<object, Growth>();

/** Functions, as `onPressure` may free or resize the buffer between attempts. */
export interface Resizable {
  slot(): number;
  length(): number;
  setLength(bytes: number): void;
}

/** Returns false if the pool is short. */
function tryResize(buffer: Resizable, bytes: number, zero: boolean): boolean {
  const [slot, before] = [buffer.slot(), buffer.length()];
  const outcome = native.resize(slot, bytes);
  if (outcome === 'closed') throw codedError('ERR_ALLOCATOR_CLOSED', "The buffer's allocator is closed");
  if (outcome === 'short') return false;
  try {
    if (zero && bytes > before) native.fill(slot, 0, before, bytes - before);
  } catch (error) {
    native.resize(slot, before);
    throw error;
  }
  buffer.setLength(bytes);
  const notes = notesBySlot.get(slot);
  if (notes) notes.byteLength = bytes;
  return true;
}

export function resizeBuffer(buffer: Resizable, bytes: number, { configured, zero }: Growth): void {
  const { pool } = configured;
  const added = bytes - buffer.length();
  const attempt = (): boolean => tryResize(buffer, bytes, zero);
  if (added > 0 && pool.collect) collectBeforeGrowth(pool, added);
  if (attempt() || relievePressure(configured, added, attempt)) return;
  pool.reportFailure(added);
  throw outOfMemory(pool, added);
}
