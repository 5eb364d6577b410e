// The error that explains why memory ran out.

import { channel } from 'node:diagnostics_channel';
import { formatSize } from '../common/size.js';
import type { Holder, Stats } from '../common/types.js';
import { collectionRefused } from '../lifetime/gc.js';
import type { Pool } from '../pools/pool.js';
import { pinnedPool } from '../pools/shared-pools.js';
import { advise, type Figures } from './advice.js';
import { biggestHolders, findOrphans, formatHolders } from './holders.js';

const outOfMemoryChannel = channel('cuda-allocator:out-of-memory');
const UNCOLLECTED =
  'This runtime cannot force a garbage collection, so buffers that were dropped without free() may count as live.';

/**
 * What a request that does not fit throws. Its message lays out these figures and the advice. The pool works as before
 * afterwards. This is only a type, so test `error.code`.
 */
export interface OutOfMemoryError extends Error, Figures {
  /** Tells this error from others. */
  code: 'ERR_OUT_OF_MEMORY';
  /** The biggest groups of this thread's live buffers, by label or call site. Empty if none has either. */
  holders: Holder[];
  /**
   * What to do about it. A `limit` or `headroom` that it names is enough for the request, and so is `compact()` when it
   * is advised. It may leave `compact()` out where that would only just be enough.
   */
  advice: string;
}

function explain(pool: Pool, requestedBytes: number, stats = pool.stats()): OutOfMemoryError {
  const orphans = findOrphans(pool);
  const device = pool.deviceMemory(true);
  const { freeBytes, totalBytes } = device;
  const known = freeBytes !== null && !pool.pinned;
  const figures = {
    requestedBytes,
    stats,
    deviceFreeBytes: known ? freeBytes : null,
    deviceTotalBytes: totalBytes,
    strandedBytes: stats.cachedBytes - Math.max(0, stats.releasableBytes - stats.pendingBytes),
    otherBytes: known ? Math.max(0, totalBytes - freeBytes - stats.reservedBytes) : null,
    unreachableBytes: orphans.droppedBytes,
    unclaimedBytes: orphans.unclaimedBytes,
    holders: biggestHolders(pool),
  };
  const advice = advise(figures, pool, device);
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
    ...row('limit', stats.limitBytes === totalBytes && device.lentBytes === 0 ? null : stats.limitBytes),
    ...row('of it, in graphs', device.lentBytes || null),
    ...row('headroom', device.headroomBytes || null),
    ...formatHolders('Biggest holders:', figures.holders),
    ...orphans.lines,
    ...(collectionRefused() && stats.liveBuffers > 0 ? [UNCOLLECTED] : []),
    advice,
  ];
  return Object.assign(new Error(message.join('\n')), { code: 'ERR_OUT_OF_MEMORY' as const }, figures, { advice });
}

/** Builds the error for a failed allocation, and publishes it on the diagnostics channel. */
export function outOfMemory(pool: Pool, requestedBytes: number): OutOfMemoryError {
  const error = explain(pool, requestedBytes);
  outOfMemoryChannel.publish({ error });
  return error;
}

/** As `outOfMemory`, for a request of ONNX Runtime's. `stats` are from before the failed run freed its tensors. */
export function outOfSessionMemory(pool: Pool, requestedBytes: number, stats: Stats): OutOfMemoryError {
  const error = explain(pool, requestedBytes, stats);
  error.message += '\nONNX Runtime asked for it, and what is live includes its weights and the tensors of that run.';
  outOfMemoryChannel.publish({ error });
  return error;
}

/** As `outOfMemory`, for the pinned memory through which an async copy of an ordinary array goes. */
export function outOfStaging(requestedBytes: number): OutOfMemoryError {
  const { pool } = pinnedPool();
  pool.reportFailure(requestedBytes);
  const error = explain(pool, requestedBytes);
  error.message += '\nIt was to stage an async copy, so copying in parts would help too.';
  outOfMemoryChannel.publish({ error });
  return error;
}
