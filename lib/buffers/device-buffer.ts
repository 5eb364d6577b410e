// DeviceBuffer, and the package's own access to its private fields.
import '../common/dispose.js';
import type { Worker } from 'node:worker_threads';
import { native, type Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitFor } from '../binding/waits.js';
import { checkInteger, checkOptions, checkView, outOfRange, wrongType } from '../common/errors.js';
import type { Backend, SharedToken, Size, TransferToken } from '../common/types.js';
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
import { isPinnedBuffer, type PinnedBuffer, pinnedLengthOf, pinnedSlotOf } from './pinned-buffer.js';
import { growths, resizeBuffer } from './resize.js';
import { watchRecipient } from './tokens.js';

/** Memory on the host that a buffer can be copied to or from. */
export type HostData = ArrayBufferView | ArrayBufferLike | PinnedBuffer;

/** Which bytes {@link DeviceBuffer.copyFrom} copies. */
export interface CopyRange {
  /** Where they go, in bytes into the target. Default: 0. */
  offset?: number;
  /** Where they come from, in bytes into the source. Default: 0. */
  sourceOffset?: number;
  /** How many to copy. Default: the rest of the source. */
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

function copyNow(buffer: DeviceBuffer, host: unknown, offset: number, toDevice: boolean): void {
  if (isPinnedBuffer(host)) {
    native.copyPinned(slotOf(buffer), offsetIn(buffer, offset, pinnedLengthOf(host)), toDevice, pinnedSlotOf(host));
  } else {
    const bytes = checkView(host, toDevice ? 'source' : 'target');
    (toDevice ? native.write : native.read)(slotOf(buffer), offsetIn(buffer, offset, bytes.length), bytes);
  }
}

function restOf(buffer: DeviceBuffer, offset: number): Uint8Array {
  slotOf(buffer);
  return new Uint8Array(lengthOf(buffer) - checkInteger(offset, 'offset', 0, lengthOf(buffer)));
}

/**
 * Memory on a device, from {@link alloc}. Its copies and fills are ordered on the stream that it was allocated with.
 *
 * Every `offset` counts bytes into this buffer, and a range outside it is a `RangeError`. Once it is freed, its
 * methods, `ptr` and `address` throw `ERR_BUFFER_FREED`; its other properties stay readable. While its pool is asleep,
 * `ptr`, `address`, copies and fills throw `ERR_INVALID_STATE`. So does changing bytes that are an input of an ONNX
 * Runtime run that has not settled.
 *
 * @example
 * using buffer = alloc(16);
 * buffer.write(new Float32Array([1, 2, 3, 4]));
 * console.log(buffer.read(new Float32Array(4)));
 */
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

