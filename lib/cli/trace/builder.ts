// Turns one device's events, from any format, into a Trace. It pairs frees with allocations.

import { located, quote, TraceError } from './error.js';
import type { History } from './history.js';
import { Labels } from './labels.js';
import { formatCount, LIMITS } from './limits.js';
import { ALLOC, appendEvent, type Chunk, FAILED, FREE, type Op, relabelEvent, type Trace } from './trace.js';

/** How a file names a buffer or a stream. Stream 0 is the default stream. */
export type Name = number | string;

export class TraceBuilder {
  readonly file: string;
  /** Only for a trace that says what its pools held. */
  history: History | undefined;
  ranOut = false;
  readonly #liveInFile: { buffers: number };

  readonly #chunks: Chunk[] = [];
  readonly #marks: number[] = [];
  readonly #warnings: string[] = [];
  readonly #streams = new Map<Name, number>([[0, 0]]);
  readonly #live = new Map<Name, number>();
  readonly #slotBytes: number[] = [];
  readonly #slotLabels: number[] = [];
  readonly #slotStreams: number[] = [];
  readonly #slotPools: number[] = [];
  /** The index of the event that allocated each slot's buffer. */
  readonly #slotEvents: number[] = [];
  readonly #maxBytes = new Map<number, number>();
  readonly #labels = new Labels();
  readonly #spareSlots: number[] = [];
  #events = 0;
  #liveBytes = 0;
  #peakLiveBytes = 0;
  #absurdRequest = false;
  #mayUnderstateNeed = false;

  constructor(file: string, liveInFile: { buffers: number }) {
    this.file = file;
    this.#liveInFile = liveInFile;
  }

  alloc(line: number, id: Name, bytes: number, stream: Name, label = '', pool = 0): void {
    if (this.#liveInFile.buffers++ >= LIMITS.liveBuffers) {
      throw new TraceError(this.file, line, `more than ${formatCount(LIMITS.liveBuffers)} buffers are live at once`);
    }
    if (this.#live.has(id)) {
      throw new TraceError(this.file, line, `id ${quote(String(id))} is allocated again before it was freed`);
    }
    this.#need(line, bytes);
    const slot = this.#spareSlots.pop() ?? this.#slotBytes.length;
    this.#slotBytes[slot] = bytes;
    this.#slotLabels[slot] = this.#labels.indexOf(label);
    this.#live.set(id, slot);
    this.#liveBytes += bytes;
    this.#slotStreams[slot] = this.#streamIndex(line, stream);
    this.#slotEvents[slot] = this.#events;
    this.#slotPools[slot] = pool;
    this.history?.noteLabel(pool, label);
    this.#push(line, ALLOC, slot, bytes, this.#slotStreams[slot], this.#slotLabels[slot]);
  }

