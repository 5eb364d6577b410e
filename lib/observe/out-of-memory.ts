// The error that explains why memory ran out, and what is most likely to help.

import { channel } from 'node:diagnostics_channel';
import { formatSize } from '../common/size.js';
import type { Holder, Stats } from '../common/types.js';
import type { Pool } from '../pools/pool.js';
import { pinnedPool } from '../pools/shared-pools.js';
import { biggestHolders, formatHolders } from './holders.js';

const outOfMemoryChannel = channel('cuda-allocator:out-of-memory');

const PAGE = 2 * 1024 ** 2;

export interface OutOfMemoryError extends Error {
  code: 'ERR_OUT_OF_MEMORY';
  requestedBytes: number;
  stats: Stats;
  /** Null if the driver would not say. */
  deviceFreeBytes: number | null;
  deviceTotalBytes: number;
  /** Cached, but neither large enough to use nor free to give back. */
  strandedBytes: number;
  /** Held on the device outside this pool: by other processes, libraries and allocators, and the context. */
  otherBytes: number | null;
  /** Held by unreachable buffers that could not be reclaimed, as their pointers were read in this turn. */
  unreachableBytes: number;
  /** The biggest groups of this thread's live buffers, by label or call site. */
  holders: Holder[];
  advice: string;
}

type Figures = Omit<OutOfMemoryError, keyof Error | 'code' | 'advice'>;

function adviseOnStranding({ stats, requestedBytes }: Figures): string {
  const scattered =
    'Small live buffers are scattered through the cache, which no threshold can help. Give the long-lived ones an Allocator of their own.';
  if (stats.splitThreshold === PAGE || stats.recycleThreshold === PAGE) return scattered;
  if (stats.virtualMemory) {
    const remedy =
      stats.recycleThreshold === null
        ? 'A recycleThreshold below the size of your largest buffers gives them'
        : 'A lower recycleThreshold gives more of them';
    return `Live buffers sit in partly used handles. ${remedy} blocks of their own.`;
  }
  const size = Math.max(PAGE, Math.min(512 * 1024 ** 2, 2 ** Math.floor(Math.log2(requestedBytes))));
  const alternative = stats.fallbackReason === null ? ', or virtualMemory to true' : '';
  const alreadyLower = stats.splitThreshold !== null && stats.splitThreshold <= size;
  const suggested = alreadyLower ? Math.max(PAGE, (stats.splitThreshold ?? 0) / 2) : size;
  return `Set splitThreshold to '${formatSize(suggested)}'${alternative}, so that large blocks are not cut up by smaller requests.`;
}

function advise(figures: Figures, pool: Pool, otherPoolBytes: number): string {
  const { stats, requestedBytes, deviceTotalBytes, strandedBytes, otherBytes, unreachableBytes } = figures;
  const needed = stats.allocatedBytes + requestedBytes;
  const room = Math.min(stats.limitBytes, deviceTotalBytes - (otherBytes ?? 0));
  const limited = stats.limitBytes < deviceTotalBytes || stats.backend === 'host';
  if (unreachableBytes > 0 && needed - unreachableBytes <= room) {
    return `\`using\` or a scope would have freed ${formatSize(unreachableBytes)} in dropped buffers. They are kept until the event loop turns, as their pointers were just read.`;
  }
  if (needed <= room && stats.pendingBytes > 0) {
    return "Freed memory is waiting on another library's stream, or on a graph capture. Call emptyCache() once no capture is running.";
  }
  if (!pool.pinned && needed <= room && strandedBytes >= PAGE) return adviseOnStranding(figures);
  if (limited && needed + PAGE > stats.limitBytes && (needed <= deviceTotalBytes || stats.backend === 'host')) {
    // Memory is reserved in whole pages, so a limit that only just covers the bytes would fail again.
    const enough = Math.max(pool.pinned ? needed : Math.ceil(needed / PAGE) * PAGE, stats.limitBytes);
    return `Raise ${pool.pinned ? 'pinnedLimit' : 'limit'} above ${formatSize(enough)}, or hold less at once.`;
  }
  if (requestedBytes > deviceTotalBytes)
    return 'The request is larger than the device, so no setting can help. Ask for less.';
  if (needed <= deviceTotalBytes && otherPoolBytes > 0 && needed <= room + otherPoolBytes) {
    return `This process's other pools hold ${formatSize(otherPoolBytes)} on the device. Free their buffers, or close an Allocator.`;
  }
  if (needed <= deviceTotalBytes && (otherBytes ?? 0) > 0) {
    return 'It would fit if others held less. Give other processes and libraries a limit, or stop them.';
  }
  if (stats.allocatedBytes === 0) {
    return 'The driver refused although this pool holds nothing. Other processes may have filled the memory, or left no room for a context.';
  }
  return 'Live buffers fill the memory, so no threshold can help. Use smaller batches, or free sooner; captureStacks shows who holds it.';
}

