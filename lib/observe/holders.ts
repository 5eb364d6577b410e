// Who holds the memory: live buffers by label or call site, and the buffers that had to be collected.

import { native, type SessionBuffer } from '../binding/native.js';
import { formatSize } from '../common/size.js';
import type { BufferInfo, Holder } from '../common/types.js';
import { droppedHolders, nameOf, notesBySlot, tally } from '../lifetime/notes.js';
import { listBuffers, poolsOf, type Selection } from '../pools/live-buffers.js';
import type { Pool } from '../pools/pool.js';
import { modelHolders } from './models.js';

const MOST_SHOWN = 5;

const biggest = (holders: Map<string, Holder>): Holder[] =>
  [...holders.values()].sort((a, b) => b.bytes - a.bytes).slice(0, MOST_SHOWN);

export function biggestDropped(): Holder[] {
  return biggest(droppedHolders);
}

/** Every model, and the biggest of the rest. The list is empty unless there is a model, a label or a stack. */
export function biggestHolders(pool: Pool, sessionBuffers?: SessionBuffer[]): Holder[] {
  const [models, others] = [modelHolders(pool, sessionBuffers), new Map<string, Holder>()];
  for (const { slot, byteLength } of notesBySlot.size + models.length > 0 ? listBuffers(pool) : []) {
    const notes = notesBySlot.get(slot) ?? {};
    if (!('isOutput' in notes)) tally(others, nameOf(notes) || '(no label)', byteLength);
  }
  if (models.length === 0 && others.size === 1 && others.has('(no label)')) return [];
  return [...models, ...biggest(others)].sort((a, b) => b.bytes - a.bytes);
}

/** Live memory that no buffer object stands for. */
export interface Orphans {
  /** In buffers that were dropped after their addresses were handed out. */
  droppedBytes: number;
  /** In tokens from `transfer()`. */
  unclaimedBytes: number;
  lines: string[];
}

export function findOrphans(which: Selection): Orphans {
  const [dropped, unclaimed] = [new Map<string, Holder>(), new Map<string, Holder>()];
  for (const buffer of listBuffers(which)) {
    if (buffer.dropped) tally(dropped, nameOf(notesBySlot.get(buffer.slot) ?? {}) || '(no label)', buffer.byteLength);
  }
  for (const { label, byteLength } of native.listUnclaimed(poolsOf(which)))
    tally(unclaimed, label || '(no label)', byteLength);
  const total = (holders: Map<string, Holder>): number =>
    [...holders.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  return {
    droppedBytes: total(dropped),
    unclaimedBytes: total(unclaimed),
    lines: [
      ...formatHolders('Dropped without free, and still held as their addresses were read:', biggest(dropped)),
      ...formatHolders('Given up by transfer(), and not claimed:', biggest(unclaimed)),
    ],
  };
}

export function formatHolders(title: string, holders: Holder[]): string[] {
  const row = ({ name, buffers, bytes }: Holder): string =>
    `  ${formatSize(bytes).padStart(11)}  ${name} (${buffers} ${buffers === 1 ? 'buffer' : 'buffers'})`;
  return holders.length === 0 ? [] : [title, ...holders.map(row)];
}

/** Lists this thread's live buffers, the biggest first. */
export function describeBuffers(which: Selection): BufferInfo[] {
  const buffers: BufferInfo[] = [];
  for (const { slot, address, byteLength, device, pinned } of listBuffers(which)) {
    const { label, stack } = notesBySlot.get(slot) ?? {};
    const info: BufferInfo = { ptr: BigInt(address), byteLength, device };
    if (pinned) info.pinned = true;
    if (label !== undefined) info.label = label;
    if (stack !== undefined) info.stack = stack;
    buffers.push(info);
  }
  return buffers.sort((a, b) => b.byteLength - a.byteLength);
}
