// One setting, and what its replays have shown so far.

import { GRANULE, PASSES, smallestCapacity, smallestSurviving } from '../capacity.js';
import type { Budget, Completed, Outcome } from './budget.js';
import type { Setting } from './settings.js';

/** The share of the budget after which a setting's search stops, so that a slow one leaves some for the others. */
const MOST_SPENT_ON_ONE = 0.1;
/** For the smallest device. Settings closer than this count as equal anyway. */
const TOLERANCE = 0.01;

export class Trial {
  /** By capacity, each of all the passes. */
  readonly #outcomes = new Map<number, Outcome>();
  #measured = false;

  /** `target` is the user's capacity, or an ample one. */
  constructor(
    readonly setting: Setting,
    private readonly floorBytes: number,
    private readonly target: number,
    private readonly budget: Budget,
  ) {}

  get atTarget(): Outcome {
    return this.#outcomes.get(this.target);
  }

  get replayed(): boolean {
    return [...this.#outcomes].some(([capacity, outcome]) => outcome && capacity >= this.floorBytes);
  }

  /** Always a capacity at which every pass completed; infinite until one has. */
  get smallestDeviceBytes(): number {
    return Math.min(...this.#successes().map(([capacity]) => capacity));
  }

  completes(capacity: number): boolean {
    if (!this.#outcomes.has(capacity)) {
      const hopeless = capacity < this.floorBytes;
      this.#outcomes.set(capacity, hopeless ? 'out of memory' : this.budget.replay(this.setting, capacity, PASSES));
    }
    return typeof this.#outcomes.get(capacity) === 'object';
  }

  /** Replays at the target, and searches for the smallest device. */
  measure(ample: number, peakLiveBytes = this.floorBytes): void {
    if (this.#measured) return;
    this.#measured = true;
    this.completes(this.target);
    if (this.#successes().length === 0 && !this.completes(ample)) return;
    const stopAt = this.budget.spent + MOST_SPENT_ON_ONE;
    const reserved = Math.min(...this.#successes().map(([, run]) => run.peakReservedBytes));
    const mayGoOn = (): boolean => this.budget.spent < stopAt && !this.budget.ranOut;
    const allowed = (capacity: number): boolean => capacity > this.#lowerBound() && capacity >= this.floorBytes;
    const once = smallestCapacity(
      peakLiveBytes,
      Math.max(reserved, GRANULE),
      (capacity) => allowed(capacity) && typeof this.budget.replay(this.setting, capacity, 1) === 'object',
      mayGoOn,
    );
    // The answer is read from the outcomes, as a search that the budget cuts short may end on an untried capacity.
    smallestSurviving(
      once,
      this.smallestDeviceBytes,
      TOLERANCE,
      (capacity) => allowed(capacity) && this.completes(capacity),
      mayGoOn,
    );
  }

  /**
   * If the target failed, a smaller capacity that happens to complete does not count: the user's device is the target.
   */
  #lowerBound(): number {
    return this.atTarget === 'out of memory' ? this.target : 0;
  }

  #successes(): [number, Completed][] {
    return [...this.#outcomes].filter(
      (entry): entry is [number, Completed] => typeof entry[1] === 'object' && entry[0] > this.#lowerBound(),
    );
  }
}
