// DeviceBuffer, and the package's own access to its private fields.
import '../common/dispose.js';
import { native, type Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitFor } from '../binding/waits.js';
import { checkInteger, checkOptions, checkView, wrongType } from '../common/errors.js';
import type { Backend, TransferToken } from '../common/types.js';
import { exposeAddress } from '../lifetime/address-guard.js';
import { notesBySlot } from '../lifetime/notes.js';
import {
  bufferFreed,
  checkTracker,
  type FreeCause,
  freeSlot,
  kept,
  REVOKED,
  recycleTracker,
  type Tracker,
} from '../lifetime/tracker.js';
import { checkStream, type Stream, streamIdOf } from '../streams/stream.js';
import { type DeviceCopyEnd, queueCopy } from './async-copy.js';
import type { PinnedBuffer } from './pinned-buffer.js';

export interface CopyRange {
  offset?: number;
  sourceOffset?: number;
  /** By default, the rest of the source. */
  byteLength?: number;
}

/** A buffer's tracker. It is a bare slot if the collector watches the buffer itself, and the cause once it is freed. */
type Link = Tracker | number | FreeCause;

let linkOf: (buffer: DeviceBuffer) => Link;
let setLink: (buffer: DeviceBuffer, link: Link) => void;
// The package never asks a buffer's public getters, which the program could have replaced.
let lengthOf: (buffer: DeviceBuffer) => number;
let originOf: (buffer: DeviceBuffer) => Origin;
/** @internal Tests the private fields, so a changed prototype does not fool it. */
export let isDeviceBuffer: (value: unknown) => value is DeviceBuffer;

function slotOrRevoked(link: Link): number {
  if (typeof link === 'object') return link.slot;
  return typeof link === 'number' ? link : REVOKED;
}

function causeOf(ended: Link): FreeCause {
  return typeof ended === 'string' ? ended : (ended as Tracker).cause;
}

/** @internal */
export function isDeviceLive(buffer: DeviceBuffer): boolean {
  return slotOrRevoked(linkOf(buffer)) !== REVOKED;
}

/** @internal Ask for the slot only after reading every argument, as a getter among them may free the buffer. */
export function slotOf(buffer: unknown, name = 'this'): number {
  if (!isDeviceBuffer(buffer)) throw wrongType(name, 'a DeviceBuffer from this allocator package', buffer);
  const slot = slotOrRevoked(linkOf(buffer));
  if (slot === REVOKED) throw bufferFreed(causeOf(linkOf(buffer)));
  return slot;
}

/** Cuts a live buffer off from its slot. */
function disown(buffer: DeviceBuffer, cause: FreeCause): void {
  const link = linkOf(buffer);
  setLink(buffer, cause);
  if (typeof link === 'number') native.revoke(link);
  else if (typeof link === 'object') recycleTracker(link);
}

/**
 * @internal For each copy of the package that has buffers without trackers, a function that revokes one of those and
 * returns true. Only the copy that made a buffer can reach its private fields.
 */
export const untrackedRevokers = perThread('untracked revokers', () => new Set<typeof revokeIfOurs>());

function revokeIfOurs(watched: unknown, cause: FreeCause = 'free'): boolean {
  if (!isDeviceBuffer(watched)) return false;
  disown(watched, cause);
  return true;
}

/** @internal Has the collector watch the buffer itself, which saves the memory of its tracker. */
export function watchDirectly(buffer: DeviceBuffer): void {
  const slot = slotOf(buffer);
  untrackedRevokers.add(revokeIfOurs);
  native.rewatch(slot, buffer);
  setLink(buffer, slot);
}

/** @internal */
export function freeDevice(buffer: DeviceBuffer, cause: FreeCause = 'free'): void {
  freeSlot(slotOf(buffer));
  disown(buffer, cause);
}

/** @internal The common case of `freeDevice`, kept short for V8 to inline. Returns false if it did not apply. */
export function freeTracked(value: unknown): boolean {
  const link = isDeviceBuffer(value) && linkOf(value);
  if (typeof link !== 'object' || link.slot === REVOKED) return false;
  freeSlot(link.slot);
  setLink(value as DeviceBuffer, 'free');
  recycleTracker(link);
  return true;
}

/** @internal */
export function copyEndOf(buffer: DeviceBuffer): DeviceCopyEnd {
  return { backend: originOf(buffer).backend, slot: () => slotOf(buffer) };
}

/** @internal Moves a buffer to `stream`, which first waits for `ticket` on the buffer's present stream. */
export function handOver(buffer: DeviceBuffer, stream: Stream, ticket: number): void {
  native.handOver(slotOf(buffer), streamIdOf(stream), ticket);
}

function restOf(buffer: DeviceBuffer, offset: number): Uint8Array {
  slotOf(buffer);
  return new Uint8Array(lengthOf(buffer) - checkInteger(offset, 'offset', 0, lengthOf(buffer)));
}

/** Memory on a device. Its operations are ordered on its stream. Every `offset` counts bytes into this buffer. */
export class DeviceBuffer {
  #tracker: Link;
  readonly #byteLength: number;
  readonly #origin: Origin;

