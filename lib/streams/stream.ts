// Streams: our own, and those borrowed from other libraries.
import '../common/dispose.js';
import { native, type Origin } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { waitFor } from '../binding/waits.js';
import { checkDevice, checkOptions, codedError, outOfRange, wrongType } from '../common/errors.js';
import type { Backend } from '../common/types.js';
import { applyEnvironment } from '../pools/environment.js';

const CLOSED = -1;
const PER_THREAD_STREAM = 2n;
const BORROW = Symbol('borrow');

interface StreamState extends Origin {
  id: number;
  handle: bigint;
  /** The last pool that the stream was found to suit, which saves comparing the names of their backends. */
  suits?: Origin;
  /** Whether it is ours, and other code may be using its handle. */
  handedOut: boolean;
  readonly borrowed: boolean;
}

const openStreams = perThread('open streams', () => new Set<StreamState>());

function forget(state: StreamState, how: 'close' | 'abandon' | 'drop'): void {
  if (!openStreams.delete(state)) return;
  native.forgetStream(state.id, how);
  state.id = CLOSED;
}

const warned = perThread('stream warning', () => ({ once: false }));

function forgetDropped(state: StreamState): void {
  if (!state.handedOut) {
    forget(state, 'drop');
  } else if (state.id !== CLOSED && !warned.once) {
    warned.once = true;
    process.emitWarning(
      'A Stream was dropped without close() after its handle was read. The handle may still be in use, so the stream stays open until shutdown().',
      { code: 'CUDA_ALLOCATOR_NOT_CLOSED' },
    );
  }
}

const dropped = perThread('dropped streams', () => new FinalizationRegistry<StreamState>(forgetDropped));

let stateOf: (stream: Stream) => StreamState;
/** @internal */
export let isStream: (value: unknown) => value is Stream;

function openState(stream: Stream): StreamState {
  const state = stateOf(stream);
  if (state.id === CLOSED) throw codedError('ERR_STREAM_CLOSED', 'The stream is closed');
  return state;
}

/** @internal */
export function checkStream(value: unknown, name: string): Stream {
  if (!isStream(value)) throw wrongType(name, 'a Stream', value);
  return value;
}

/** @internal */
export function streamIdOf(stream: Stream): number {
  return openState(stream).id;
}

/** @internal Avoids the public `device` getter, which the program could have replaced. */
export function deviceOf(stream: Stream): number {
  return stateOf(stream).device;
}

/** @internal The id of a stream that a pool's buffers can be ordered on. */
export function streamIdOn(stream: Stream, pool: Origin): number {
  const state = openState(stream);
  if (state.suits !== pool) checkSuits(state, pool);
  return state.id;
}

function checkSuits(state: StreamState, pool: Origin): void {
  const { backend, device } = state;
  if (backend !== pool.backend || device !== pool.device) {
    throw new RangeError(
      `Expected a stream on ${pool.backend} device ${pool.device}, received one on ${backend} device ${device}`,
    );
  }
  state.suits = pool;
}

/** @internal Returns a ticket: a point on the stream, behind all the work queued so far. */
export function markStream(stream: Stream): number {
  return native.markStream(streamIdOf(stream));
}

/** @internal */
export function hasReached(stream: Stream, ticket: number): boolean {
  return native.streamReached(streamIdOf(stream), ticket);
}

/** @internal */
export function whenReached(stream: Stream, ticket: number): Promise<unknown> {
  return waitFor(() => ({ id: native.startWait(streamIdOf(stream), ticket) }));
}

/** @internal Makes no driver call on a borrowed stream, which its library may have destroyed by now. */
export function closeAllStreams(): void {
  for (const state of openStreams) forget(state, 'abandon');
}

/**
 * A CUDA stream: a queue of GPU work. Pass it to {@link alloc} to order a buffer on it. Once it is closed, `handle`,
 * `wait`, `synchronize` and any call that is given it throw `ERR_STREAM_CLOSED`.
 *
 * @example
 * using stream = new Stream();
 * using buffer = alloc('1MiB', { stream });
 * launch(buffer.ptr, stream.handle);
 * await stream.synchronize();
 */
export class Stream {
  readonly #state: StreamState;

