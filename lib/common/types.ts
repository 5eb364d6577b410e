/**
 * A number or bigint of bytes, or a string such as `'512KiB'`, `'1.5 GiB'` or `'256mb'`. Units take any case and are
 * 1024-based. A fraction of a unit is rounded up to a whole byte.
 */
export type Size = number | bigint | string;

/**
 * Where memory comes from. `'cuda'` is a GPU's, in its primary context, so its pointers are valid in other CUDA
 * libraries. `'host'` is ordinary memory behind the same API, as one device, where all work is done by the time its
 * call returns.
 */
export type Backend = 'cuda' | 'host';

/** What {@link Options.onPressure | onPressure} is told. */
export interface PressureInfo {
  /** The size of the request that does not fit. For a `resize`, the bytes that it adds. */
  requestedBytes: number;
  /** The figures of the pool that is short. */
  stats: Stats;
}

/**
 * Options of the default pools, through {@link configure}, or of an {@link Allocator}.
 *
 * An environment variable sets the default for both, and code overrides it. The variables are read once, at first use.
 * A bad value is an error then, and a misspelt name gives the warning `CUDA_ALLOCATOR_UNKNOWN_VARIABLE`.
 *
 * `Infinity` or `'off'` turns a size off, except where noted. `collect`, `captureStacks` and `onPressure` belong to the
 * thread that sets them.
 */
export interface Options {
  /**
   * A request at least this large gets a whole block, which is never split or merged. Once freed it is cached, and
   * serves only a request that also reaches the threshold and wastes at most an eighth of it. At least 2 MiB. A change
   * applies to later allocations. Default: off, or 512 MiB without virtual memory. Variable:
   * `CUDA_ALLOCATOR_SPLIT_THRESHOLD`.
   */
  splitThreshold?: Size;
  /**
   * A request at least this large gets a whole block, which is never reused: once freed, it goes back to the driver as
   * soon as its stream is done with it. It wins over `splitThreshold`. At least 2 MiB. A change applies to later
   * allocations. Default: off. Variable: `CUDA_ALLOCATOR_RECYCLE_THRESHOLD`.
   */
  recycleThreshold?: Size;
  /**
   * The most bytes that the pool reserves, or a share of the device such as `'80%'` (a bare `80` is bytes). Memory is
   * reserved in steps of at least 2 MiB, so nothing fits under less. Lowering it trims the cache, and never touches a
   * live buffer. On `cuda` it is capped at the device's size; on `host` it is the device's size. Default: the whole
   * device. Variable: `CUDA_ALLOCATOR_LIMIT`.
   */
  limit?: Size;
  /**
   * The most idle bytes kept, not counting those that cannot go back because a live buffer shares their physical
   * memory. Lowering it trims the cache. The pinned pool follows the value set for all devices. Default: off. Variable:
   * `CUDA_ALLOCATOR_MAX_CACHED`.
   */
  maxCached?: Size;
  /**
   * Bytes of the device to leave free for other libraries and processes. The pool does not grow into them, and gives
   * back cache when others do. It does not apply to pinned memory. 0 or `'off'` turns it off. Default: off. Variable:
   * `CUDA_ALLOCATOR_HEADROOM`.
   */
  headroom?: Size;
  /**
   * The most pinned bytes reserved, or a share of the machine's memory (or the container's, if less). Only for
   * {@link configure}, as the process has one pinned pool. Default: `'50%'`. Variable: `CUDA_ALLOCATOR_PINNED_LIMIT`.
   */
  pinnedLimit?: Size;
  /**
   * Milliseconds without an allocation after which the cache is emptied, in the background. It does not keep the
   * process alive. The pinned pool follows the value set for all devices. `Infinity` turns it off. Default: off.
   * Variable: `CUDA_ALLOCATOR_IDLE_TIMEOUT`.
   */
  idleTimeout?: number;
  /**
   * `'auto'` picks `'host'`, with the warning `CUDA_ALLOCATOR_HOST_FALLBACK`, only where there is no driver or no
   * device. A broken driver is an error. Fixed while memory is reserved. Default: `'auto'`. Variable:
   * `CUDA_ALLOCATOR_BACKEND`.
   */
  backend?: 'auto' | Backend;
  /**
   * Whether to map memory with CUDA's virtual memory calls, or else split segments from `cuMemAlloc`. Where virtual
   * memory fails, `'auto'` falls back to segments and `true` throws. GPUDirect RDMA needs `false`. Fixed while memory
   * is reserved. Default: `'auto'`. Variable: `CUDA_ALLOCATOR_VIRTUAL_MEMORY`.
   */
  virtualMemory?: 'auto' | boolean;
  /**
   * The other devices whose kernels may touch this pool's memory. One that cannot is a `RangeError`. Copies between
   * devices do not need it. Fixed while memory is reserved. Default: none. Variable: `CUDA_ALLOCATOR_PEERS`, as `1,2`
   * or `all`.
   */
  peers?: number[] | 'all';
  /**
   * Only for an `Allocator`. It goes to sleep by itself after this many milliseconds without a use, or sooner when
   * another pool is short; with `Infinity`, only then. Any call wakes it, and its addresses can be read only inside
   * {@link Allocator.use | use}. It cannot be combined with `retain` or `virtualMemory: false`. Default: `'off'`. No
   * variable.
   */
  sleepAfter?: number | 'off';
  /**
   * Only for an `Allocator`, to capture CUDA graphs with. It never unmaps or gives back memory until it is closed, so
   * `idleTimeout`, `maxCached` and `recycleThreshold` have no effect, and dropping it does not close it. Fixed while
   * memory is reserved. Default: `false`. No variable.
   */
  retain?: boolean;
  /**
   * Which of this thread's unreachable buffers are reclaimed. The others stay until `freeAll()`, `close()` or
   * `shutdown()`. Default: `true`. Variable: `CUDA_ALLOCATOR_COLLECT`.
   *
   * - `true`: those whose address was never read or shared. Dropping another gives the warning
   *   `CUDA_ALLOCATOR_NOT_FREED`, once.
   * - `'all'`: every one, though not before the event loop turns after its address was read. It is for a library that
   *   holds each buffer for as long as anything uses the address.
   * - `false`: none.
   */
  collect?: boolean | 'all';
  /**
   * Whether this thread notes where each buffer was allocated, for `liveBuffers()`, `summary()` and the out-of-memory
   * error. It slows every allocation. Default: `false`. Variable: `CUDA_ALLOCATOR_CAPTURE_STACKS`.
   */
  captureStacks?: boolean;
  /**
   * This thread's last chance to make room. It runs inside the call that is about to run out of memory, and must free
   * or drop buffers before it returns. The allocation is then tried again. What it throws reaches that call's caller.
   * `undefined` removes it. Default: none. No variable.
   */
  onPressure?: ((info: PressureInfo) => void) | undefined;
}

