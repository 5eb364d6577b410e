// A pool's state as a table for people.

import { formatSize } from '../common/size.js';
import type { Stats } from '../common/types.js';
import type { Selection } from '../pools/live-buffers.js';
import type { Pool } from '../pools/pool.js';
import { readPinnedStats } from '../pools/shared-pools.js';
import { biggestDropped, biggestHolders, findOrphans, formatHolders } from './holders.js';
import { modelsBeside } from './models.js';

function row(name: string, bytes: number, peak?: number): string {
  return `  ${name.padEnd(12)}${formatSize(bytes).padStart(12)}${(peak === undefined ? '' : formatSize(peak)).padStart(12)}`.trimEnd();
}

function usage(stats: Stats): string[] {
  return [
    `  ${'now'.padStart(24)}${'peak'.padStart(12)}`,
    row('requested', stats.requestedBytes, stats.peakRequestedBytes),
    row('allocated', stats.allocatedBytes, stats.peakAllocatedBytes),
    row('cached', stats.cachedBytes),
    row('pending', stats.pendingBytes),
    row('reserved', stats.reservedBytes, stats.peakReservedBytes),
    row('releasable', stats.releasableBytes),
    row('limit', stats.limitBytes),
  ];
}

function activity(stats: Stats): string[] {
  return [
    `  buffers: ${stats.liveBuffers} live, ${stats.allocs} allocated, ${stats.frees} freed, ${stats.collected} collected`,
    `  cache: ${stats.cacheHits} hits, ${stats.cacheMisses} misses, ${stats.driverAllocs + stats.driverFrees} driver calls`,
    `  pressure: ${stats.retries} retries, ${stats.forcedCollections} forced collections, ${stats.ooms} out of memory`,
    ...(stats.sleeps > 0
      ? [`  swaps: ${stats.sleeps} sleeps, ${stats.wakes} wakes, ${stats.swapMs.toFixed(0)} ms`]
      : []),
  ];
}

export function summarizePool(pool: Pool): string {
  const stats = pool.stats();
  const { freeBytes, totalBytes, otherPoolBytes } = pool.deviceMemory(false);
  const threshold = (bytes: number | null): string => (bytes === null ? 'off' : formatSize(bytes));
  const others =
    freeBytes === null ? undefined : Math.max(0, totalBytes - freeBytes - stats.reservedBytes - otherPoolBytes);
  return [
    `${stats.backend} device ${stats.device}, ${stats.asleep ? 'asleep, ' : ''}${stats.virtualMemory ? 'virtual memory' : 'segments'}${stats.fallbackReason ? ` (${stats.fallbackReason})` : ''}`,
    ...usage(stats),
    ...(otherPoolBytes === 0 ? [] : [`${row('other pools', otherPoolBytes)}  of ours, on this device`]),
    ...(others === undefined ? [] : [`${row('not ours', others)}  the context, other libraries and other processes`]),
    ...(freeBytes === null ? [] : [`${row('device free', freeBytes)}  of ${formatSize(totalBytes)}`]),
    `  thresholds: split ${threshold(stats.splitThreshold)}, recycle ${threshold(stats.recycleThreshold)}`,
    ...activity(stats),
    ...formatHolders('Biggest holders:', biggestHolders(pool)),
  ].join('\n');
}

export function summarizeModels(): string[] {
  const lines = formatHolders('Models in Allocators:', modelsBeside());
  return lines.length === 0 ? [] : [lines.join('\n')];
}

export function summarizePinned(): string[] {
  const stats = readPinnedStats();
  return stats.allocs === 0 ? [] : [['pinned host memory', ...usage(stats), ...activity(stats)].join('\n')];
}

/** The buffers of these pools that no object stands for, and those that this thread's collector has reclaimed. */
export function summarizeDropped(which: Selection): string[] {
  const collected = formatHolders('Dropped without free, and collected, in this thread:', biggestDropped());
  const lines = [...findOrphans(which).lines, ...collected];
  return lines.length === 0 ? [] : [lines.join('\n')];
}
