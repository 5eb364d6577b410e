// The settings worth trying on a trace, and what can be told about them without a replay.

import { GRANULE } from '../capacity.js';
import { ALLOC, eventAt, FAILED, FREE, type Trace } from '../trace/trace.js';

export const OFF = Number.POSITIVE_INFINITY;

export interface Setting {
  readonly virtualMemory: boolean;
  readonly splitThreshold: number;
  readonly recycleThreshold: number;
}

/** What would happen to a trace if every request of a threshold's size or more got a whole block. */
interface Effect {
  readonly requests: number;
  /** Peak live bytes with those requests rounded up to whole blocks. No device smaller than this can do. */
  readonly floorBytes: number;
}

/**
 * The share of requests over the split threshold that are taken to miss. Over the recycle threshold, all of them do.
 */
const SPLIT_MISS_RATE = 0.1;

export class Settings {
  /** Powers of two, the largest first. Of those that divide the requests alike, only the largest is kept. */
  readonly thresholds: number[] = [];
  readonly #trace: Trace;
  readonly #effects = new Map<number, Effect>();

  constructor(trace: Trace) {
    this.#trace = trace;
    let requests = 0;
    for (let size = 2 ** Math.floor(Math.log2(trace.peakLiveBytes)); size >= GRANULE; size /= 2) {
      if (this.#effectOf(size).requests > requests) this.thresholds.push(size);
      requests = this.#effectOf(size).requests;
    }
  }

  floorBytes({ splitThreshold, recycleThreshold }: Setting): number {
    return this.#effectOf(Math.min(splitThreshold, recycleThreshold)).floorBytes;
  }

  /** A guess at the misses that the thresholds add, good only for ranking. */
  churn({ splitThreshold, recycleThreshold }: Setting): number {
    const recycled = this.#effectOf(recycleThreshold).requests;
    return recycled + SPLIT_MISS_RATE * Math.max(0, this.#effectOf(splitThreshold).requests - recycled);
  }

  /**
   * The settings to try, in order. Widely spaced thresholds come first, so that a search that is cut short has still
   * seen the whole range. Within a round, those likely to make the fewest driver calls come first.
   */
  candidates(modes: readonly boolean[]): Setting[] {
    const { thresholds } = this;
    const singles = (parity: number): number[][] =>
      thresholds
        .filter((_, i) => i % 2 === parity)
        .flatMap((size) => [
          [size, OFF],
          [OFF, size],
        ]);
    const pairs = thresholds.flatMap((recycle, i) =>
      [thresholds[i + 1], thresholds[i + 3]].filter(Boolean).map((split) => [split, recycle]),
    );
    return [[[OFF, OFF], ...singles(0)], singles(1), pairs].flatMap((round) =>
      round
        .flatMap(([splitThreshold, recycleThreshold]) =>
          modes.map((virtualMemory) => ({ virtualMemory, splitThreshold, recycleThreshold })),
        )
        .sort((a, b) => this.churn(a) - this.churn(b)),
    );
  }

  /** A key that is equal for settings that treat every request of this trace alike. */
  keyOf({ virtualMemory, splitThreshold, recycleThreshold }: Setting): string {
    const whole = this.#effectOf(Math.min(splitThreshold, recycleThreshold)).requests;
    return `${virtualMemory} ${whole} ${this.#effectOf(recycleThreshold).requests}`;
  }

  #effectOf(threshold: number): Effect {
    const effect = this.#effects.get(threshold) ?? measureEffect(this.#trace, threshold);
    this.#effects.set(threshold, effect);
    return effect;
  }
}

function measureEffect(trace: Trace, threshold: number): Effect {
  let requests = 0;
  let live = 0;
  let floorBytes = 0;
  for (let event = 0; event < trace.events; event++) {
    const { op, bytes } = eventAt(trace, event);
    const whole = bytes >= threshold;
    const size = whole ? Math.ceil(bytes / GRANULE) * GRANULE : bytes;
    if (op === FREE) {
      live -= size;
      continue;
    }
    if (whole) requests++;
    floorBytes = Math.max(floorBytes, live + size);
    if (op === ALLOC) live += size;
  }
  return { requests, floorBytes };
}

/** Whether the last request failed. Frees may follow it, as scopes and `using` unwind when the error leaves them. */
export function endsInFailure(trace: Trace): boolean {
  for (let event = trace.events - 1; event >= 0; event--) {
    const { op } = eventAt(trace, event);
    if (op !== FREE) return op === FAILED;
  }
  return false;
}
