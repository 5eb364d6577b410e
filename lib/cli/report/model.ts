// What the command hands to the page. Plain JSON, of bounded size whatever the trace.

import type { PoolHistory } from '../trace/history.js';

export interface Report {
  file: string;
  version: string;
  events: number;
  iterations: number;
  warnings: readonly string[];
  sizes: SizeClass[];
  recorded: readonly PoolHistory[];
  outcomes: Outcome[];
}

/** The requests of at most `upTo` bytes, and more than half of that unless this is the smallest class. */
export interface SizeClass {
  upTo: number;
  requests: number;
  bytes: number;
}

/** One setting's replay. After a failure, the figures cover the events played. */
export interface Outcome {
  virtualMemory: boolean;
  splitThreshold: number | null;
  recycleThreshold: number | null;
  maxCached: number | null;
  /** Null where memory was ample. */
  limit: number | null;
  peakLiveBytes: number;
  peakReservedBytes: number;
  driverCalls: number;
  retries: number;
  timeline: Timeline;
  moment: Moment;
  failure: { requestedBytes: number; message: string; advice: string } | null;
}

/** A point gives the most bytes at any time since the point before it. */
export interface Timeline {
  eventsPerPoint: number;
  events: number[];
  live: number[];
  reserved: number[];
}

/** The pool at the failure, or else at the peak of live memory. */
export interface Moment {
  /** Counted from 1. */
  event: number;
  line: number;
  /** A request made at this event that is not in the map, since it failed, here or when recorded. */
  unmetBytes: number;
  segments: number;
  largestFreeBytes: number;
  spans: Span[];
  holders: Holder[];
  otherHolders: { buffers: number; bytes: number };
}

/** A block of the address map, or a run of blocks too small to draw apart. */
export interface Span {
  /** Counted from 1, in address order. */
  segment: number;
  offset: number;
  blocks: number;
  bytes: number;
  liveBytes: number;
  pendingBytes: number;
  label?: string;
  /** For a block that is a piece of a stitched buffer, the length of that buffer. */
  pieceOf?: number;
}

/** Live buffers that share a label or, having none, a size. */
export interface Holder {
  label?: string;
  buffers: number;
  bytes: number;
}
