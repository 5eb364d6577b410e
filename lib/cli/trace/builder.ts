// Turns the events of any format into a Trace: pairs frees with allocations, and keeps one device's share.

import { located, quote, TraceError } from './error.js';
import { Labels } from './labels.js';
import { formatCount, LIMITS } from './limits.js';
import { ALLOC, appendEvent, type Chunk, FAILED, FREE, type Op, type Trace } from './trace.js';

/** How a file names a buffer or a stream. Stream 0 is the default stream. */
export type Name = number | string;

export class TraceBuilder {
  readonly file: string;
  readonly #chosenDevice: number | undefined;
  #device: number | undefined;
  readonly #otherDevices = new Set<number>();
  /** Ids live on other devices, because a free need not say which device it is for. */
  readonly #liveElsewhere = new Set<Name>();

  readonly #chunks: Chunk[] = [];
  readonly #marks: number[] = [];
  readonly #warnings: string[] = [];
  readonly #streams = new Map<Name, number>([[0, 0]]);
  readonly #live = new Map<Name, number>();
  readonly #slotBytes: number[] = [];
  readonly #slotLabels: number[] = [];
  readonly #slotStreams: number[] = [];
  /** The index of the event that allocated each slot's buffer. */
  readonly #slotEvents: number[] = [];
  readonly #maxBytes = new Map<number, number>();
  readonly #labels = new Labels();
  readonly #spareSlots: number[] = [];
  #events = 0;
  #liveBytes = 0;
  #peakLiveBytes = 0;
  #unknownFrees = 0;
  #firstUnknownFree = 0;
  #absurdRequest = false;
  #mayUnderstateNeed = false;

  /** Without `device`, keeps the first device that the file allocates on. */
  constructor(file: string, device?: number) {
    this.file = file;
    this.#chosenDevice = device;
    this.#device = device;
  }

  alloc(line: number, id: Name, bytes: number, stream: Name, device = 0, label = ''): void {
    if (this.#live.size + this.#liveElsewhere.size >= LIMITS.liveBuffers) {
      throw new TraceError(this.file, line, `more than ${formatCount(LIMITS.liveBuffers)} buffers are live at once`);
    }
    if (!this.#keeps(device)) {
      this.#liveElsewhere.add(id);
      return;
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
    this.#push(line, ALLOC, slot, bytes, this.#slotStreams[slot], this.#slotLabels[slot]);
  }

  /** Says that a live buffer may grow to `bytes`. Returns its slot, unless it is on another device. */
  mayGrow(line: number, id: Name, bytes: number, device?: number): number | undefined {
    const elsewhere = device === undefined ? !this.#live.has(id) : device !== this.#device;
    if (elsewhere && this.#liveElsewhere.has(id)) return undefined;
    const slot = elsewhere ? undefined : this.#live.get(id);
    if (slot === undefined)
      throw new TraceError(this.file, line, `id ${quote(String(id))} is resized, but is not live`);
    if (bytes > LIMITS.maxByteLength) {
      throw new TraceError(this.file, line, `a buffer may grow to at most ${LIMITS.maxByteLength / 2 ** 40} TiB`);
    }
    const event = this.#slotEvents[slot];
    this.#maxBytes.set(event, Math.max(this.#maxBytes.get(event) ?? this.#slotBytes[slot], bytes));
    return slot;
  }

  resize(line: number, id: Name, bytes: number, device?: number): void {
    const slot = this.mayGrow(line, id, bytes, device);
    if (slot === undefined) return;
    this.#liveBytes -= this.#slotBytes[slot];
    this.#push(line, FREE, slot, this.#slotBytes[slot], 0, this.#slotLabels[slot], true);
    this.#need(line, bytes);
    this.#liveBytes += bytes;
    this.#slotBytes[slot] = bytes;
    this.#push(line, ALLOC, slot, bytes, this.#slotStreams[slot], this.#slotLabels[slot], true);
  }

  free(line: number, id: Name, device?: number): void {
    if (device !== undefined && device !== (this.#device ?? device)) {
      this.#liveElsewhere.delete(id);
      return;
    }
    const slot = this.#live.get(id);
    if (device === undefined && this.#liveElsewhere.size > 0 && this.#liveElsewhere.delete(id)) {
      if (slot === undefined) return;
      throw new TraceError(
        this.file,
        line,
        `id ${quote(String(id))} is live on two devices, and its free names neither`,
      );
    }
    if (slot === undefined) {
      if (this.#unknownFrees++ === 0) this.#firstUnknownFree = line;
      return;
    }
    this.#live.delete(id);
    this.#spareSlots.push(slot);
    this.#liveBytes -= this.#slotBytes[slot];
    this.#push(line, FREE, slot, this.#slotBytes[slot], 0, this.#slotLabels[slot]);
  }

  failed(line: number, bytes: number, stream: Name, device = 0, label = ''): void {
    if (!this.#keeps(device)) return;
    if (bytes > LIMITS.liveBytes) {
      if (!this.#absurdRequest) this.warn(line, `skipped each failed request above ${LIMITS.liveBytes / 2 ** 40} TiB`);
      this.#absurdRequest = true;
      return;
    }
    this.#need(line, bytes);
    this.#push(line, FAILED, 0, bytes, this.#streamIndex(line, stream), this.#labels.indexOf(label));
  }

  get peakLiveBytes(): number {
    return this.#peakLiveBytes;
  }

  isLive(id: Name): boolean {
    return this.#live.has(id);
  }

  /** Picks the device to read, by default the first, for a format that lists each device's events apart. */
  chooseDevice(devices: readonly number[]): number {
    for (const device of devices) this.#keeps(device);
    return this.#device ?? 0;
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
    const others = [...this.#otherDevices].sort((a, b) => a - b).join(', ');
    if (this.#events === 0) {
      const where = others ? ` on device ${this.#device} (it has some on device ${others})` : '';
      throw new TraceError(this.file, null, `the trace has no allocations${where}`);
    }
    if (this.#unknownFrees > 0) {
      const frees = this.#unknownFrees === 1 ? 'a free' : `${formatCount(this.#unknownFrees)} frees, from here on,`;
      this.warn(this.#firstUnknownFree, `skipped ${frees} of an id that is not live; the trace may start mid-run`);
    }
    if (others && this.#chosenDevice === undefined) {
      this.warn(null, `read device ${this.#device} and left out device ${others}; choose with --trace-device`);
    }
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
      mayUnderstateNeed: this.#mayUnderstateNeed || this.#unknownFrees > 0,
      warnings: this.#warnings,
    };
  }

  #keeps(device: number): boolean {
    this.#device ??= device;
    if (device !== this.#device) this.#otherDevices.add(device);
    return device === this.#device;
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
    appendEvent(this.#chunks, this.#events++, { op, slot, bytes, stream, label, resizes }, line);
  }
}
