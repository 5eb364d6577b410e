// Replays a trace under one setting, and keeps what the page shows of it.

import { native } from '../../binding/native.js';
import type { OutOfMemoryError } from '../../index.js';
import { parseOptions } from '../../pools/options.js';
import { ampleCapacity } from '../capacity.js';
import { type AllocatorOptions, driverCalls, isOutOfMemory, Player } from '../player.js';
import { lineOf, type Trace } from '../trace/trace.js';
import { layoutOf } from './layout.js';
import type { Moment, Outcome, Timeline } from './model.js';
import type { Survey } from './survey.js';

const POINTS = 4000;

export function measureOutcome(
  trace: Trace,
  { peakEvent, unmetBytes }: Survey,
  options: AllocatorOptions,
  onProgress: (fraction: number) => void,
): Outcome {
  const limit = options.limit ?? ampleCapacity(trace);
  // A stack captured here would name the player as every buffer's holder.
  const fixed = { backend: 'host', device: 0, limit, captureStacks: false } as const;
  using player = new Player(trace, { ...options, ...fixed }, { labels: true });
  const capture = (event: number, unmet: number): Moment => ({
    event,
    line: lineOf(trace, event - 1),
    unmetBytes: unmet,
    ...layoutOf(player.snapshot().segments),
  });

  const eventsPerPoint = Math.ceil(trace.events / POINTS);
  const timeline: Timeline = { eventsPerPoint, events: [0], live: [0], reserved: [0] };
  // The player frees a recorded failure at once, so the map is of the pool that the request met.
  const peakPosition = unmetBytes > 0 ? peakEvent - 1 : peakEvent;
  let moment = capture(peakEvent, unmetBytes);
  let error: OutOfMemoryError | undefined;
  while (!player.done && !error) {
    onProgress(player.position / trace.events);
    const toPeak = peakPosition - player.position;
    error = playPoint(player, toPeak > 0 ? Math.min(toPeak, eventsPerPoint) : eventsPerPoint, timeline);
    if (error) moment = capture(player.position + 1, error.requestedBytes);
    else if (player.position === peakPosition) moment = capture(peakEvent, unmetBytes);
  }

  const stats = player.stats();
  return {
    virtualMemory: stats.virtualMemory,
    splitThreshold: stats.splitThreshold,
    recycleThreshold: stats.recycleThreshold,
    maxCached: maxCachedOf(options),
    limit: options.limit === undefined ? null : stats.limitBytes,
    peakLiveBytes: Math.max(...timeline.live),
    peakReservedBytes: Math.max(...timeline.reserved),
    driverCalls: driverCalls(stats),
    retries: stats.retries,
    timeline,
    moment,
    failure: error ? { requestedBytes: error.requestedBytes, message: error.message, advice: error.advice } : null,
  };
}

/** The allocator's own peak counters see every event, so no spike falls between two points. */
function playPoint(player: Player, count: number, timeline: Timeline): OutOfMemoryError | undefined {
  player.resetPeakStats();
  const before = player.stats();
  let failure: OutOfMemoryError | undefined;
  try {
    player.play(count);
  } catch (error) {
    if (!isOutOfMemory(error)) throw error;
    failure = error;
  }
  const after = player.stats();
  // After a lone free, the peak counters still hold the level before that free, which the previous point already shows.
  const onlyFreed = count === 1 && !failure && after.allocs === before.allocs;
  timeline.events.push(player.position + (failure ? 1 : 0));
  timeline.live.push(onlyFreed ? after.requestedBytes : after.peakRequestedBytes);
  timeline.reserved.push(onlyFreed ? after.reservedBytes : after.peakReservedBytes);
  return failure;
}

/** The page shows `maxCached`, which `stats()` lacks, so it is read from the options. */
function maxCachedOf(options: AllocatorOptions): number | null {
  const bytes = parseOptions(options).shared.maxCached ?? native.readEnvironment(process.env).shared.maxCached;
  return bytes !== undefined && Number.isFinite(bytes) ? bytes : null;
}
