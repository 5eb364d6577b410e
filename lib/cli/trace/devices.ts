// A file's events, kept apart by device, and the choice of the one device that a command reads.

import { type Name, TraceBuilder } from './builder.js';
import { located, quote, TraceError } from './error.js';
import { formatCount } from './limits.js';
import type { Trace } from './trace.js';

export class Devices {
  readonly #builders = new Map<number, TraceBuilder>();
  /** Over all devices, for the limit. */
  readonly #live = { buffers: 0 };
  readonly #warnings: string[] = [];
  #unknownFrees = 0;
  #firstUnknownFree = 0;

  constructor(
    readonly file: string,
    readonly chosen?: number,
  ) {}

  on(device = 0): TraceBuilder {
    const builder = this.#builders.get(device) ?? new TraceBuilder(this.file, this.#live);
    this.#builders.set(device, builder);
    return builder;
  }

  /** Those of a file's devices that are worth reading, for a format that lists each one's events apart. */
  wanted(devices: Iterable<number>): number[] {
    const all = [...new Set(devices)];
    return this.chosen !== undefined && all.includes(this.chosen) ? [this.chosen] : all;
  }

  /** The device on which an id is live, if any. A row need not say which. */
  find(line: number, id: Name, device?: number): TraceBuilder | undefined {
    const among = device === undefined ? this.#builders.values() : [this.#builders.get(device)];
    let found: TraceBuilder | undefined;
    for (const builder of among) {
      if (!builder?.isLive(id)) continue;
      if (found)
        throw new TraceError(
          this.file,
          line,
          `id ${quote(String(id))} is live on two devices, and its row names neither`,
        );
      found = builder;
    }
    return found;
  }

  free(line: number, id: Name, device?: number): void {
    const builder = this.find(line, id, device);
    if (builder) builder.free(line, id);
    else if ((device ?? this.chosen) === (this.chosen ?? device) && this.#unknownFrees++ === 0)
      this.#firstUnknownFree = line;
  }

  mark(): void {
    for (const builder of this.#builders.values()) builder.mark();
  }

  warn(line: number | null, text: string): void {
    this.#warnings.push(located(this.file, line, text));
  }

  /** Without a chosen device, reads one that ran out of memory, or else the one that needs the most. */
  finish(): Trace {
    const used = [...this.#builders].filter(([, builder]) => builder.events > 0);
    used.sort(([a, x], [b, y]) => Number(y.ranOut) - Number(x.ranOut) || y.peakLiveBytes - x.peakLiveBytes || a - b);
    const [device, builder] = used.find(([each]) => each === (this.chosen ?? each)) ?? [this.chosen];
    const others = used
      .flatMap(([each]) => (each === device ? [] : each))
      .sort((a, b) => a - b)
      .join(', ');
    if (!builder) {
      const where = others ? ` on device ${device} (it has some on device ${others})` : '';
      throw new TraceError(this.file, null, `the trace has no allocations${where}`);
    }
    if (this.#unknownFrees > 0) {
      const frees = this.#unknownFrees === 1 ? 'a free' : `${formatCount(this.#unknownFrees)} frees, from here on,`;
      this.warn(this.#firstUnknownFree, `skipped ${frees} of an id that is not live; the trace may start mid-run`);
    }
    if (others && this.chosen === undefined) {
      const why = builder.ranOut ? 'ran out of memory' : 'needs the most memory';
      this.warn(null, `read device ${device}, which ${why}, and left out device ${others}; choose with --trace-device`);
    }
    const trace = builder.finish();
    return {
      ...trace,
      mayUnderstateNeed: trace.mayUnderstateNeed || this.#unknownFrees > 0,
      warnings: [...this.#warnings, ...trace.warnings],
    };
  }
}