  /**
   * Creates a non-blocking stream, which has no order with the default stream. It is on the default pools' backend.
   *
   * @param options.device The device to create it on. Default: 0.
   */
  constructor(options?: { device?: number });
  /** @internal */
  constructor(options: { device?: number } | undefined, key: symbol, handle: bigint);
  constructor(options?: { device?: number }, key?: symbol, handle?: bigint) {
    const { device = 0 } = checkOptions(options, ['device']);
    applyEnvironment();
    const borrowed = key === BORROW;
    const opened = native.openStream(checkDevice(device), borrowed ? handle : undefined);
    this.#state = { ...opened, suits: undefined, handedOut: false, borrowed };
    openStreams.add(this.#state);
    dropped.register(this, this.#state);
  }

  /**
   * Borrows another library's stream. That must be alive whenever you pass it, or a buffer on it, to this package;
   * nothing else here touches it. Call `close()` before destroying a stream that still has buffers.
   *
   * @param handle The `CUstream`. 0 and 1 are the default stream. A green context's stream needs CUDA 12.5.
   * @param options.device The device that the stream is on. Default: 0.
   * @throws A `RangeError` for the per-thread stream, 2, or for one that is not of the device's primary context. The
   *   driver cannot be asked that while the stream captures a graph.
   * @example
   * using stream = Stream.from(engine.cudaStream, { device: 0 });
   */
  static from(handle: bigint | number, options?: { device?: number }): Stream {
    if (typeof handle !== 'bigint' && typeof handle !== 'number')
      throw wrongType('handle', 'a CUstream, as a bigint or number', handle);
    const whole = typeof handle === 'bigint' || Number.isSafeInteger(handle);
    if (!whole || handle < 0 || handle >= 2n ** 64n) throw outOfRange('handle', 'an unsigned 64-bit integer', handle);
    if (BigInt(handle) === PER_THREAD_STREAM) {
      throw outOfRange('handle', 'any stream but the per-thread one, which is another stream on each thread', handle);
    }
    return new Stream(options, BORROW, BigInt(handle));
  }

  /**
   * The `CUstream`, for FFI. Once it has been read, only `close()` or {@link shutdown} ends the stream, and each
   * allocation on it asks the driver whether it is capturing a graph.
   */
  get handle(): bigint {
    const state = openState(this);
    if (!state.handedOut && !state.borrowed) {
      native.exposeStream(state.id);
      state.handedOut = true;
    }
    return state.handle;
  }

  /** The index of the device that the stream is on. */
  get device(): number {
    return this.#state.device;
  }

  /** The backend that the stream belongs to. Only a pool on the same one can use it. */
  get backend(): Backend {
    return this.#state.backend;
  }

  /** Whether `close()` or `shutdown()` has closed it. */
  get closed(): boolean {
    return this.#state.id === CLOSED;
  }

  /**
   * Makes later work on this stream wait for the work now on `other`, which may be on any device. The host does not
   * wait.
   *
   * @throws `ERR_CUDA` with `cudaCode` 900 if a graph capture on either stream stands in the way.
   * @example
   * side.wait(main);
   */
  wait(other: Stream): void {
    native.orderStreams(streamIdOf(this), streamIdOf(checkStream(other, 'other')));
  }

  /**
   * Resolves when the work queued so far is done, without blocking the event loop.
   *
   * @throws `ERR_CUDA` after a fatal device error, or with `cudaCode` 900 while the stream is capturing a graph.
   * @example
   * await stream.synchronize();
   */
  async synchronize(): Promise<void> {
    await whenReached(this, markStream(this));
  }

  /**
   * Closes the stream and returns at once, while queued work carries on. A borrowed stream is not destroyed. A second
   * call does nothing.
   *
   * If it has live buffers, they move to the default stream, whose later work waits for this stream's.
   *
   * @example
   * stream.close();
   */
  close(): void {
    forget(this.#state, 'close');
  }

  /** Calls `close()`, for `using`. */
  [Symbol.dispose](): void {
    this.close();
  }

  static {
    stateOf = (stream) => stream.#state;
    isStream = (value): value is Stream => typeof value === 'object' && value !== null && #state in value;
  }
}