function explain(pool: Pool, requestedBytes: number, unreachableBytes: number): OutOfMemoryError {
  const stats = pool.stats();
  const { freeBytes, totalBytes, otherPoolBytes } = pool.deviceMemory(true);
  const known = freeBytes !== null && !pool.pinned;
  const figures: Figures = {
    requestedBytes,
    stats,
    deviceFreeBytes: known ? freeBytes : null,
    deviceTotalBytes: totalBytes,
    strandedBytes: Math.max(0, stats.cachedBytes + stats.pendingBytes - stats.releasableBytes),
    otherBytes: known ? Math.max(0, totalBytes - freeBytes - stats.reservedBytes) : null,
    unreachableBytes,
    holders: biggestHolders(pool),
  };
  const advice = advise(figures, pool, otherPoolBytes);
  const row = (name: string, bytes: number | null, note = ''): string[] =>
    bytes === null ? [] : [`  ${name.padEnd(20)}${formatSize(bytes).padStart(11)}${note}`];
  const place = pool.pinned ? 'of pinned memory' : `on ${stats.backend} device ${stats.device}`;
  const message = [
    `Out of memory: could not allocate ${formatSize(requestedBytes)} ${place}.`,
    ...row('live', stats.allocatedBytes, ` in ${stats.liveBuffers} ${stats.liveBuffers === 1 ? 'buffer' : 'buffers'}`),
    ...row(
      'cached but stranded',
      figures.strandedBytes,
      figures.strandedBytes > 0 ? ', split off blocks that are partly live' : '',
    ),
    ...row('pending', stats.pendingBytes || null),
    ...row('held by others', figures.otherBytes),
    ...row('free on the device', figures.deviceFreeBytes, ` of ${formatSize(totalBytes)}`),
    ...row('limit', stats.limitBytes === totalBytes ? null : stats.limitBytes),
    ...formatHolders('Biggest holders:', figures.holders),
    advice,
  ];
  return Object.assign(new Error(message.join('\n')), { code: 'ERR_OUT_OF_MEMORY' as const }, figures, { advice });
}

/** Builds the error for a failed allocation, and publishes it on the diagnostics channel. */
export function outOfMemory(pool: Pool, requestedBytes: number, unreachableBytes: number): OutOfMemoryError {
  const error = explain(pool, requestedBytes, unreachableBytes);
  outOfMemoryChannel.publish({ error });
  return error;
}

/** As `outOfMemory`, for the pinned memory through which an async copy of an ordinary array goes. */
export function outOfStaging(requestedBytes: number, unreachableBytes: number): OutOfMemoryError {
  const { pool } = pinnedPool();
  pool.reportFailure(requestedBytes);
  const error = explain(pool, requestedBytes, unreachableBytes);
  error.message += '\nIt was to stage an async copy, so copying in parts would help too.';
  outOfMemoryChannel.publish({ error });
  return error;
}
