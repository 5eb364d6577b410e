// The public API. Whatever is exported here is kept for good.
export { Allocator } from './allocator.js';
export type { AllocOptions } from './buffers/alloc-arguments.js';
export type { AllocAsyncOptions } from './buffers/allocate-async.js';
export { type CopyRange, DeviceBuffer } from './buffers/device-buffer.js';
export { PinnedBuffer } from './buffers/pinned-buffer.js';
export type {
  Backend,
  BufferInfo,
  DeviceInfo,
  Holder,
  Options,
  PressureInfo,
  Size,
  Stats,
  TransferToken,
} from './common/types.js';
export {
  alloc,
  allocAsync,
  allocPinned,
  claim,
  compact,
  configure,
  devices,
  emptyCache,
  emptyCacheAsync,
  free,
  freeAll,
  liveBuffers,
  pinnedStats,
  resetPeakStats,
  shutdown,
  snapshot,
  stats,
  summary,
} from './defaults.js';
export type { OutOfMemoryError } from './observe/out-of-memory.js';
export { type Recording, record } from './observe/record.js';
export type { Snapshot, SnapshotBlock, SnapshotFrame, SnapshotSegment } from './observe/snapshot.js';
export { type Batch, type Prefetched, type PrefetchOptions, prefetch } from './prefetch.js';
export { scope, unscoped } from './scope.js';
export { Stream } from './streams/stream.js';
export { withContext } from './with-context.js';