  /** Buffers come from `alloc()`. */
  private constructor(tracker: Tracker, byteLength: number, origin: Origin) {
    checkTracker(tracker);
    this.#tracker = tracker;
    this.#byteLength = byteLength;
    this.#origin = origin;
  }

  /** @internal */
  static of(tracker: Tracker, byteLength: number, origin: Origin): DeviceBuffer {
    return new DeviceBuffer(tracker, byteLength, origin);
  }

  /** The address, for FFI. It is aligned to at least 256 bytes. Keep the buffer for as long as you use it. */
  get ptr(): bigint {
    return BigInt(exposeAddress(slotOf(this)));
  }

  /** The same address, for libraries that take a number. */
  get address(): number {
    return exposeAddress(slotOf(this));
  }

  get byteLength(): number {
    return this.#byteLength;
  }

  get backend(): Backend {
    return this.#origin.backend;
  }

  get freed(): boolean {
    return !isDeviceLive(this);
  }

  /** Gives the memory back to its pool, without waiting for the GPU. A second call throws. */
  free(): void {
    if (!freeTracked(this)) freeDevice(this);
  }

  /** Frees the buffer unless it is already freed. */
  [Symbol.dispose](): void {
    if (isDeviceLive(this)) freeDevice(this);
  }

  /** No scope or `prefetch` will free this buffer. */
  keep(): this {
    slotOf(this);
    kept.add(this);
    return this;
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return isDeviceBuffer(this)
      ? `DeviceBuffer { byteLength: ${this.byteLength}, backend: '${this.backend}', device: ${this.device}, freed: ${this.freed} }`
      : 'DeviceBuffer {}';
  }

  get device(): number {
    return this.#origin.device;
  }

  /** Copies all of `source` in, and returns when that is done. */
  write(source: ArrayBufferView, offset = 0): void {
    const bytes = checkView(source, 'source');
    native.write(slotOf(this), checkInteger(offset, 'offset'), bytes);
  }

  /** Fills `target`, or returns the rest of the buffer as a new Uint8Array. */
  read<T extends ArrayBufferView = Uint8Array>(target?: T, offset = 0): T {
    const result = target === undefined ? restOf(this, offset) : target;
    const bytes = checkView(result, 'target');
    native.read(slotOf(this), checkInteger(offset, 'offset'), bytes);
    return result as T;
  }

  fill(byte: number): void {
    native.fill(slotOf(this), checkInteger(byte, 'byte', 0, 255));
  }

  /** Copies from another buffer, or within this one. */
  copyFrom(source: DeviceBuffer, range?: CopyRange): void {
    const {
      offset = 0,
      sourceOffset = 0,
      byteLength,
    } = checkOptions(range, ['offset', 'sourceOffset', 'byteLength'], 'range');
    slotOf(source, 'source');
    const from = checkInteger(sourceOffset, 'sourceOffset', 0, source.#byteLength);
    const bytes = byteLength === undefined ? source.#byteLength - from : checkInteger(byteLength, 'byteLength');
    native.copy(slotOf(this), checkInteger(offset, 'offset'), slotOf(source, 'source'), from, bytes);
  }

  /**
   * Queues a copy of all of `source`, and resolves when it is done. An ordinary array is copied at once and may then be
   * changed. Pinned memory is read later, in place. Either end may be freed meanwhile.
   */
  async writeAsync(source: PinnedBuffer | ArrayBufferView, offset = 0): Promise<void> {
    await waitFor(() => queueCopy(copyEndOf(this), source, offset, true, true));
  }

  /** Queues a copy into `target`, or into a new Uint8Array, and resolves to it when that is done. */
  async readAsync<T extends PinnedBuffer | ArrayBufferView = Uint8Array>(target?: T, offset = 0): Promise<T> {
    const result = target === undefined ? restOf(this, offset) : target;
    await waitFor(() => queueCopy(copyEndOf(this), result, offset, false, true));
    return result as T;
  }

  /**
   * Declares that work on another stream uses this buffer, so that once freed it is not reused before that work ends.
   */
  recordStream(stream: Stream): void {
    native.recordStream(slotOf(this), streamIdOf(checkStream(stream, 'stream')));
  }

  /** Gives up the buffer, for `claim()` in any thread. This object is then as good as freed. */
  transfer(): TransferToken {
    const slot = slotOf(this);
    const transferId = native.transfer(slot);
    const label = notesBySlot.get(slot)?.label;
    notesBySlot.delete(slot);
    disown(this, 'transfer');
    return label === undefined ? { transferId } : { transferId, label };
  }

  static {
    linkOf = (buffer) => buffer.#tracker;
    lengthOf = (buffer) => buffer.#byteLength;
    originOf = (buffer) => buffer.#origin;
    setLink = (buffer, link) => {
      buffer.#tracker = link;
    };
    isDeviceBuffer = (value): value is DeviceBuffer => typeof value === 'object' && value !== null && #tracker in value;
  }
}
