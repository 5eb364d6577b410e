// Plays a trace's events through a private allocator.

import {
  Allocator,
  configure,
  type DeviceBuffer,
  type Options,
  type OutOfMemoryError,
  type Snapshot,
  type Stats,
  Stream,
} from '../index.js';
import { ALLOC, chunkOf, eventAt, FREE, placeInChunk, type Trace } from './trace/trace.js';

export type AllocatorOptions = Options & { device?: number };

export class Player {
  readonly #trace: Trace;
  readonly #allocator: Allocator;
  /** The options for `alloc`, by stream number. */
  readonly #streams: ({ stream: Stream } | undefined)[] = [undefined];
  readonly #buffers: (DeviceBuffer | undefined)[];
  readonly #labelled: boolean;
  #position = 0;

  /** With `labels`, buffers carry the trace's labels, which costs time. */
  constructor(trace: Trace, options: AllocatorOptions, { labels = false }: { labels?: boolean } = {}) {
    this.#trace = trace;
    this.#labelled = labels;
    this.#buffers = new Array(trace.slots).fill(undefined);
    // Every buffer stays reachable, so a forced collection would only slow a failure down.
    this.#allocator = new Allocator({ collect: false, ...options });
    try {
      // A new stream belongs to the backend of the default allocators.
      if (trace.streams > 1) configure({ backend: this.stats().backend });
      while (this.#streams.length < trace.streams)
        this.#streams.push({ stream: new Stream({ device: options.device }) });
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Events played so far. After a failure, the index of the event that failed. */
  get position(): number {
    return this.#position;
  }

  get done(): boolean {
    return this.#position === this.#trace.events;
  }

  /** Plays the next `count` events, or all that are left. Throws what `alloc` throws. */
  play(count = Number.POSITIVE_INFINITY): void {
    const end = Math.min(this.#position + count, this.#trace.events);
    const allocator = this.#allocator;
    const buffers = this.#buffers;
    const anyResizable = this.#trace.maxBytes.size > 0;
    for (; this.#position < end; this.#position++) {
      if (anyResizable && this.#playResizable()) continue;
      const { op, slot, bytes, stream, label } = chunkOf(this.#trace, this.#position);
      const i = placeInChunk(this.#position);
      if (op[i] === FREE) {
        buffers[slot[i]]?.free();
        buffers[slot[i]] = undefined;
        continue;
      }
      const options = this.#streams[stream[i]];
      const buffer =
        this.#labelled && label[i] !== 0
          ? allocator.alloc(bytes[i], { stream: options?.stream, label: this.#trace.labels[label[i]] })
          : allocator.alloc(bytes[i], options);
      if (op[i] === ALLOC) buffers[slot[i]] = buffer;
      else buffer.free();
    }
  }

  /** Plays the next event if it makes or resizes a resizable buffer, and returns whether it did. */
  #playResizable(): boolean {
    const { op, slot, bytes, stream, label, resizes } = eventAt(this.#trace, this.#position);
    if (resizes && op === ALLOC) this.#buffers[slot]?.resize(bytes);
    const maxByteLength = this.#trace.maxBytes.get(this.#position);
    if (maxByteLength === undefined) return resizes;
    const name = this.#labelled && label !== 0 ? this.#trace.labels[label] : undefined;
    this.#buffers[slot] = this.#allocator.alloc(bytes, { ...this.#streams[stream], maxByteLength, label: name });
    return true;
  }

  /** Frees what is live and goes back to the start, keeping the cache. */
  rewind(): void {
    for (const buffer of this.#buffers) buffer?.free();
    this.#buffers.fill(undefined);
    this.#position = 0;
  }

  stats(): Stats {
    return this.#allocator.stats();
  }

  emptyCache(): void {
    this.#allocator.emptyCache();
  }

  resetPeakStats(): void {
    this.#allocator.resetPeakStats();
  }

  snapshot(): Snapshot {
    return this.#allocator.snapshot();
  }

  close(): void {
    this.#allocator.close();
    for (const options of this.#streams) options?.stream.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

export function isOutOfMemory(error: unknown): error is OutOfMemoryError {
  return (error as NodeJS.ErrnoException).code === 'ERR_OUT_OF_MEMORY';
}

export function driverCalls(stats: Stats): number {
  return stats.driverAllocs + stats.driverFrees;
}
