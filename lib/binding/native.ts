// What the addon exports. Slots, pools and streams are named by small integers.

import type { Backend, DeviceInfo, Options, Stats } from '../common/types.js';
import { loadAddon } from './load.js';

export interface Origin {
  readonly backend: Backend;
  readonly device: number;
}

/** Names a pool to any thread. Without `pool`, it is the one that was attached last for that device. */
export interface PoolName extends Origin {
  readonly pool?: number;
}

export interface OpenedPool extends Origin {
  id: number;
  key: number;
  /** Why there is no CUDA, the first time that the process falls back. */
  warning?: string;
}

export interface Adopted extends Origin {
  byteLength: number;
  /** This thread's id for the buffer's pool, good while the buffer is live. */
  pool: number;
}

export interface Claimed extends Adopted {
  resizable: boolean;
  zero: boolean;
}

export type Collect = NonNullable<Options['collect']>;

/** One pool's id, the default and pinned pools, or every pool. */
export type Pools = number | 'shared' | 'all';

export type NativeLimit = number | { share: number };

export interface SharedOptions {
  splitThreshold?: number;
  recycleThreshold?: number;
  limit?: NativeLimit;
  maxCached?: number;
  headroom?: number;
  pinnedLimit?: NativeLimit;
  /** In milliseconds. 0 turns the timeout off. */
  idleTimeout?: number;
  /** In milliseconds. Null turns it off. */
  sleepAfter?: number | null;
  backend?: 'auto' | Backend;
  virtualMemory?: 'auto' | boolean;
  peers?: number[] | 'all';
  retain?: boolean;
}

export interface Sweep {
  collectedSlots: Uint32Array;
  collectedBytes: number;
  /** In unreachable buffers that will be freed once the event loop turns, as their addresses were just read. */
  sparedBytes: number;
  /** In unreachable buffers that the collector will never free, as their addresses were handed out. */
  leakedBytes: number;
  trackers: number;
}

export interface Usage {
  allocatedBytes: number;
  limitBytes: number;
}

export interface DeviceMemory {
  /** Null if the driver would not say, or asking would create a context. */
  freeBytes: number | null;
  totalBytes: number;
  /** Reserved on the same device by this process's other pools. */
  otherPoolBytes: number;
  /** What the live buffers of this pool and those others asked for. */
  liveInAllPoolsBytes: number;
  headroomBytes: number;
  /** The part of the limit that the C API's graph pools hold. */
  lentBytes: number;
  /** What a sleeping pool needs in order to wake. */
  absentBytes: number;
}

/** An input or output of a model. `type` is ONNX's number for its elements, or 0 if it is no tensor. */
export interface ModelPort {
  name: string;
  type: number;
  dims: number[];
  /** Of the dimensions that are -1. */
  dimNames: string[];
}

export interface RunInput extends Omit<ModelPort, 'dimNames'> {
  /** A buffer's slot, bytes or strings. */
  data: number | Uint8Array | string[];
  /** The tensor's part of the buffer. */
  offset: number;
  byteLength: number;
}

export interface RunOutput extends Omit<ModelPort, 'dimNames'> {
  /** Absent if the output is a buffer. */
  data?: ArrayBuffer | string[];
}

/** A weight or a scratch tensor of ONNX Runtime's. */
export interface SessionBuffer {
  address: number;
  byteLength: number;
  label: string;
}

/** A request of ONNX Runtime's that ran out of memory. `stats` and `sessionBuffers` are from before the work freed its tensors. */
export interface Refusal {
  bytes: number;
  /** The pool's. */
  key: number;
  stats: Stats;
  sessionBuffers: SessionBuffer[];
}

export type Variables = Record<string, string | undefined>;

