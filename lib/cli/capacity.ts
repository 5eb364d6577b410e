// Device sizes for a replay, and the search for the smallest one.

import type { Trace } from './trace/trace.js';

const GiB = 2 ** 30;
/** Capacities to try first, as multiples of the peak live bytes. */
const GRID = [1.01, 1.02, 1.03, 1.05, 1.075, 1.1, 1.15, 1.2, 1.25, 1.3, 1.4, 1.5, 1.75, 2, 3];
const PRECISION = 1.0025;
const CARDS = [8, 12, 16, 24, 40, 48].map((gibibytes) => gibibytes * GiB);
export const LARGEST_CARD = 80 * GiB;
/** Memory is reserved in multiples of this, so capacities in between behave alike. */
export const GRANULE = 2 * 2 ** 20;
/** A job that fits once can fail when repeated, in a cache that its earlier passes have cut up. */
export const PASSES = 12;

export const roundDown = (bytes: number): number => Math.floor(bytes / GRANULE) * GRANULE;

/** A capacity that no setting comes near. */
export function ampleCapacity(trace: Trace): number {
  return Math.max(8 * trace.peakLiveBytes, 64 * GiB);
}

/** The smallest common GPU with 15% to spare. */
export function cardFor(trace: Trace): number {
  const needed = 1.15 * trace.peakLiveBytes;
  return CARDS.find((bytes) => bytes >= needed) ?? Math.ceil(needed / LARGEST_CARD) * LARGEST_CARD;
}

/**
 * Searches for the least capacity in which a replay completes, for `bench` and `tune` alike. A larger capacity can fail
 * where a smaller one completes, so it scans a grid upwards, and only then bisects below the first success.
 *
 * `reserved` is what a replay reserved when it had more room. Once `mayGoOn` returns false, the answer is rough.
 */
export function smallestCapacity(
  peakLive: number,
  reserved: number,
  completes: (capacity: number) => boolean,
  mayGoOn: () => boolean = () => true,
): number {
  let low = peakLive;
  let high = reserved;
  const narrow = (capacity: number): void => {
    const rounded = roundDown(capacity);
    if (rounded > low && completes(rounded)) high = rounded;
    else low = capacity;
  };
  for (const multiple of GRID) {
    if (peakLive * multiple < high && mayGoOn()) narrow(peakLive * multiple);
  }
  while (low > 0 && high / low > PRECISION && mayGoOn()) narrow(Math.sqrt(low * high));
  // Placement depends on the limit, so a replay may fail in exactly what it reserved when it had more room.
  if (high < reserved || completes(reserved) || !mayGoOn()) return high;
  return smallestCapacity(reserved, 2 * reserved + GRANULE, completes, mayGoOn);
}

/**
 * Searches upwards from `from`, where one pass completes, for a capacity that survives every pass. Such replays are
 * slow, and the answer is usually `from` or close to it, so the steps start small. `enough` is the most it returns,
 * and `tolerance` the share by which the answer may be too high.
 */
export function smallestSurviving(
  from: number,
  enough: number,
  tolerance: number,
  survives: (capacity: number) => boolean,
  mayGoOn: () => boolean = () => true,
): number {
  let step = Math.max(GRANULE, roundDown(from * tolerance));
  let low = from;
  let high = from;
  for (; high < enough && !survives(high); step *= 2) [low, high] = [high, Math.min(high + step, enough)];
  while (high / low > 1 + tolerance && mayGoOn()) {
    const middle = roundDown((low + high) / 2);
    if (middle <= low) break;
    if (survives(middle)) high = middle;
    else low = middle;
  }
  return high;
}
