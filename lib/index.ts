/**
 * Device and pinned buffers, the pools that cache them, and streams.
 *
 * `import` and `require` give the same functions and the same pools. The top-level functions work on the _default
 * pools_: one for each device and one for pinned memory, shared by every thread. An {@link Allocator} is a private
 * pool. No context is created on a device until the program allocates, makes a stream or calls {@link withContext}
 * there.
 *
 * ## Errors
 *
 * A bad argument throws a `TypeError` or `RangeError` that says what was expected and what came, and changes nothing.
 * Other errors have a `code`. A function that returns a promise rejects where another would throw.
 *
 * | `code` | When |
 * |---|---|
 * | `ERR_OUT_OF_MEMORY` | The memory does not fit. A refused allocation is an {@link OutOfMemoryError}. A copy with no room to wake its pool has only the code and a message. |
 * | `ERR_BUFFER_FREED` | The buffer is gone, and the message says what ended it: `free`, a scope, `transfer`, `prefetch`, `freeAll`, `close` or `shutdown`. Also a token that no longer stands for a buffer. |
 * | `ERR_ALLOCATOR_CLOSED`, `ERR_STREAM_CLOSED` | An `Allocator` or `Stream` was used after its `close()`, or after `shutdown()`. |
 * | `ERR_INVALID_STATE` | The call is not possible now: for example, the pool is asleep, or a fixed option was changed while memory is reserved. |
 * | `ERR_CUDA_UNAVAILABLE` | `backend` is `'cuda'` and there is no driver or device, or the driver is present but broken. Any call that opens a pool or stream, or lists the devices, can throw it. Also a missing CUDA provider in ONNX Runtime. |
 * | `ERR_CUDA` | A driver call failed, and `cudaCode` and `cudaName` say how. Any call that reaches the driver can throw it. `cudaCode` 900 means that the call would have ruined a graph capture, which is still valid. |
 * | `ERR_MEMORY_ALLOCATION_FAILED` | The process has no host memory left for the package's own needs. Any call can throw it. |
 * | `ERR_INVALID_ARG_VALUE` | A model or session asks for another device than its pool is on. |
 * | `ERR_FEATURE_UNAVAILABLE_ON_PLATFORM` | {@link PinnedBuffer.bytes} was read under Electron. |
 *
 * ## Diagnostics channels
 *
 * | Name in `node:diagnostics_channel` | Message | When |
 * |---|---|---|
 * | `cuda-allocator:out-of-memory` | `{ error }` | Just before an {@link OutOfMemoryError} is thrown, in that thread. A failure inside ONNX Runtime comes on a later turn of the event loop, in each thread that has called `attach`. |
 * | `cuda-allocator:release` | `{ backend, device, pinned, bytes }` | Any pool of the process gave memory back to the driver. Releases are summed until the event loop delivers them, or until `emptyCache()` returns. Every thread that uses the package hears of them all. |
 *
 * @module cuda-allocator
 */
export { Allocator } from './allocator.js';
export type { AllocOptions } from './buffers/alloc-arguments.js';
export type { AllocAsyncOptions } from './buffers/allocate-async.js';
export { type CopyRange, DeviceBuffer, type HostData } from './buffers/device-buffer.js';
export { PinnedBuffer } from './buffers/pinned-buffer.js';
export type {
  Backend,
  BufferInfo,
  DeviceInfo,
  Holder,
  Options,
  PressureInfo,
  SharedToken,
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
  openShared,
  pinnedStats,
  resetPeakStats,
  shutdown,
  snapshot,
  stats,
  summary,
} from './defaults.js';
export { OutOfMemoryError } from './observe/out-of-memory.js';
export { type Recording, record } from './observe/record.js';
export type { Snapshot, SnapshotBlock, SnapshotFrame, SnapshotSegment } from './observe/snapshot.js';
export { type Batch, type Prefetched, type PrefetchOptions, prefetch } from './prefetch.js';
export { scope, unscoped } from './scope.js';
export { Stream } from './streams/stream.js';
export { withContext } from './with-context.js';