interface Native {
  /**
   * The arguments of `allocateCached` (slot, pool, stream or -1) and of `freeSlot` (slot). A miss sets the slot to -1.
   * Then the slot whose address is on show, and a flag to set on reading that address.
   */
  hot: Int32Array;
  /** The size for `allocateCached`, and the address on show. */
  hotBytes: Float64Array;
  /** The address on show, as a bigint. */
  hotPointer: BigUint64Array;
  allocateCached(): void;
  freeSlot(): void;
  allocate(
    slot: number,
    pool: number,
    bytes: number,
    stream: number | undefined,
    label: string,
    shareable: boolean,
  ): 'ok' | 'short' | 'closed';
  allocateResizable(
    slot: number,
    pool: number,
    bytes: number,
    maxBytes: number,
    stream: number | undefined,
    label: string,
  ): 'ok' | 'short' | 'closed';
  resize(slot: number, bytes: number): 'ok' | 'short' | 'closed';
  maxByteLength(slot: number): number;
  /** Puts the address of the slot in `hot[0]` on show, as `allocateCached` does for its own. */
  showAddress(): void;
  write(slot: number, offset: number, source: Uint8Array): void;
  read(slot: number, offset: number, target: Uint8Array): void;
  copyPinned(slot: number, offset: number, toDevice: boolean, pinned: number): void;
  fill(slot: number, byte: number, offset: number, bytes: number): void;
  copy(slot: number, offset: number, sourceSlot: number, sourceOffset: number, bytes: number): void;
  recordStream(slot: number, stream: number): void;
  /** `recipient` is a worker's `threadId`, or -1. */
  transfer(slot: number, zeroesGrowth: boolean, label: string, recipient: number): number;
  claim(slot: number, token: number, collect: Collect, ofThisProcess: boolean): Claimed | undefined;
  listUnclaimed(which: Pools): { label: string; byteLength: number }[];
  /** Frees the buffers of this thread's tokens, and returns how many. */
  freeOwnUnclaimed(which: Pools, alsoOfEndedThreads: boolean): number;
  freeUnclaimedBy(recipient: number): void;
  /** Undefined if the buffer is not shareable. */
  share(slot: number): { id: string; file: string; pciBusId: string; handle: Buffer } | undefined;
  openShared(slot: number, file: string, id: string, device: number | undefined, collect: Collect): Adopted;
  /** How many shared buffers the process has open, after closing those that are freed, if asked to. */
  countOpened(closeFreed: boolean): number;
  openView(slot: number): ArrayBuffer;
  /** Frees a pinned buffer, whose memory is reused once its view is gone. The slot should then watch that view. */
  freeOnceUnviewed(slot: number): void;
  /** What this thread's freed buffers hold until their views are collected. */
  freedViewBytes(): number;

  watch(tracker: object): number;
  rewatch(slot: number, instead: object): void;
  sweep(): Sweep;
  /** Whether no collection has run since the last sweep, so that another would find nothing. */
  sweepIsCurrent(): boolean;
  endAddressEpoch(): void;
  /** The fields of a `LiveBuffer`, in order, for each of this thread's. */
  listBuffers(which: Pools): Float64Array;
  /** The slots whose views are reachable and still have their memory. */
  unmovedViews(): Uint32Array;
  /** Vouches that no ArrayBuffer has this slot's memory any more. */
  forgetView(slot: number): void;
  trackerAt(slot: number): object | undefined;
  revoke(slot: number): void;
  withFlagLock<T>(action: () => T): T;
  onCollectionRequest(callback: () => void): void;
  answerCollectionRequest(collect: (urgent: boolean) => void): void;
  /** If `urgent`, it blocks until they have. Returns whether any other thread may hold memory that the pool needs. */
  askOthersToCollect(pool: number, urgent: boolean): boolean;

  readEnvironment(variables: Variables): { shared: SharedOptions; thread: Pick<Options, 'collect' | 'captureStacks'> };
  /** Returns whether it was the process's first call. Later ones change nothing. */
  setEnvironment(variables: Variables, hostBytes: number, forked: boolean): boolean;
  configure(options: SharedOptions, device?: number): void;
  openDefault(device: number): OpenedPool;
  openPinned(): OpenedPool;
  openPrivate(options: SharedOptions, device: number): OpenedPool;
  /** Returns a new pool if the backend, the peers or `retain` changed. */
  reconfigure(pool: number, options: SharedOptions): OpenedPool | undefined;
  /** Gives up the pool's id, and closes the pool if it is private. */
  forgetPool(pool: number, waitForRelease: boolean): void;
  poolClosed(pool: number): boolean;
  setCollect(pool: number, collect: Collect): void;
  stats(pool: number): Stats;
  pinnedStats(): Stats;
  usage(pool: number): Usage;
  deviceMemory(pool: number, mayCreateContext: boolean): DeviceMemory;
  resetPeaks(pool: number): void;
  reportFailure(pool: number, bytes: number, stream: number | undefined, label: string): void;
  countForcedCollection(pool: number): void;
  validate(pool: number): void;
  emptyCache(pool?: number): number;
  compact(pool?: number): number;
  /** What `compact` would give back beyond the cache. */
  compactableBytes(pool: number): number;
  cApi(): object;
  devicesInUse(): number[];
  devices(): DeviceInfo[];
  withContext<T>(pool: number, action: () => T): T;
  shutdown(freeUnclaimed: boolean): number;

