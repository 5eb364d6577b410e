/** Bytes, or a string such as `'512KiB'`, `'1.5 GiB'` or `'256mb'`. Units take any case and are 1024-based. */
export type Size = number | bigint | string;

export type Backend = 'cuda' | 'host';

export interface PressureInfo {
  requestedBytes: number;
  stats: Stats;
}

export interface Options {
  /** A request this large gets a whole block, which is cached but never split. `Infinity` turns it off. */
  splitThreshold?: Size;
  /** A request this large gets a whole block, which goes back to the driver once freed. `Infinity` turns it off. */
  recycleThreshold?: Size;
  /** The most bytes reserved, or a share of the device such as `'80%'`. By default, all of it. */
  limit?: Size;
  /** The most idle bytes kept. */
  maxCached?: Size;
  /** Growth leaves this much of the device free, for other libraries and processes. By default, none. */
  headroom?: Size;
  /** The most pinned bytes reserved in the process, or a share of the machine's memory. By default, half of it. */
  pinnedLimit?: Size;
  /** Milliseconds without an allocation after which the cache is emptied. `Infinity`, the default, turns it off. */
  idleTimeout?: number;
  /** Fixed while any memory is reserved. */
  backend?: 'auto' | Backend;
  /** Fixed while any memory is reserved. `'auto'` falls back to segments where `true` would throw. */
  virtualMemory?: 'auto' | boolean;
  /** Whether this thread's unreachable buffers are reclaimed. True by default. */
  collect?: boolean;
  /** Whether this thread notes where each buffer was allocated. It costs microseconds a buffer. */
  captureStacks?: boolean;
  /** This thread's last chance to free something before `alloc` throws. `undefined` removes it. */
  onPressure?: ((info: PressureInfo) => void) | undefined;
}

export interface Stats {
  backend: Backend;
  device: number;
  virtualMemory: boolean;
  /** Why not CUDA, or why not virtual memory. */
  fallbackReason: string | null;
  /** The threshold in force, or null if it is off. */
  splitThreshold: number | null;
  /** The threshold in force, or null if it is off. */
  recycleThreshold: number | null;
  /** The most that may be reserved. */
  limitBytes: number;
  /** What the live buffers asked for. */
  requestedBytes: number;
  /** What the live buffers hold, after rounding. */
  allocatedBytes: number;
  /** Idle, and ready for reuse. */
  cachedBytes: number;
  /** Freed, but not yet reusable or released. */
  pendingBytes: number;
  /** Allocated, cached and pending together: exactly what the driver has granted. */
  reservedBytes: number;
  /** What `emptyCache()` would return. */
  releasableBytes: number;
  peakRequestedBytes: number;
  peakAllocatedBytes: number;
  peakReservedBytes: number;
  liveBuffers: number;
  allocs: number;
  /** Not counting `collected`. */
  frees: number;
  /** Buffers reclaimed after they became unreachable. */
  collected: number;
  cacheHits: number;
  /** Allocations for which memory had to be got or moved. */
  cacheMisses: number;
  /** Segments allocated, and handles created or mapped. */
  driverAllocs: number;
  /** Segments freed, and handles unmapped or released. */
  driverFrees: number;
  /** Times that memory was short and the cache had to give way. */
  retries: number;
  /** Allocations that failed. */
  ooms: number;
  /** Garbage collections that we forced, other than young-generation probes that found nothing. */
  forcedCollections: number;
}

export interface BufferInfo {
  ptr: bigint;
  byteLength: number;
  device: number;
  /** Present for pinned host memory. */
  pinned?: true;
  label?: string;
  stack?: string;
}

export interface DeviceInfo {
  device: number;
  backend: Backend;
  name: string;
  /** Such as 8 and 6 for `sm_86`. Null on the host backend. */
  computeCapability: { major: number; minor: number } | null;
  totalBytes: number;
  /** Null until the program has allocated there, since asking would create a context. */
  freeBytes: number | null;
  /** The percentage of time in which any process ran a kernel, or null without NVML. */
  utilization: number | null;
  /** All that this process holds on the device, or null where NVML cannot tell. */
  processBytes: number | null;
}

/** Live buffers that share a label or a call site. */
export interface Holder {
  name: string;
  buffers: number;
  bytes: number;
}

/** Stands for a buffer between `transfer()` and `claim()`. It survives `postMessage`. */
export interface TransferToken {
  readonly transferId: number;
  readonly label?: string;
}
