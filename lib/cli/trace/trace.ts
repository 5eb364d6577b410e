// A trace in memory, whatever format it came from.

import type { PoolHistory } from './history.js';

export const ALLOC = 0;
export const FREE = 1;
/** A request that failed when it was recorded: memory the program needed at that point, but never held. */
export const FAILED = 2;
export type Op = typeof ALLOC | typeof FREE | typeof FAILED;

/** Events come in fixed chunks, so that a long trace is never copied in order to grow. */
const CHUNK_BITS = 16;
export const CHUNK_EVENTS = 1 << CHUNK_BITS;

export interface TraceEvent {
  readonly op: Op;
  /** Stands for the id that the file gives the buffer. Slots are dense, and reused after a free. */
  readonly slot: number;
  /** The buffer's size, also on the event that frees it. */
  readonly bytes: number;
  /** Streams are numbered in order of appearance, and 0 is the default stream. */
  readonly stream: number;
  /** An index into the trace's labels. A free has the label of its buffer. */
  readonly label: number;
  /** A resize is a free and then an allocation, in the same slot and both with this set. So most readers need not care. */
  readonly resizes: boolean;
}

/** One array for each field of TraceEvent, and one for `lineOf`. */
export interface Chunk {
  readonly op: Uint8Array;
  readonly slot: Uint32Array;
  readonly bytes: Float64Array;
  readonly stream: Uint16Array;
  readonly label: Uint32Array;
  readonly resizes: Uint8Array;
  readonly line: Uint32Array;
}

export interface Trace {
  readonly file: string;
  readonly chunks: readonly Chunk[];
  /** Allocations, frees and failed requests. Marks are not events. */
  readonly events: number;
  /** For each iteration, the number of events up to its end. */
  readonly marks: readonly number[];
  /** The `maxByteLength` of each resizable buffer, by the index of the event that first allocates it. */
  readonly maxBytes: ReadonlyMap<number, number>;
  readonly slots: number;
  readonly streams: number;
  /** Text from the file, to be shown as text. Index 0 is '', for no label. */
  readonly labels: readonly string[];
  readonly peakLiveBytes: number;
  /** The file lacks part of what the program held, so its real peak may be higher. A warning says why. */
  readonly mayUnderstateNeed: boolean;
  readonly warnings: readonly string[];
  /** What the pools really held, if the file says. Where there are several, the first entry is their sum. */
  readonly recorded: readonly PoolHistory[];
}

/** The chunk that holds an event. Events are counted from 0. */
export function chunkOf(trace: Trace, index: number): Chunk {
  return trace.chunks[index >>> CHUNK_BITS];
}

/** Where an event is in the arrays of its chunk. */
export function placeInChunk(index: number): number {
  return index & (CHUNK_EVENTS - 1);
}

/** Reads a whole event. A timed loop saves a few nanoseconds an event by using `chunkOf` and `placeInChunk`. */
export function eventAt(trace: Trace, index: number): TraceEvent {
  const { op, slot, bytes, stream, label, resizes } = chunkOf(trace, index);
  const i = placeInChunk(index);
  return {
    op: op[i] as Op,
    slot: slot[i],
    bytes: bytes[i],
    stream: stream[i],
    label: label[i],
    resizes: resizes[i] === 1,
  };
}

/** Stores an event after the `count` that the chunks already hold. */
export function appendEvent(chunks: Chunk[], count: number, event: TraceEvent, line: number): void {
  const i = placeInChunk(count);
  if (i === 0) chunks.push(emptyChunk());
  const chunk = chunks[chunks.length - 1];
  chunk.op[i] = event.op;
  chunk.slot[i] = event.slot;
  chunk.bytes[i] = event.bytes;
  chunk.stream[i] = event.stream;
  chunk.label[i] = event.label;
  chunk.resizes[i] = Number(event.resizes);
  chunk.line[i] = line;
}

export function relabelEvent(chunks: Chunk[], index: number, label: number): void {
  chunks[index >>> CHUNK_BITS].label[placeInChunk(index)] = label;
}

function emptyChunk(): Chunk {
  return {
    op: new Uint8Array(CHUNK_EVENTS),
    slot: new Uint32Array(CHUNK_EVENTS),
    bytes: new Float64Array(CHUNK_EVENTS),
    stream: new Uint16Array(CHUNK_EVENTS),
    label: new Uint32Array(CHUNK_EVENTS),
    resizes: new Uint8Array(CHUNK_EVENTS),
    line: new Uint32Array(CHUNK_EVENTS),
  };
}

/**
 * The line of the file that an event came from. In a snapshot or a profile, it is the entry's number from 1, or 0 for a
 * block that was live before the first entry.
 */
export function lineOf(trace: Trace, index: number): number {
  return chunkOf(trace, index).line[placeInChunk(index)];
}
