// PinnedBuffer, and the package's own access to its private fields.
import '../common/dispose.js';
import { kMaxLength } from 'node:buffer';
import { native, type Origin } from '../binding/native.js';
import { checkInteger, checkView, outOfRange, wrongType } from '../common/errors.js';
import type { Backend } from '../common/types.js';
import { exposeAddress, exposePointer } from '../lifetime/address-guard.js';
import {
  bufferFreed,
  checkTracker,
  type FreeCause,
  freeSlot,
  kept,
  type PinnedTracker,
  REVOKED,
  recyclePinnedTracker,
} from '../lifetime/tracker.js';

/** Links an ArrayBuffer to its buffer, so that any view of the memory keeps it alive. */
const OWNER = Symbol('owner');

/** A buffer's tracker, and once it is freed, the cause. */
type Link = PinnedTracker | FreeCause;

let linkOf: (buffer: PinnedBuffer) => Link;
let setLink: (buffer: PinnedBuffer, link: Link) => void;
// These accessors avoid a buffer's public getters, which the program could have replaced.
/** @internal */
export let pinnedBytesOf: (buffer: PinnedBuffer) => Uint8Array;
/** @internal */
export let pinnedLengthOf: (buffer: PinnedBuffer) => number;
/** @internal */
export let pinnedBackendOf: (buffer: PinnedBuffer) => Backend;
/** @internal Tests the private fields, so a changed prototype does not fool it. */
export let isPinnedBuffer: (value: unknown) => value is PinnedBuffer;

function liveTrackerOf(buffer: PinnedBuffer): PinnedTracker {
  const link = linkOf(buffer);
  if (typeof link === 'string') throw bufferFreed(link);
  if (link.slot === REVOKED) throw bufferFreed(link.cause);
  return link;
}

/** @internal */
export function isPinnedLive(buffer: PinnedBuffer): boolean {
  const link = linkOf(buffer);
  return typeof link === 'object' && link.slot !== REVOKED;
}

/** @internal */
export function pinnedSlotOf(buffer: PinnedBuffer): number {
  return liveTrackerOf(buffer).slot;
}

/** @internal */
export function freePinned(buffer: PinnedBuffer, cause: FreeCause = 'free'): void {
  const tracker = liveTrackerOf(buffer);
  if (tracker.view) {
    tracker.revoke(cause);
    return;
  }
  freeSlot(tracker.slot);
  setLink(buffer, cause);
  recyclePinnedTracker(tracker);
}

/** @internal The pinned buffer that a view looks into, if any. */
export function ownerOf(view: Uint8Array): PinnedBuffer | undefined {
  const owner: unknown = Object.getOwnPropertyDescriptor(view.buffer, OWNER)?.value;
  return isPinnedBuffer(owner) && isPinnedLive(owner) && liveTrackerOf(owner).view === view.buffer ? owner : undefined;
}

function checkBytes(value: unknown, name: string): Uint8Array {
  if (isPinnedBuffer(value)) throw wrongType(name, 'a typed array, DataView or ArrayBuffer', value);
  return checkView(value, name);
}

function refuseTransfer(): never {
  throw new TypeError('Pinned memory cannot be transferred');
}

/**
 * Page-locked host memory, from {@link allocPinned}, which the GPU can copy to and from while the program runs on. A
 * {@link DeviceBuffer}'s copies take it, or any view of its `bytes`.
 *
 * Once it is freed, its methods, `bytes`, `ptr` and `address` throw `ERR_BUFFER_FREED`.
 *
 * @example
 * using pinned = allocPinned(output.byteLength);
 * await output.readAsync(pinned);
 * console.log(pinned.read(new Float32Array(4)));
 */
export class PinnedBuffer {
  #tracker: Link;
  readonly #byteLength: number;
  readonly #origin: Origin;

  /** Buffers come from `allocPinned()`. */
  private constructor(tracker: PinnedTracker, byteLength: number, origin: Origin) {
    checkTracker(tracker);
    this.#tracker = tracker;
    this.#byteLength = byteLength;
    this.#origin = origin;
  }

  /** @internal */
  static of(tracker: PinnedTracker, byteLength: number, origin: Origin): PinnedBuffer {
    return new PinnedBuffer(tracker, byteLength, origin);
  }

