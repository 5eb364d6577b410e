// Picks one of the measured settings.

import type { Measured } from './search.js';

/** Devices this close count as equal: the difference would not survive another run's data. */
const TIE = 1.02;

/**
 * Picks the defaults if they fit, and otherwise the setting with the fewest driver calls. With `tightest`, only
 * settings that need about the smallest device count. Returns undefined if none completed its replay at the capacity.
 */
export function choose(measured: readonly Measured[], tightest: boolean): Measured | undefined {
  const fitting = measured.filter(({ run }) => run !== null);
  const least = Math.min(...fitting.map((row) => row.smallestDeviceBytes));
  const eligible = fitting.filter((row) => !tightest || row.smallestDeviceBytes <= least * TIE);
  const calls = (row: Measured): number => row.run?.driverCalls ?? 0;
  eligible.sort((a, b) => calls(a) - calls(b) || a.smallestDeviceBytes - b.smallestDeviceBytes);
  return eligible.find((row) => row.isDefault) ?? eligible[0];
}
