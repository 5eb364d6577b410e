// The error that explains why memory ran out.

import { channel } from 'node:diagnostics_channel';
import type { Refusal } from '../binding/native.js';
import { formatSize } from '../common/size.js';
import type { Holder, Stats } from '../common/types.js';
import { collectionRefused } from '../lifetime/gc.js';
import type { Pool } from '../pools/pool.js';
import { pinnedPool } from '../pools/shared-pools.js';
import { advise } from './advice.js';
import { biggestHolders, findOrphans, formatHolders } from './holders.js';
import { modelsBeside } from './models.js';

const outOfMemoryChannel = channel('cuda-allocator:out-of-memory');
const UNCOLLECTED =
  'This runtime cannot force a garbage collection, so buffers that were dropped without free() may count as live.';

/**
 * What a request that does not fit throws. Its message lays out these figures and the advice. The pool works as before
 * afterwards.
 *
 * @example
 * if (error instanceof OutOfMemoryError) console.log(error.holders);
 */
export class OutOfMemoryError extends Error {
  /** Tells this error from others. */
  readonly code = 'ERR_OUT_OF_MEMORY';
  /** The size of the request that failed. */
  declare requestedBytes: number;
  /** The pool's figures at that moment. */
  declare stats: Stats;
  /** What no process holds on the device. Null for pinned memory, or if the driver would not say. */
  declare deviceFreeBytes: number | null;
  /** All of the device's memory. */
  declare deviceTotalBytes: number;
  /** Cached, but neither large enough to use nor free to give back. */
  declare strandedBytes: number;
  /**
   * Held on the device outside this pool: by other processes, libraries and allocators, and the context. Null when
   * `deviceFreeBytes` is.
   */
  declare otherBytes: number | null;
  /** Held by this thread's dropped buffers that could not be reclaimed, as their addresses were read or shared. */
  declare unreachableBytes: number;
  /** Held by tokens from `transfer()` that nobody has claimed. */
  declare unclaimedBytes: number;
  /** Each model's weights, scratch and outputs, and the biggest groups of this thread's buffers by label or call site. */
  declare holders: Holder[];
  /**
   * What to do about it. A `limit` or `headroom` that it names is enough for this request, though perhaps not for the
   * next, and so is `compact()` when it is advised. It may leave `compact()` out where that would only just be enough.
   */
  declare advice: string;

  /** @internal It also takes the errors of another copy of the package, as after `jest.resetModules`. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    return Object(value).code === 'ERR_OUT_OF_MEMORY' && 'advice' in Object(value);
  }
}

function explain(pool: Pool, requestedBytes: number, refusal?: Refusal): OutOfMemoryError {
  const stats = refusal?.stats ?? pool.stats();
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
    holders: biggestHolders(pool, refusal?.sessionBuffers),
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
    ...formatHolders('Models in other Allocators:', pool.pinned ? [] : modelsBeside(pool)),
    ...orphans.lines,
    ...(collectionRefused() && stats.liveBuffers > 0 ? [UNCOLLECTED] : []),
    advice,
  ];
  return Object.assign(new OutOfMemoryError(message.join('\n')), figures, { advice });
}

/** Builds the error for a failed allocation, and publishes it on the diagnostics channel. */
export function outOfMemory(pool: Pool, requestedBytes: number): OutOfMemoryError {
  const error = explain(pool, requestedBytes);
  outOfMemoryChannel.publish({ error });
  return error;
}

/** As `outOfMemory`, for a request of ONNX Runtime's. */
export function outOfSessionMemory(pool: Pool, refusal: Refusal): OutOfMemoryError {
  const error = explain(pool, refusal.bytes, refusal);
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