  /**
   * The memory itself. It lasts for as long as any view of it does, even after `free`, so it can be given to a socket or
   * a file. It is reused only once a garbage collection has found the views gone, which makes `write` and `read` cheaper
   * for a buffer that is used once.
   *
   * Its `ArrayBuffer` refuses `transfer()`. If a BYOB reader moves the memory to another, do not send that one to a
   * thread that will outlive this one.
   *
   * @throws `ERR_FEATURE_UNAVAILABLE_ON_PLATFORM` under Electron, where `write` and `read` still work. A `RangeError`
   *   if the buffer is longer than this Node's longest `Uint8Array`.
   */
  get bytes(): Uint8Array {
    return this.#openBytes();
  }

  #openBytes(): Uint8Array {
    const tracker = liveTrackerOf(this);
    if (tracker.bytes === undefined) {
      // Node 20 crashes on an external ArrayBuffer longer than kMaxLength.
      if (this.#byteLength > kMaxLength) {
        throw outOfRange('byteLength', `at most ${kMaxLength}, the longest Uint8Array of this Node`, this.#byteLength);
      }
      const view = Object.defineProperties(tracker.openView(), {
        [OWNER]: { value: this },
        transfer: { value: refuseTransfer },
        transferToFixedLength: { value: refuseTransfer },
      });
      tracker.bytes = new Uint8Array(view);
    }
    return tracker.bytes;
  }

  /**
   * Copies all of `source` in. It first blocks for any `writeAsync` or `readAsync` that still uses this buffer.
   *
   * @param offset In bytes into this buffer. A range outside it is a `RangeError`.
   * @example
   * pinned.write(pixels);
   */
  write(source: ArrayBufferView | ArrayBufferLike, offset = 0): void {
    native.write(pinnedSlotOf(this), checkInteger(offset, 'offset'), checkBytes(source, 'source'));
  }

  /**
   * Fills `target` from this buffer, waiting as `write` does.
   *
   * @returns `target` or, without one, the rest of the buffer as a new `Uint8Array`.
   * @example
   * const logits = pinned.read(new Float32Array(1000));
   */
  read<T extends ArrayBufferView | ArrayBufferLike = Uint8Array>(target?: T, offset = 0): T {
    const slot = pinnedSlotOf(this);
    const rest = this.#byteLength - checkInteger(offset, 'offset', 0, this.#byteLength);
    const result = target === undefined ? new Uint8Array(rest) : target;
    native.read(slot, offset, checkBytes(result, 'target'));
    return result as T;
  }

  /** The address, for FFI, as {@link DeviceBuffer.ptr | a device buffer's}. It is aligned to at least 256 bytes. */
  get ptr(): bigint {
    return exposePointer(pinnedSlotOf(this));
  }

  /** The same address as `ptr`, for libraries that take a number. */
  get address(): number {
    return exposeAddress(pinnedSlotOf(this));
  }

  /** The length in bytes. */
  get byteLength(): number {
    return this.#byteLength;
  }

  /** The backend that allocated the memory. On `host` it is not page-locked. */
  get backend(): Backend {
    return this.#origin.backend;
  }

  /** Whether the buffer has been freed. */
  get freed(): boolean {
    return !isPinnedLive(this);
  }

  /**
   * Returns the memory to the pinned pool's cache, without waiting for the GPU. A pending `writeAsync` or `readAsync`
   * is safe, and so is any view of `bytes`: the memory counts in `pendingBytes` until they are done with it.
   *
   * @throws `ERR_BUFFER_FREED` if it is already freed.
   * @example
   * const uploaded = images.writeAsync(pinned);
   * pinned.free();
   * await uploaded;
   */
  free(): void {
    freePinned(this);
  }

  /** For `using`: frees the buffer, unless it is already freed. */
  [Symbol.dispose](): void {
    if (isPinnedLive(this)) freePinned(this);
  }

  /**
   * Stops any {@link scope} from freeing this buffer. The collector treats it as any other.
   *
   * @example
   * staging ??= allocPinned('16MiB').keep();
   */
  keep(): this {
    pinnedSlotOf(this);
    kept.add(this);
    return this;
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return isPinnedBuffer(this)
      ? `PinnedBuffer { byteLength: ${this.byteLength}, backend: '${this.backend}', freed: ${this.freed} }`
      : 'PinnedBuffer {}';
  }

  static {
    linkOf = (buffer) => buffer.#tracker;
    setLink = (buffer, link) => {
      buffer.#tracker = link;
    };
    pinnedBytesOf = (buffer) => buffer.#openBytes();
    pinnedLengthOf = (buffer) => buffer.#byteLength;
    pinnedBackendOf = (buffer) => buffer.#origin.backend;
    isPinnedBuffer = (value): value is PinnedBuffer => typeof value === 'object' && value !== null && #tracker in value;
  }
}