/** One pool's figures, over all threads. The object is flat and survives JSON. */
export interface Stats {
  /** Where the pool's memory comes from. */
  backend: Backend;
  /** The index of the pool's device. */
  device: number;
  /** Whether the pool uses virtual memory. It may turn out not to work at the first allocation. */
  virtualMemory: boolean;
  /** Why `'auto'` did not pick CUDA, or did not pick virtual memory. Otherwise null. */
  fallbackReason: string | null;
  /** The split threshold in force, in bytes, or null if it is off. */
  splitThreshold: number | null;
  /** The recycle threshold in force, in bytes, or null if it is off. */
  recycleThreshold: number | null;
  /** The most that the pool may reserve. */
  limitBytes: number;
  /** What the live buffers asked for. */
  requestedBytes: number;
  /** What the live buffers hold, after rounding. */
  allocatedBytes: number;
  /** Idle, and ready for reuse. */
  cachedBytes: number;
  /** Freed, but not yet reusable or given back, as when the GPU, another process or a view still has it. */
  pendingBytes: number;
  /** Allocated, cached and pending together: exactly what the driver has granted. */
  reservedBytes: number;
  /** What `emptyCache()` would give back. The rest of the cache shares physical memory with a live buffer. */
  releasableBytes: number;
  /** The highest `requestedBytes` since the start, or since `resetPeakStats()`. */
  peakRequestedBytes: number;
  /** The highest `allocatedBytes` over the same time. */
  peakAllocatedBytes: number;
  /** The highest `reservedBytes` over the same time. */
  peakReservedBytes: number;
  /** Buffers that have not been freed or collected. */
  liveBuffers: number;
  /** Buffers allocated so far. A `resize` does not count. */
  allocs: number;
  /** Buffers freed so far, not counting `collected`. */
  frees: number;
  /** Buffers reclaimed after they became unreachable. */
  collected: number;
  /** Allocations served from the cache. */
  cacheHits: number;
  /** Allocations for which memory had to be got or mapped. */
  cacheMisses: number;
  /** Driver calls that allocated a segment, or created or mapped a handle of physical memory. */
  driverAllocs: number;
  /** Driver calls that freed a segment, or unmapped or released a handle. */
  driverFrees: number;
  /** Times that memory was short and the cache had to give way. */
  retries: number;
  /** Allocations that failed. */
  ooms: number;
  /** Garbage collections that the package forced, other than precautionary young ones that found nothing. */
  forcedCollections: number;
  /** Whether the pool is asleep, or on its way to or from that. */
  asleep: boolean;
  /** Times that it has gone to sleep. */
  sleeps: number;
  /** Times that it has woken. */
  wakes: number;
  /** The milliseconds that all of those took. */
  swapMs: number;
}

