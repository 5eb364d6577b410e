// DeviceBuffer, and the package's own access to its private fields.
import '../common/dispose.js';
import { native, type Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitFor } from '../binding/waits.js';
import { checkInteger, checkOptions, checkView, outOfRange, wrongType } from '../common/errors.js';
import type { Backend, Size, TransferToken } from '../common/types.js';
import { exposeAddress, exposePointer } from '../lifetime/address-guard.js';
import { notesBySlot } from '../lifetime/notes.js';
import {
  bufferFreed,
  checkTracker,
  type FreeCause,
  freeSlot,
  kept,
  REVOKED,
  recycleTracker,
  Tracker,
} from '../lifetime/tracker.js';
import { checkStream, type Stream, streamIdOf } from '../streams/stream.js';
import { toBytes } from './alloc-arguments.js';
import { type DeviceCopyEnd, queueCopy } from './async-copy.js';
import type { PinnedBuffer } from './pinned-buffer.js';
import { growths, resizeBuffer } from './resize.js';

export interface CopyRange {
  offset?: number;
  sourceOffset?: number;
  /** By default, the rest of the source. */
  byteLength?: number;
}

/** What a view has in place of a tracker. It keeps `parent`, which is never a view itself, from the collector. */
class View {
  /** A view owns no slot, which turns it away from the fast paths at no cost to other buffers. */
  readonly slot = REVOKED;

  constructor(
    readonly parent: DeviceBuffer,
    readonly start: number,
  ) {}
}

/** A buffer's tracker. It is a bare slot if the collector watches the buffer itself, and the cause once it is freed. */
type Link = Tracker | number | FreeCause | View;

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

function viewOf(buffer: DeviceBuffer): View | undefined {
  const link = linkOf(buffer);
  return link instanceof View ? link : undefined;
}

/** @internal The buffer that `value` is a view of, if it is one. */
export function parentOf(value: unknown): DeviceBuffer | undefined {
  return isDeviceBuffer(value) ? viewOf(value)?.parent : undefined;
}

/** @internal Whether the buffer owns memory, which a view never does. */
export function isDeviceLive(buffer: DeviceBuffer): boolean {
  return slotOrRevoked(linkOf(buffer)) !== REVOKED;
}

/** @internal Ask for the slot only after reading every argument, as a getter among them may free the buffer. */
export function slotOf(buffer: unknown, name = 'this'): number {
  if (!isDeviceBuffer(buffer)) throw wrongType(name, 'a DeviceBuffer from this allocator package', buffer);
  const slot = slotOrRevoked(linkOf(buffer));
  return slot === REVOKED ? slotOfParent(buffer) : slot;
}

function slotOfParent(buffer: DeviceBuffer): number {
  const view = viewOf(buffer);
  if (!view) throw bufferFreed(causeOf(linkOf(buffer)));
  const slot = slotOf(view.parent);
  const end = view.start + lengthOf(buffer);
  if (end > lengthOf(view.parent))
    throw new RangeError(`The view ends at byte ${end}, but its buffer has shrunk to ${lengthOf(view.parent)}`);
  return slot;
}

/** As `slotOf`, for what only a buffer's owner may do. */
function ownSlotOf(buffer: DeviceBuffer, verb: string): number {
  const slot = slotOf(buffer);
  if (viewOf(buffer)) throw new TypeError(`Cannot ${verb} a view from subarray(), as it owns no memory`);
  return slot;
}

/** @internal Checks a range of a live buffer, and returns where it starts in the memory of `slotOf(buffer)`. */
export function offsetIn(buffer: DeviceBuffer, offset: number, bytes: number): number {
  slotOf(buffer);
  const length = lengthOf(buffer);
  if (checkInteger(offset, 'offset') + bytes <= length) return offset + (viewOf(buffer)?.start ?? 0);
  throw new RangeError(
    `Expected a range within the buffer's ${length} bytes, received ${bytes} bytes at offset ${offset}`,
  );
}

/** A position in `length` bytes. A negative one counts from the end. */
function positionIn(length: number, value: unknown, name: string): number {
  const position = checkInteger(value, name, -length, length);
  return position < 0 ? length + position : position;
}

/** Cuts a live buffer off from its slot. */
function disown(buffer: DeviceBuffer, cause: FreeCause): void {
  const link = linkOf(buffer);
  setLink(buffer, cause);
  if (typeof link === 'number') native.revoke(link);
  else recycleTracker(link as Tracker);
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
  freeSlot(ownSlotOf(buffer, 'free'));
  disown(buffer, cause);
}

/** @internal The common case of `freeDevice`, kept short for V8 to inline. Returns false if it did not apply. */
export function freeTracked(value: unknown, cause: FreeCause = 'free'): boolean {
  const link = isDeviceBuffer(value) && linkOf(value);
  if (typeof link !== 'object' || link.slot === REVOKED) return false;
  freeSlot(link.slot);
  setLink(value as DeviceBuffer, cause);
  recycleTracker(link as Tracker);
  return true;
}

/** @internal */
export function copyEndOf(buffer: DeviceBuffer): DeviceCopyEnd {
  return {
    backend: originOf(buffer).backend,
    slot: () => slotOf(buffer),
    offset: (offset, bytes) => offsetIn(buffer, offset, bytes),
  };
}

/** @internal Queues a fill of the range on the buffer's stream. */
export function fillRange(buffer: DeviceBuffer, byte: number, start: number, end: number): void {
  native.fill(slotOf(buffer), byte, offsetIn(buffer, start, end - start), end - start);
}

/** @internal Moves a buffer to `stream`, which first waits for `ticket` on the buffer's present stream. */
export function handOver(buffer: DeviceBuffer, stream: Stream, ticket: number): void {
  native.handOver(slotOf(buffer), streamIdOf(stream), ticket);
}

