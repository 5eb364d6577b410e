// One setting, and what its replays have shown so far.

import { GRANULE, smallestCapacity } from '../placement.js';
import type { Budget, Completed, Outcome } from './budget.js';
import type { Setting } from './settings.js';

/** The share of the budget after which a setting's search stops, so that a slow one leaves some for the others. */
const MOST_SPENT_ON_ONE = 0.1;

export class Trial {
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

  /** Always a capacity at which a replay completed; infinite until one has. */
  get smallestDeviceBytes(): number {
    return Math.min(...this.#successes().map(([capacity]) => capacity));
  }

  completes(capacity: number): boolean {
    if (!this.#outcomes.has(capacity)) {
      const hopeless = capacity < this.floorBytes;
      this.#outcomes.set(capacity, hopeless ? 'out of memory' : this.budget.replay(this.setting, capacity));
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
    // The answer is read from the outcomes, as a search that the budget cuts short may end on an untried capacity.
    smallestCapacity(
      peakLiveBytes,
      Math.max(reserved, GRANULE),
      (capacity) => capacity > this.#lowerBound() && this.completes(capacity),
      () => this.budget.spent < stopAt && !this.budget.ranOut,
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