  /**
   * The address, for FFI. It is aligned to at least 256 bytes, unless this is a view. On the `host` backend it is an
   * ordinary pointer.
   *
   * Once it has been read, the collector leaves the buffer alone: end it with `free`, `using` or a scope. Bytes that
   * nobody has written are from then on no longer zero.
   */
  get ptr(): bigint {
    const slot = slotOrRevoked(this.#tracker);
    return slot === REVOKED ? BigInt(addressOf(this)) : exposePointer(slot);
  }

  /** The same address as `ptr`, for libraries that take a number. */
  get address(): number {
    return addressOf(this);
  }

  /** The length in bytes. */
  get byteLength(): number {
    return this.#byteLength;
  }

  /** The most that `resize` accepts. Without the option of this name, it is `byteLength`. */
  get maxByteLength(): number {
    return growths.get(this)?.maxByteLength ?? this.#byteLength;
  }

  /**
   * Changes the length in place, up to the `maxByteLength` that the buffer was allocated with. `ptr` and the remaining
   * bytes stay as they are, and nothing is copied. New bytes are ready for work on the buffer's stream, and count as
   * unwritten unless it was allocated with `zero`.
   *
   * Shrinking never waits, and the end is cached. Growing may block as {@link alloc} does, and also for work that still
   * uses an end that was cut off earlier.
   *
   * @throws `ERR_OUT_OF_MEMORY` if it does not fit, which changes nothing. `ERR_INVALID_STATE` while the pool is
   *   asleep, or the buffer is an input of an ONNX Runtime run. `ERR_ALLOCATOR_CLOSED` if it has outlived its pool and
   *   must grow. A `TypeError` for a view, or a buffer without `maxByteLength`.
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

  /** Where the memory comes from. */
  get backend(): Backend {
    return this.#origin.backend;
  }

  /** Whether the buffer, or the one that it is a view of, has been freed or transferred. */
  get freed(): boolean {
    return !isDeviceLive(parentOf(this) ?? this);
  }

  /**
   * Returns the memory to its pool's cache, without waiting for the GPU. Work already queued on the buffer's stream is
   * safe; for other streams, see {@link DeviceBuffer.recordStream | recordStream}.
   *
   * @throws `ERR_BUFFER_FREED` if it is already freed, or a `TypeError` for a view.
   * @example
   * launch(buffer.ptr);
   * buffer.free();
   */
  free(): void {
    if (!freeTracked(this)) freeDevice(this);
  }

  /** For `using`: frees the buffer, unless it is already freed or is a view. */
  [Symbol.dispose](): void {
    if (isDeviceLive(this)) freeDevice(this);
  }

  /**
   * Stops any {@link scope} or {@link prefetch} from freeing this buffer, or the one that it is a view of. The
   * collector treats it as any other.
   *
   * @example
   * table ??= alloc('64MiB').keep();
   */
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

  /** The index of the device that the buffer is on. */
  get device(): number {
    return this.#origin.device;
  }

  /**
   * A _view_ of the bytes from `start` up to `end`, by default the buffer's end. As on a Node `Buffer`, negative
   * positions count from the end. A view is accepted wherever a buffer is.
   *
   * - It keeps its parent from the collector, and a scope that returns it spares the parent. `keep` and `recordStream`
   *   apply to the whole parent.
   * - It owns nothing: `free`, `resize`, `transfer` and `share` throw a `TypeError`, and `using` does nothing.
   * - Its `ptr` is only as aligned as `start`.
   * - Its length is fixed. Using it throws a `RangeError` while `resize` leaves the parent too short, and
   *   `ERR_BUFFER_FREED` once the parent is gone.
   *
   * @throws A `RangeError` for a range outside the buffer, which Node would clamp.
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

  /**
   * Copies all of `source` in, behind the work on the buffer's stream, and blocks until that is done.
   *
   * @example
   * buffer.write(new Float32Array([1, 2, 3]), 256);
   */
  write(source: HostData, offset = 0): void {
    copyNow(this, source, offset, true);
  }

  /**
   * Fills `target` from the buffer, behind the work on its stream, and blocks until that is done.
   *
   * @returns `target` or, without one, the rest of the buffer as a new `Uint8Array`.
   * @example
   * const logits = buffer.read(new Float32Array(1000));
   */
  read<T extends HostData = Uint8Array>(target?: T, offset = 0): T {
    const result = target === undefined ? restOf(this, offset) : target;
    copyNow(this, result, offset, false);
    return result as T;
  }

  /**
   * Queues a fill with `byte`, from 0 to 255, of the bytes from `start` up to `end`, by default the buffer's end. The
   * positions cannot be negative.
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

  /**
   * Queues a copy from a buffer on any device, or from this one, in order on both buffers' streams. Between overlapping
   * ranges, or between backends, the copy goes through the host and blocks.
   *
   * @throws `ERR_CUDA` with `cudaCode` 900 for a copy that cannot join a graph being captured, such as one from another
   *   GPU.
   * @example
   * cache.copyFrom(token, { offset: position * token.byteLength });
   */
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
   * Queues a copy of all of `source`, and resolves when it is done. It holds neither the event loop nor a libuv thread
   * while the GPU works. Either end may be freed or dropped meanwhile.
   *
   * A {@link PinnedBuffer}, or a view of its `bytes`, is read in place, so leave it unchanged until the promise
   * resolves. Any other source is copied whole into pinned memory during the call, and may be changed at once.
   *
   * @throws `ERR_OUT_OF_MEMORY` if that copy does not fit under `pinnedLimit`, or `ERR_CUDA` after a fatal device
   *   error.
   * @example
   * await images.writeAsync(pixels);
   */
  async writeAsync(source: HostData, offset = 0): Promise<void> {
    await waitFor(() => queueCopy(copyEndOf(this), source, offset, true, true));
  }

  /**
   * Queues a copy that fills `target`, and resolves when it is done. Do not read `target` before then. As for
   * {@link DeviceBuffer.writeAsync | writeAsync}, a target that is not pinned goes through pinned memory.
   *
   * @returns `target` or, without one, the rest of the buffer as a new `Uint8Array`.
   * @throws As `writeAsync` does. Also a `TypeError` if an ordinary `target` is detached or shrunk meanwhile.
   * @example
   * const logits = await output.readAsync(new Float32Array(1000));
   */
  async readAsync<T extends HostData = Uint8Array>(target?: T, offset = 0): Promise<T> {
    const result = target === undefined ? restOf(this, offset) : target;
    await waitFor(() => queueCopy(copyEndOf(this), result, offset, false, true));
    return result as T;
  }

  /**
   * Declares that your own work on another stream uses this buffer, so that once freed it is not reused before that
   * work ends. It does not order the two streams. `copyFrom` needs no such call.
   *
   * @throws `ERR_STREAM_CLOSED` if the stream is closed.
   * @example
   * side.wait(main); // the data is ready
   * launch(buffer.ptr, side.handle);
   * buffer.recordStream(side);
   * buffer.free();
   */
  recordStream(stream: Stream): void {
    native.recordStream(slotOf(this), streamIdOf(checkStream(stream, 'stream')));
  }

  /**
   * Gives up the buffer, for {@link claim} in any thread. This object is then as good as freed. The memory outlives
   * this thread and its `Allocator`. Until it is claimed, {@link summary} lists it and {@link freeAll} frees it.
   *
   * @param worker The worker that it is for. If that exits before anybody has claimed the buffer, the buffer is freed.
   * @throws `ERR_INVALID_STATE` while the buffer is an input of an ONNX Runtime run, or if `worker` has exited. A
   *   `TypeError` for a view.
   * @example
   * worker.postMessage(buffer.transfer(worker));
   */
  transfer(worker?: Worker): TransferToken {
    const recipient = worker === undefined ? -1 : watchRecipient(worker);
    const slot = ownSlotOf(this, 'transfer');
    const label = notesBySlot.get(slot)?.label;
    const transferId = native.transfer(slot, growths.get(this)?.zero ?? false, label ?? '', recipient);
    notesBySlot.delete(slot);
    disown(this, 'transfer');
    return { transferId, processId: process.pid, ...(label !== undefined && { label }) };
  }

  /**
   * A token for {@link openShared} in other processes. It blocks until the work queued on the buffer's stream is done.
   *
   * Once the buffer is freed, no more processes can open it. Those that have it open carry on, and on a GPU it counts
   * in the owner's `pendingBytes` until they are done.
   *
   * @throws A `TypeError` for a view, or a buffer that was allocated without `shareable`.
   * @example
   * const weights = alloc('2GiB', { shareable: true });
   * cluster.on('message', (worker) => worker.send(weights.share()));
   */
  share(): SharedToken {
    const shared = native.share(ownSlotOf(this, 'share'));
    if (!shared) throw new TypeError('Cannot share a buffer that was allocated without { shareable: true }');
    const { backend } = this.#origin;
    const [handle, pciBusId] = backend === 'cuda' ? [shared.handle.toString('base64'), shared.pciBusId] : [null, null];
    return { backend, byteLength: this.#byteLength, handle, pciBusId, file: shared.file, id: shared.id };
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