function addressOf(buffer: DeviceBuffer): number {
  return exposeAddress(slotOf(buffer)) + (viewOf(buffer)?.start ?? 0);
}

function restOf(buffer: DeviceBuffer, offset: number): Uint8Array {
  slotOf(buffer);
  return new Uint8Array(lengthOf(buffer) - checkInteger(offset, 'offset', 0, lengthOf(buffer)));
}

/** Memory on a device. Its operations are ordered on its stream. Every `offset` counts bytes into this buffer. */
export class DeviceBuffer {
  #tracker: Link;
  #byteLength: number;
  readonly #origin: Origin;

  /** Buffers come from `alloc()`. */
  private constructor(tracker: Tracker | View, byteLength: number, origin: Origin) {
    if (!(tracker instanceof Tracker || tracker instanceof View)) checkTracker(tracker);
    this.#tracker = tracker;
    this.#byteLength = byteLength;
    this.#origin = origin;
  }

  /** @internal */
  static of(tracker: Tracker, byteLength: number, origin: Origin): DeviceBuffer {
    return new DeviceBuffer(tracker, byteLength, origin);
  }

  /** The address, for FFI. But for a view's, it is aligned to 256 bytes or more. Keep the buffer while you use it. */
  get ptr(): bigint {
    const slot = slotOrRevoked(this.#tracker);
    return slot === REVOKED ? BigInt(addressOf(this)) : exposePointer(slot);
  }

  /** The same address, for libraries that take a number. */
  get address(): number {
    return addressOf(this);
  }

  get byteLength(): number {
    return this.#byteLength;
  }

  /** The most that `resize` accepts. Without the option of this name, it is `byteLength`. */
  get maxByteLength(): number {
    return growths.get(this)?.maxByteLength ?? this.#byteLength;
  }

  /**
   * Changes the length in place: `ptr` and the bytes that remain stay as they are. If the pool is short it throws, and
   * changes nothing.
   *
   * @example
   * const cache = alloc('64MiB', { maxByteLength: '80GiB' });
   * cache.resize('128MiB');
   */
  resize(size: Size): void {
    const slot = (): number => ownSlotOf(this, 'resize');
    const bytes = toBytes(size);
    slot();
    if (bytes === this.#byteLength) return;
    const growth = growths.get(this);
    if (!growth) throw new TypeError('Cannot resize a buffer that was allocated without maxByteLength');
    if (bytes > growth.maxByteLength) throw outOfRange('size', `at most maxByteLength, ${growth.maxByteLength}`, size);
    const setLength = (length: number): void => {
      this.#byteLength = length;
    };
    resizeBuffer({ slot, length: () => this.#byteLength, setLength }, bytes, growth);
  }

  get backend(): Backend {
    return this.#origin.backend;
  }

  get freed(): boolean {
    return !isDeviceLive(parentOf(this) ?? this);
  }

  /** Gives the memory back to its pool, without waiting for the GPU. A second call throws. */
  free(): void {
    if (!freeTracked(this)) freeDevice(this);
  }

  /** Frees the buffer unless it is already freed, or is a view. */
  [Symbol.dispose](): void {
    if (isDeviceLive(this)) freeDevice(this);
  }

  /** No scope or `prefetch` will free this buffer, or the one that it is a view of. */
  keep(): this {
    slotOf(this);
    kept.add(parentOf(this) ?? this);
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

  /**
   * A view of the bytes from `start` up to `end`. Negative positions count from the end, and a range that is not within
   * the buffer throws. A view owns nothing, but keeps this buffer from the collector.
   *
   * @example
   * const slab = alloc('1GiB');
   * const bias = slab.subarray(4096, 8192);
   * bias.write(new Float32Array(1024));
   */
  subarray(start = 0, end?: number): DeviceBuffer {
    slotOf(this);
    const length = this.#byteLength;
    const from = positionIn(length, start, 'start');
    const to = end === undefined ? length : positionIn(length, end, 'end');
    if (to < from) throw outOfRange('end', `at or after start, ${start}`, end);
    return new DeviceBuffer(new View(parentOf(this) ?? this, offsetIn(this, from, 0)), to - from, this.#origin);
  }

  /** Copies all of `source` in, and returns when that is done. */
  write(source: ArrayBufferView, offset = 0): void {
    const bytes = checkView(source, 'source');
    native.write(slotOf(this), offsetIn(this, offset, bytes.length), bytes);
  }

  /** Fills `target`, or returns the rest of the buffer as a new Uint8Array. */
  read<T extends ArrayBufferView = Uint8Array>(target?: T, offset = 0): T {
    const result = target === undefined ? restOf(this, offset) : target;
    const bytes = checkView(result, 'target');
    native.read(slotOf(this), offsetIn(this, offset, bytes.length), bytes);
    return result as T;
  }

  /**
   * Queues a fill of the bytes from `start` up to `end`, by default all of them.
   *
   * @example
   * mask.fill(0, 16, 32);
   */
  fill(byte: number, start = 0, end?: number): void {
    slotOf(this);
    const length = this.#byteLength;
    const from = checkInteger(start, 'start', 0, length);
    const to = end === undefined ? length : checkInteger(end, 'end', from, length);
    fillRange(this, checkInteger(byte, 'byte', 0, 255), from, to);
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
    const to = offsetIn(this, offset as number, bytes);
    native.copy(slotOf(this), to, slotOf(source), offsetIn(source, from, bytes), bytes);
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
    const slot = ownSlotOf(this, 'transfer');
    const transferId = native.transfer(slot, growths.get(this)?.zero ?? false);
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
