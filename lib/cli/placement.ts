// How much memory a setting needs for a trace. Placement is policy and does not depend on the backend, so this runs on
// the host, where a device of any size costs nothing and so do the many replays that the search takes.

import type { Stats } from '../index.js';
import type { Trace } from '../trace/trace.js';
import { type AllocatorOptions, driverCalls, isOutOfMemory, Player } from './player.js';

export interface Placement {
  peakReservedBytes: number;
  driverCalls: number;
  smallestDeviceBytes: number;
}

/** Capacities to try first, as multiples of the peak live bytes. */
const GRID = [1.01, 1.02, 1.03, 1.05, 1.075, 1.1, 1.15, 1.2, 1.25, 1.3, 1.4, 1.5, 1.75, 2, 3];
const PRECISION = 1.0025;
/** Memory is reserved in multiples of this, so capacities in between behave alike. */
export const GRANULE = 2 * 2 ** 20;

export const roundDown = (bytes: number): number => Math.floor(bytes / GRANULE) * GRANULE;

/** A capacity that no setting comes near. */
export function ampleCapacity(trace: Trace): number {
  return Math.max(8 * trace.peakLiveBytes, 64 * 2 ** 30);
}

export function measurePlacement(trace: Trace, options: AllocatorOptions): Placement {
  const ample = replayOnHost(trace, options, ampleCapacity(trace));
  const completes = (capacity: number): boolean => {
    try {
      replayOnHost(trace, options, capacity);
      return true;
    } catch (error) {
      if (isOutOfMemory(error)) return false;
      throw error;
    }
  };
  return {
    peakReservedBytes: ample.peakReservedBytes,
    driverCalls: driverCalls(ample),
    smallestDeviceBytes: smallestCapacity(trace.peakLiveBytes, ample.peakReservedBytes, completes),
  };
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

function replayOnHost(trace: Trace, options: AllocatorOptions, limit: number): Stats {
  using player = new Player(trace, { ...options, backend: 'host', device: 0, limit });
  player.play();
  return player.stats();
}
