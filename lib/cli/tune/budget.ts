// Replays on the host backend, within a budget for all of them together.

import { driverCalls, isOutOfMemory, Player } from '../player.js';
import type { Trace } from '../trace/trace.js';
import type { Setting } from './settings.js';

/** The budget is for a trace of up to this many events, and grows in proportion beyond it. */
const BASE_EVENTS = 320_000;
/** The budget is counted in events, not time, so that the answer does not depend on the machine's speed. */
const BASE_WORK = 200_000_000;
/** On the host backend a driver call takes about as long as this many events. */
const WORK_PER_CALL = 50;
/** A deadline, from the start of the process, for a machine too slow or too busy to get through the budget. */
const BASE_MS = 25_000;
const EVENTS_PER_CHECK = 1024;

/** The figures of the first pass. */
export interface Completed {
  peakReservedBytes: number;
  driverCalls: number;
}

/** `undefined` if the budget ran out first, which says nothing about the setting. */
export type Outcome = Completed | 'out of memory' | undefined;

export class Budget {
  readonly #trace: Trace;
  readonly #work: number;
  readonly #deadline: number;
  readonly #onProgress: (fraction: number) => void;
  #done = 0;
  /** Whether a replay was refused or abandoned. */
  ranOut = false;

  constructor(trace: Trace, onProgress: (fraction: number) => void) {
    const scale = Math.max(1, trace.events / BASE_EVENTS);
    this.#trace = trace;
    this.#work = BASE_WORK * scale;
    this.#deadline = BASE_MS * scale;
    this.#onProgress = onProgress;
  }

  /** The share of the work that is done. */
  get spent(): number {
    return this.#done / this.#work;
  }

  /** Plays the trace `passes` times in one pool, freeing everything in between. */
  replay(setting: Setting, limit: number, passes: number): Outcome {
    if (!this.#mayGoOn()) return undefined;
    const before = this.#done;
    using player = new Player(this.#trace, { ...setting, backend: 'host', device: 0, limit });
    let first: Completed | undefined;
    for (let pass = 0; pass < passes; pass++) {
      const charge = (): void => {
        const events = pass * this.#trace.events + player.position;
        this.#done = before + events + WORK_PER_CALL * driverCalls(player.stats());
      };
      try {
        while (!player.done) {
          if (!this.#mayGoOn()) return undefined;
          player.play(EVENTS_PER_CHECK);
          charge();
        }
      } catch (error) {
        if (!isOutOfMemory(error)) throw error;
        charge();
        return 'out of memory';
      }
      const stats = player.stats();
      first ??= { peakReservedBytes: stats.peakReservedBytes, driverCalls: driverCalls(stats) };
      player.rewind();
    }
    return first;
  }

  #mayGoOn(): boolean {
    const fraction = Math.max(this.spent, performance.now() / this.#deadline);
    this.#onProgress(fraction);
    if (fraction >= 1) this.ranOut = true;
    return !this.ranOut;
  }
}