/** A live buffer, as {@link liveBuffers} lists it. It does not keep the buffer alive. */
export interface BufferInfo {
  /** The buffer's address, to tell it from others. To use the memory, read the buffer's own `ptr`. */
  ptr: bigint;
  /** The buffer's length in bytes. */
  byteLength: number;
  /** The index of its pool's device. */
  device: number;
  /** Present for pinned host memory. */
  pinned?: true;
  /** The `label` that it was allocated with, if any. */
  label?: string;
  /** Where it was allocated, if `captureStacks` was on. */
  stack?: string;
}

/** One device, as {@link devices} lists it. */
export interface DeviceInfo {
  /** The index that the `device` options take. */
  device: number;
  /** `'host'` if it stands for ordinary memory, and not a GPU. */
  backend: Backend;
  /** The device's name, for people. */
  name: string;
  /** Such as `{ major: 8, minor: 6 }` for `sm_86`. Null on the `host` backend. */
  computeCapability: { major: number; minor: number } | null;
  /** All of the device's memory. */
  totalBytes: number;
  /** What no process holds. Null until the package has a context there, since asking would create one. */
  freeBytes: number | null;
  /** The percentage of NVML's last sample period in which any process ran a kernel. Null where NVML cannot tell. */
  utilization: number | null;
  /** All that this process holds on the device, or null where NVML cannot tell. */
  processBytes: number | null;
}

/** Live buffers that share a label or a call site. */
export interface Holder {
  /** The label, the call site or both. */
  name: string;
  /** How many buffers there are. */
  buffers: number;
  /** Their lengths together. */
  bytes: number;
}

/** Stands for a buffer between {@link DeviceBuffer.transfer} and {@link claim}. It survives `postMessage`. */
export interface TransferToken {
  /** Names the buffer within this process. */
  readonly transferId: number;
  /** The process that it came from. */
  readonly processId?: number;
  /** The buffer's label, which the claimed buffer keeps. */
  readonly label?: string;
}

/**
 * What another process needs to open a buffer from {@link DeviceBuffer.share}. It survives JSON.
 *
 * A program without this package can open `handle` with `cuIpcOpenMemHandle`. It should first take a shared `flock` on
 * `file` and check that the file begins with `id`, and hold the lock for as long as the handle is open.
 */
export interface SharedToken {
  /** Where the memory comes from. */
  readonly backend: Backend;
  /** The buffer's length in bytes. */
  readonly byteLength: number;
  /** CUDA's 64-byte IPC handle, in base64. Null on the host backend. */
  readonly handle: string | null;
  /** The GPU that the memory is on. Null on the host backend. */
  readonly pciBusId: string | null;
  /** The owner does not free the memory while anybody holds a shared lock on this file. */
  readonly file: string;
  /** The file begins with this text until the owner frees the buffer. */
  readonly id: string;
}
