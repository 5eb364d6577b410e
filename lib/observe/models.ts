// What ONNX Runtime's models hold. Their labels end in `weights`, `scratch` or `outputs`.
import { native, type SessionBuffer } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import type { Holder } from '../common/types.js';
import { notesBySlot, tally } from '../lifetime/notes.js';
import { listBuffers } from '../pools/live-buffers.js';
import type { Pool } from '../pools/pool.js';

const attached = perThread('pools with models', () => new Set<Pool>());

export function noteAttached(pool: Pool): void {
  attached.add(pool);
}

/** The pools that this thread has attached, and that are still open. */
export function poolsWithModels(): Pool[] {
  for (const pool of attached) if (!pool.shared && pool.forgotten) attached.delete(pool);
  return [...attached].filter((pool) => pool.shared || !pool.stale);
}

export const sessionBuffersIn = (pool: Pool): SessionBuffer[] => native.listSessionBuffers(pool.open());

/** The weights and scratch of every thread's sessions, and the outputs that this thread holds. The biggest first. */
export function modelHolders(pool: Pool, sessionBuffers = sessionBuffersIn(pool)): Holder[] {
  const holders = new Map<string, Holder>();
  for (const { label, byteLength } of sessionBuffers) tally(holders, label, byteLength);
  for (const { slot, byteLength } of notesBySlot.size > 0 ? listBuffers(pool) : []) {
    const notes = notesBySlot.get(slot);
    if (notes?.isOutput) tally(holders, notes.label as string, byteLength);
  }
  return [...holders.values()].sort((a, b) => b.bytes - a.bytes);
}

/** The models in the Allocators that this thread has attached, but for `pool`. */
export function modelsBeside(pool?: Pool): Holder[] {
  const others = poolsWithModels().filter((other) => other !== pool && !other.shared);
  return others.flatMap((other) =>
    modelHolders(other).map((holder) => (other.asleep ? { ...holder, name: `${holder.name}, asleep` } : holder)),
  );
}
