// What a setting needs and keeps for a trace. The replays run on the host backend, where a device of any size costs
// nothing. On one stream it makes the choices that a GPU's pool makes; on several it does not (see streams.ts).

import { native } from '../binding/native.js';
import { ampleCapacity, cardFor, LARGEST_CARD, PASSES, smallestCapacity, smallestSurviving } from './capacity.js';
import { type AllocatorOptions, driverCalls, isOutOfMemory, Player } from './player.js';
import type { Trace } from './trace/trace.js';

/** One pass on a device of a given size. */
export interface Pass {
  peakReservedBytes: number;
  driverCalls: number;
  /** By native/backend/cost_model.h. */
  modelledDriverMs: number;
}

export interface Placement {
  /** The least in which all the passes complete. */
  smallestDeviceBytes: number;
  /** Null if memory ran out, as are the next two. */
  onCard: Pass | null;
  onTightDevice: Pass | null;
  /** Held beyond the live bytes after `emptyCache()` at the end of the trace, on the largest card. */
  idleBytes: number | null;
}

/** A tight device, as a multiple of the peak live bytes. */
export const TIGHT = 1.1;
const TOLERANCE = 0.005;

export function measurePlacement(trace: Trace, options: AllocatorOptions): Placement {
  /** Runs an experiment in a fresh pool. Null if it ran out of memory. */
  const on = <T>(limit: number, experiment: (player: Player) => T): T | null => {
    using player = new Player(trace, { ...options, backend: 'host', device: 0, limit });
    try {
      return experiment(player);
    } catch (error) {
      if (isOutOfMemory(error)) return null;
      throw error;
    }
  };
  const [card, tight] = [cardFor(trace), Math.max(1, Math.floor(TIGHT * trace.peakLiveBytes))];
  const ample = on(ampleCapacity(trace), (player) => ({ pass: playOnce(player), idleBytes: idleIn(player) }));
  if (!ample) throw new Error(`${trace.file} runs out of memory even on an ample device`);
  const { peakReservedBytes } = ample.pass;

  // Segments without a cache are slow to replay, and do the same in every pass and on every device that holds them.
  if (options.maxCached === 0 && options.virtualMemory === false) {
    const [onCard, onTightDevice] = [card, tight].map((bytes) => (peakReservedBytes <= bytes ? ample.pass : null));
    return { smallestDeviceBytes: peakReservedBytes, onCard, onTightDevice, idleBytes: ample.idleBytes };
  }
  const survives = (bytes: number): boolean => on(bytes, playEveryPass) !== null;
  const once = smallestCapacity(trace.peakLiveBytes, peakReservedBytes, (bytes) => on(bytes, playOnce) !== null);
  return {
    smallestDeviceBytes: smallestSurviving(once, ampleCapacity(trace), TOLERANCE, survives),
    onCard: on(card, playOnce),
    onTightDevice: on(tight, playOnce),
    idleBytes: on(Math.max(LARGEST_CARD, card), (player) => {
      player.play();
      return idleIn(player);
    }),
  };
}

function playOnce(player: Player): Pass {
  const before = native.hostModelledNanoseconds();
  player.play();
  const stats = player.stats();
  const modelledDriverMs = (native.hostModelledNanoseconds() - before) / 1e6;
  return { peakReservedBytes: stats.peakReservedBytes, driverCalls: driverCalls(stats), modelledDriverMs };
}

function playEveryPass(player: Player): void {
  for (let pass = 0; pass < PASSES; pass++) {
    player.play();
    player.rewind();
  }
}

function idleIn(player: Player): number {
  player.emptyCache();
  const { reservedBytes, requestedBytes } = player.stats();
  return reservedBytes - requestedBytes;
}
