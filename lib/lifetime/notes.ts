// Labels and call stacks: of the live buffers, and totalled for those that were dropped without a free.
import { dirname } from 'node:path';
import { perThread } from '../binding/per-thread.js';
import type { Holder } from '../common/types.js';

const MOST_DROPPED_SITES = 1000;
const FRAMES_KEPT = 10;
const OWN_FRAMES = 6;
const PACKAGE_CODE = dirname(__dirname);

export interface Notes {
  label?: string;
  stack?: string;
  /** Of a model's run. */
  isOutput?: boolean;
}

export interface BufferNotes extends Notes {
  byteLength: number;
}

/** Not kept on the buffer or its tracker, as the notes are still needed once those have been collected. */
export const notesBySlot = perThread('notes', () => new Map<number, BufferNotes>());

/** The buffers that the collector reclaimed, by `nameOf` their notes. */
export const droppedHolders = perThread('dropped holders', () => new Map<string, Holder>());

function captureStack(): string {
  const { stackTraceLimit } = Error;
  const trace: { stack?: unknown } = {};
  Reflect.set(Error, 'stackTraceLimit', FRAMES_KEPT + OWN_FRAMES); // not assignment, which throws if Error is frozen
  Error.captureStackTrace(trace);
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit);
  const frames = String(trace.stack).split('\n').slice(1);
  const own = (frame: string): boolean => frame.includes(PACKAGE_CODE);
  return frames
    .filter((frame) => !own(frame))
    .slice(0, FRAMES_KEPT)
    .map((frame) => frame.trim())
    .join('\n');
}

export function nameOf({ label, stack }: Notes): string {
  return [label, stack?.split('\n', 1)[0]].filter(Boolean).join(' ');
}

/** Returns undefined for a buffer with neither a label nor a stack. */
export function notesFor(
  byteLength: number,
  label: string | undefined,
  withStack: boolean | undefined,
): BufferNotes | undefined {
  if (label === undefined && !withStack) return undefined;
  return { label, stack: withStack ? captureStack() : undefined, byteLength };
}

export function tally(holders: Map<string, Holder>, name: string, bytes: number): void {
  const holder = holders.get(name) ?? { name, buffers: 0, bytes: 0 };
  holder.buffers++;
  holder.bytes += bytes;
  holders.set(name, holder);
}

const warned = perThread('not freed', () => ({ buffer: false }));

export function warnNotFreed(): void {
  if (warned.buffer) return;
  warned.buffer = true;
  process.emitWarning(
    "A buffer was dropped without free() after its address was read or shared. The address may still be in use, so the memory stays allocated. Free such buffers, or use `using` or a scope; summary() lists them. If your code holds every buffer while it uses the address, set collect: 'all'.",
    { code: 'CUDA_ALLOCATOR_NOT_FREED' },
  );
}

/** Moves a collected buffer's notes, if it has any, into `droppedHolders`. */
export function noteDropped(slot: number): void {
  const notes = notesBySlot.get(slot);
  if (!notes) return;
  notesBySlot.delete(slot);
  const name = nameOf(notes);
  const hasRoom = droppedHolders.has(name) || droppedHolders.size < MOST_DROPPED_SITES;
  tally(droppedHolders, hasRoom ? name : '(others)', notes.byteLength);
}