  /** This and the next three are for an id that is live. The buffer has the label from its start. */
  relabel(id: Name, label: string): void {
    const slot = this.#live.get(id) as number;
    this.#slotLabels[slot] = this.#labels.indexOf(label);
    relabelEvent(this.#chunks, this.#slotEvents[slot], this.#slotLabels[slot]);
    this.history?.noteLabel(this.#slotPools[slot], label);
  }

  /** Says that a buffer may grow to `bytes`. Returns its slot. */
  mayGrow(line: number, id: Name, bytes: number): number {
    const slot = this.#live.get(id) as number;
    if (bytes > LIMITS.maxByteLength) {
      throw new TraceError(this.file, line, `a buffer may grow to at most ${LIMITS.maxByteLength / 2 ** 40} TiB`);
    }
    const event = this.#slotEvents[slot];
    this.#maxBytes.set(event, Math.max(this.#maxBytes.get(event) ?? this.#slotBytes[slot], bytes));
    return slot;
  }

  resize(line: number, id: Name, bytes: number): void {
    const slot = this.mayGrow(line, id, bytes);
    this.#liveBytes -= this.#slotBytes[slot];
    this.#push(line, FREE, slot, this.#slotBytes[slot], 0, this.#slotLabels[slot], true);
    this.#need(line, bytes);
    this.#liveBytes += bytes;
    this.#slotBytes[slot] = bytes;
    this.#push(line, ALLOC, slot, bytes, this.#slotStreams[slot], this.#slotLabels[slot], true);
  }

  free(line: number, id: Name): void {
    const slot = this.#live.get(id) as number;
    this.#liveInFile.buffers--;
    this.#live.delete(id);
    this.#spareSlots.push(slot);
    this.#liveBytes -= this.#slotBytes[slot];
    this.#push(line, FREE, slot, this.#slotBytes[slot], 0, this.#slotLabels[slot]);
  }

  failed(line: number, bytes: number, stream: Name, label = ''): void {
    if (bytes > LIMITS.liveBytes) {
      if (!this.#absurdRequest) this.warn(line, `skipped each failed request above ${LIMITS.liveBytes / 2 ** 40} TiB`);
      this.#absurdRequest = true;
      return;
    }
    this.ranOut = true;
    this.#need(line, bytes);
    this.#push(line, FAILED, 0, bytes, this.#streamIndex(line, stream), this.#labels.indexOf(label));
  }

  get events(): number {
    return this.#events;
  }

  get peakLiveBytes(): number {
    return this.#peakLiveBytes;
  }

  isLive(id: Name): boolean {
    return this.#live.has(id);
  }

  /** Ends an iteration, unless it is empty. */
  mark(): void {
    if (this.#events > (this.#marks.at(-1) ?? 0)) this.#marks.push(this.#events);
  }

  warn(line: number | null, text: string): void {
    this.#warnings.push(located(this.file, line, text));
  }

  /** Warns that the program may have needed more memory than the trace shows. */
  understates(reason: string): void {
    this.#mayUnderstateNeed = true;
    this.warn(null, reason);
  }

  finish(): Trace {
    const recorded = this.history?.finish() ?? [];
    if (recorded.length > 1 && recorded[0].sleeps > 0)
      this.warn(null, 'its pools took turns to sleep; a replay keeps them all awake in one pool, and so may need more');
    if (this.#labels.overflowed) {
      this.warn(null, `more than ${formatCount(LIMITS.labels)} labels; the later ones are shown as "(other)"`);
    }
    return {
      file: this.file,
      chunks: this.#chunks,
      events: this.#events,
      marks: this.#marks,
      maxBytes: this.#maxBytes,
      slots: this.#slotBytes.length,
      streams: this.#streams.size,
      labels: this.#labels.texts,
      peakLiveBytes: this.#peakLiveBytes,
      mayUnderstateNeed: this.#mayUnderstateNeed,
      recorded,
      warnings: this.#warnings,
    };
  }

  #need(line: number, bytes: number): void {
    this.#peakLiveBytes = Math.max(this.#peakLiveBytes, this.#liveBytes + bytes);
    if (this.#peakLiveBytes > LIMITS.liveBytes) {
      throw new TraceError(this.file, line, `more than ${LIMITS.liveBytes / 2 ** 40} TiB is live at once`);
    }
  }

  #streamIndex(line: number, stream: Name): number {
    const known = this.#streams.get(stream);
    if (known !== undefined) return known;
    if (this.#streams.size >= LIMITS.streams) {
      throw new TraceError(this.file, line, `more than ${formatCount(LIMITS.streams)} streams`);
    }
    this.#streams.set(stream, this.#streams.size);
    return this.#streams.size - 1;
  }

  #push(line: number, op: Op, slot: number, bytes: number, stream: number, label: number, resizes = false): void {
    if (op !== FAILED) this.history?.changeLive(this.#slotPools[slot], op === FREE ? -bytes : bytes);
    appendEvent(this.#chunks, this.#events++, { op, slot, bytes, stream, label, resizes }, line);
  }
}
