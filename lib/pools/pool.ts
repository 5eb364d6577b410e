// This thread's typed handle on a native pool.
import {
  type Collect,
  type DeviceMemory,
  native,
  type OpenedPool,
  type Origin,
  type SharedOptions,
  type Usage,
} from '../binding/native.js';
import { codedError } from '../common/errors.js';
import type { Stats } from '../common/types.js';

export const CLOSED = -1;

export interface Block {
  address: number;
  size: number;
  requested: number;
  /** The core's BlockState. */
  state: number;
  small: boolean;
  startsSegment: boolean;
  /** Whether it is in virtual memory. */
  inRange: boolean;
  /** For a piece of a stitched buffer, the address of that buffer. Otherwise 0. */
  stitchedAt: number;
  stream: number;
}

export class Pool {
  id: number = CLOSED;
  /** Names a private pool throughout the process. It is 0 for any other. */
  key = 0;
  origin: Origin = { backend: 'host', device: 0 };
  /** Which of this thread's unreachable buffers are reclaimed. */
  collect: Collect = true;
  /** The least allocated since the collector last looked for dropped buffers. */
  baselineBytes = 0;
  retains = false;

  /** A shared pool has `reopen`, as it starts afresh after any thread's `shutdown()`. */
  constructor(
    readonly pinned: boolean,
    private readonly reopen?: () => OpenedPool,
  ) {}

  static openPrivate(options: SharedOptions, device: number): Pool {
    const pool = new Pool(false);
    pool.#adopt(native.openPrivate(options, device));
    pool.retains = options.retain ?? false;
    return pool;
  }

  get shared(): boolean {
    return this.reopen !== undefined;
  }

  #adopt(opened: OpenedPool): void {
    this.forget(false);
    this.id = opened.id;
    this.key = opened.key;
    this.origin = { backend: opened.backend, device: opened.device };
    this.baselineBytes = 0;
    this.setCollect(this.collect);
    if (opened.warning === undefined) return;
    process.emitWarning(
      `cuda-allocator is using host memory, as ${opened.warning}. Set backend to 'host' or 'cuda' to choose.`,
      {
        code: 'CUDA_ALLOCATOR_HOST_FALLBACK',
      },
    );
  }

  /** Whether this thread has let go of the native pool. */
  get forgotten(): boolean {
    return this.id === CLOSED;
  }

  /** Whether the native pool was closed, by any thread, while this one still names it. */
  get stale(): boolean {
    return this.id !== CLOSED && native.poolClosed(this.id);
  }

  /** Returns the native pool's id. If that pool has closed, a shared one is opened anew and a private one throws. */
  open(): number {
    if (this.id !== CLOSED && !native.poolClosed(this.id)) return this.id;
    if (!this.reopen) throw codedError('ERR_ALLOCATOR_CLOSED', 'The allocator is closed');
    this.#adopt(this.reopen());
    return this.id;
  }

  setCollect(collect: Collect): void {
    this.collect = collect;
    if (this.id !== CLOSED) native.setCollect(this.id, collect);
  }

  /** Changing the backend, the peers or `retain` replaces the native pool. */
  reconfigure(options: SharedOptions): void {
    const replacement = native.reconfigure(this.open(), options);
    if (replacement) this.#adopt(replacement);
    this.retains = options.retain ?? this.retains;
  }

  stats(): Stats {
    return native.stats(this.open());
  }

  /** Two figures of `stats()`, cheap enough to read on every miss. */
  usage(): Usage {
    return native.usage(this.open());
  }

  deviceMemory(mayCreateContext: boolean): DeviceMemory {
    return native.deviceMemory(this.open(), mayCreateContext);
  }

  /** What `compact()` on this thread would give back beyond the cache. */
  compactableBytes(): number {
    return native.compactableBytes(this.open());
  }

  get asleep(): boolean {
    return native.poolAsleep(this.open());
  }

  /** In address order. */
  *blocks(): Generator<Block> {
    const rows = native.listBlocks(this.open());
    for (let at = 0; at < rows.length; at += 9) {
      const [address, size, requested, state, small, startsSegment, inRange, stream, stitchedAt] = rows.subarray(at);
      yield {
        address,
        size,
        requested,
        state,
        small: small === 1,
        startsSegment: startsSegment === 1,
        inRange: inRange === 1,
        stream,
        stitchedAt,
      };
    }
  }

  resetPeaks(): void {
    native.resetPeaks(this.open());
  }

  countForcedCollection(): void {
    native.countForcedCollection(this.open());
  }

  /** Counts a request that ran out of memory, and writes it to the recording, if one runs. */
  reportFailure(bytes: number, streamId?: number, label = ''): void {
    native.reportFailure(this.open(), bytes, streamId, label);
  }

  attachOnnxRuntime(library: string, oneThread: boolean): void {
    native.attachOnnxRuntime(library, this.open(), oneThread);
  }

  /** Lets go of the native pool, which closes it if it is private. */
  forget(waitForRelease: boolean): void {
    const { id } = this;
    this.id = CLOSED;
    if (id !== CLOSED) native.forgetPool(id, waitForRelease);
  }
}
