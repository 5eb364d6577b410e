// Decides which settings to replay, the most useful first, as the budget may end at any point.

import { Allocator } from '../../index.js';
import { ampleCapacity, roundDown } from '../capacity.js';
import type { Trace } from '../trace/trace.js';
import { Budget, type Completed } from './budget.js';
import { OFF, type Setting, Settings } from './settings.js';
import { Trial } from './trial.js';

/** A setting is measured in full only if it completes in this share of what the cheaper ones need. */
const IMPROVEMENT = 0.99;
/** The share of the budget for finding a setting that fits, before falling back on recycling every large block. */
const SPENT_ON_FITTING = 0.3;
const ENOUGH_FITS = 3;
/** The recycle threshold that flashlight's authors proposed. */
const CUSTOMARY_RECYCLE = 256 * 2 ** 20;

export interface Measured {
  setting: Setting;
  /** Whether this is what the allocator does when no threshold is set, in the first of the modes. */
  isDefault: boolean;
  smallestDeviceBytes: number;
  /** The replay at the capacity, or with ample memory if none was given. Null if it ran out of memory. */
  run: Completed | null;
}

export interface Search {
  measured: Measured[];
  settingsReplayed: number;
  /** False if the budget ended the search. */
  finished: boolean;
}

/** `modes` are values of `virtualMemory`, the one that the user gets by default first. */
export function search(
  trace: Trace,
  modes: readonly boolean[],
  capacity: number | undefined,
  onProgress: (fraction: number) => void,
): Search {
  const budget = new Budget(trace, onProgress);
  const settings = new Settings(trace);
  const ample = ampleCapacity(trace);
  const target = capacity ?? ample;
  const trials = new Map<string, Trial>();
  const trialOf = (setting: Setting): Trial => {
    const key = settings.keyOf(setting);
    const trial = trials.get(key) ?? new Trial(setting, settings.floorBytes(setting), target, budget);
    trials.set(key, trial);
    return trial;
  };
  const recycling = (virtualMemory: boolean, recycleThreshold = OFF): Trial =>
    trialOf({ virtualMemory, splitThreshold: OFF, recycleThreshold });

  const defaults = modes.map((mode) => trialOf(defaultsOf(mode)));
  const candidates = [...new Set(settings.candidates(modes).map(trialOf))];

  const fitting: Trial[] = [];
  if (!defaults[0].completes(target)) {
    for (const trial of candidates) {
      if (fitting.length === ENOUGH_FITS || budget.spent > SPENT_ON_FITTING) break;
      if (trial.completes(target)) fitting.push(trial);
    }
    // Recycling every large block strands the least memory. If even that fails, its smallest device gives the
    // shortfall.
    if (fitting.length === 0) {
      const last = recycling(modes[modes.length - 1], settings.thresholds.at(-1));
      last.completes(target);
      fitting.push(last);
    }
  }
  for (const trial of [defaults[0], ...fitting, ...defaults]) trial.measure(ample, trace.peakLiveBytes);

  for (const trial of candidates) {
    const { setting } = trial;
    const rivals = [...trials.values()].filter(
      (other) =>
        other.setting.virtualMemory === setting.virtualMemory &&
        settings.churn(other.setting) <= settings.churn(setting),
    );
    const toBeat = Math.min(ample, ...rivals.map((other) => other.smallestDeviceBytes));
    // "Nothing fits" may be said only once every candidate has failed at the capacity itself.
    const nothingFits = [...trials.values()].every((other) => typeof other.atTarget !== 'object');
    if ((nothingFits && trial.completes(target)) || trial.completes(roundDown(toBeat * IMPROVEMENT)))
      trial.measure(ample, trace.peakLiveBytes);
  }

  // Recycling may not shrink the device, but it trades driver calls for reserved memory, which the table should show.
  const customary = settings.thresholds.find((size) => size <= CUSTOMARY_RECYCLE);
  for (const mode of modes) recycling(mode, customary).measure(ample, trace.peakLiveBytes);

  const all = [...trials.values()];
  return {
    measured: all.flatMap((trial) => {
      const { setting, smallestDeviceBytes, atTarget } = trial;
      if (atTarget === undefined || smallestDeviceBytes === Number.POSITIVE_INFINITY) return [];
      const run = atTarget === 'out of memory' ? null : atTarget;
      return [{ setting, isDefault: trial === defaults[0], smallestDeviceBytes, run }];
    }),
    settingsReplayed: all.filter((trial) => trial.replayed).length,
    finished: !budget.ranOut,
  };
}

/** The default thresholds, read from an allocator so that they are not written down twice. */
function defaultsOf(virtualMemory: boolean): Setting {
  using allocator = new Allocator({ backend: 'host', virtualMemory });
  const { splitThreshold, recycleThreshold } = allocator.stats();
  return { virtualMemory, splitThreshold: splitThreshold ?? OFF, recycleThreshold: recycleThreshold ?? OFF };
}