  openStream(device: number, handle?: bigint): Origin & { id: number; handle: bigint };
  forgetStream(stream: number, how: 'close' | 'abandon' | 'drop'): void;
  /** Says that other code has the stream's handle. */
  exposeStream(stream: number): void;
  orderStreams(waiter: number, other: number): void;
  /** Returns a ticket: a point on the stream, behind all its work so far. */
  markStream(stream: number): number;
  streamReached(stream: number, ticket: number): boolean;
  handOver(slot: number, stream: number, ticket: number): void;

  startRecording(file: string): number;
  labelInRecording(address: number, device: number, label: string): void;
  listSessionBuffers(pool: number): SessionBuffer[];
  stopRecording(recording: number): void;
  markRecording(): void;
  takeRecordingFailure(): string | undefined;
  /** Address, size, request, state, small, starts a segment, in a range, and stream, for each block. */
  listBlocks(pool: number): Float64Array;
  /** The callback runs when `takeFeed` has something. */
  onFeed(callback: () => void): void;
  takeFeed(): { releases: (Origin & { pinned: boolean; bytes: number })[]; refusals: Refusal[] };
  /** What the memory calls of all host pools so far would have cost on a GPU. */
  hostModelledNanoseconds(): number;

  onFinished(callback: (wait: number) => void): void;
  startWait(stream: number, ticket: number): number;
  /** Returns a wait or, if not `awaited`, the copy's ticket on its stream. */
  startPinnedCopy(
    slot: number,
    offset: number,
    toDevice: boolean,
    pinned: number,
    at: number,
    bytes: number,
    awaited: boolean,
  ): number;
  /** Returns what `startPinnedCopy` does, or undefined if pinned memory is short. */
  startStagedCopy(
    slot: number,
    offset: number,
    toDevice: boolean,
    host: Uint8Array,
    awaited: boolean,
  ): number | undefined;
  startEmptyCache(pool?: number): number;
  /** Takes a use of the kind 'sleep' that has its turn. */
  startSleep(use: number): number;
  /** Puts back what a failed call has left on the host. */
  startRestore(pool: number): number;
  /** For the tests: ends once every background task has had a turn. */
  startWaitForBackgroundLook(): number;
  finish(wait: number, target?: Uint8Array): unknown;

  anyWaiting(pool: number): boolean;
  /** Returns a place in the pool's queue. */
  joinQueue(
    pool: number,
    bytes: number,
    stream: number | undefined,
    label: string,
    maxBytes: number | undefined,
    shareable: boolean,
  ): object;
  startQueueWait(place: object): number;
  takeFromQueue(place: object, slot: number, pool: number): 'ok' | 'waiting' | 'never' | 'closed';
  /** Returns whether a try is still under way. */
  leaveQueue(place: object, waitForRelease: boolean): boolean;

  /** `within` is the uses that the caller holds. See native/runtime/use.h. */
  openUse(pool: number, kind: 'hold' | 'wake' | 'sleep', within: number[]): number;
  /** Returns whether it has its turn. If not, wait and then check. */
  requestUse(use: number): boolean;
  startUseWait(use: number): number;
  /** Throws why it did not get its turn. */
  checkUse(use: number): void;
  /** Ends its waits. Returns whether it has its turn. */
  cancelUse(use: number): boolean;
  closeUse(use: number): void;
  poolAsleep(pool: number): boolean;

  attachOnnxRuntime(library: string, pool: number, oneThread: boolean): void;
  /** Each `start` function returns a wait for a `Refusal`, if any. A session's thread does their work in order. */
  openSession(library: string, cuda: boolean, device: number, poolKey: number | undefined, label: string): number;
  /** For one load or run, whose thread waits for its turn. */
  openSessionUse(session: number, within: number[]): number;
  /** A use of the buffer's pool, if that is not the session's and has `sleepAfter`. */
  openInputUse(session: number, within: number[], slot: number): number | undefined;
  startLoad(session: number, use: number, settings: object): number;
  listPorts(session: number, inputs: boolean): ModelPort[];
  /** Holds the inputs' memory until `closeRun`, even if their buffers are freed. */
  openRun(
    session: number,
    inputs: RunInput[],
    outputs: { name: string; onDevice: boolean }[],
    settings: object,
  ): number;
  startRun(session: number, run: number, use: number): number;
  cancelRun(session: number, run: number): void;
  describeOutput(session: number, run: number, index: number): RunOutput;
  takeOutput(session: number, run: number, index: number, slot: number, collect: Collect): Adopted;
  closeRun(session: number, run: number): void;
  startEndProfiling(session: number): number;
  startRelease(session: number): number;
  closeSession(session: number): void;
  /** Cancels this thread's runs, and blocks until they have stopped. */
  closeAllSessions(): void;
}

export const native = loadAddon() as Native;
