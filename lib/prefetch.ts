// Uploads the next batches on a side stream while the current one is in use.
import { setImmediate } from 'node:timers';
import { allocateUnscoped } from './buffers/allocate.js';
import { freeBuffer, needsFreeing } from './buffers/any-buffer.js';
import { queueCopy } from './buffers/async-copy.js';
import { copyEndOf, type DeviceBuffer, type HostData, handOver } from './buffers/device-buffer.js';
import { isPinnedBuffer, isPinnedLive, ownerOf, type PinnedBuffer, pinnedLengthOf } from './buffers/pinned-buffer.js';
import { checkInteger, checkOptions, checkView, codedError, isHostBytes, wrongType } from './common/errors.js';
import { defaultPool } from './pools/shared-pools.js';
import { checkStream, deviceOf, hasReached, markStream, Stream, whenReached } from './streams/stream.js';

const LONGEST_WITHOUT_YIELD_MS = 10;

/** One item of {@link prefetch}'s source: host data, or a record of it. */
export type Batch = HostData | Record<string, HostData>;

/** A {@link Batch} on the device: the same shape, with a buffer in place of each piece of host data. */
export type Prefetched<T> = T extends HostData ? DeviceBuffer : { [Key in keyof T]: DeviceBuffer };

/** Options of {@link prefetch}. */
export interface PrefetchOptions {
  /** How many batches may be uploaded ahead of the one in use, from 1 to 1,024. Default: 2. */
  depth?: number;
  /**
   * The stream on which the batches are used, which also names the device. Any other stream must `wait` for this one.
   * Default: device 0's default stream.
   */
  stream?: Stream;
}

interface Upload {
  value: unknown;
  buffers: DeviceBuffer[];
  /** The point on the side stream at which the batch has arrived. */
  ticket: number;
  /** The pinned buffers that are read in place until then. */
  pinned: PinnedBuffer[];
}

const isHostData = (value: unknown): value is HostData => isHostBytes(value) || isPinnedBuffer(value);

function partsOf(batch: unknown): [string, HostData][] {
  if (isHostData(batch)) return [['', batch]];
  const expected = 'a typed array, a PinnedBuffer or a record of them';
  if (typeof batch !== 'object' || batch === null) throw wrongType('each batch', expected, batch);
  const parts = Object.entries(batch);
  if (parts.length === 0) throw wrongType('each batch', expected, batch);
  for (const [key, part] of parts)
    if (!isHostData(part)) throw wrongType(`batch.${key}`, 'a typed array or a PinnedBuffer', part);
  return parts;
}

function freeUnlessKept(buffers: DeviceBuffer[]): void {
  for (const buffer of buffers) if (needsFreeing(buffer)) freeBuffer(buffer, 'prefetch');
}

/** Wakes whichever of the producer and the consumer is waiting for the other. */
class Signal {
  #waiting: (() => void)[] = [];

  async until(condition: () => boolean): Promise<void> {
    while (!condition()) await new Promise<void>((resolve) => this.#waiting.push(resolve));
  }

  notify(): void {
    for (const resolve of this.#waiting.splice(0)) resolve();
  }
}

class Pipeline {
  readonly #side: Stream;
  readonly #ready: Upload[] = [];
  readonly #changed = new Signal();
  /** A batch holds a place from its upload until the GPU has finished with it, which is what bounds memory. */
  #unusedPlaces: number;
  /** For each place given up, the point on the consumer's stream at which it is free. */
  readonly #released: number[] = [];
  /** Whether the source freed its latest pinned batch when resumed, and so is not expected to refill the next. */
  #freesBatches = false;
  /** Pinned buffers that the source kept after all, while they were being read. */
  readonly #keptDuringUpload = new WeakSet<PinnedBuffer>();
  #consumerWaiting = false;
  #lastYield = performance.now();
  #pendingYield: NodeJS.Immediate | undefined;
  #exhausted = false;
  #stopped = false;
  #loading = false;
  #failure: { error: unknown } | undefined;

  constructor(
    private readonly batches: Iterator<unknown> | AsyncIterator<unknown>,
    private readonly consumer: Stream,
    depth: number,
  ) {
    this.#side = new Stream({ device: deviceOf(consumer) });
    this.#unusedPlaces = depth + 1;
    this.#produce().catch((error: unknown) => {
      this.#failure = { error };
      this.#changed.notify();
    });
  }

  async #produce(): Promise<void> {
    let reading: PinnedBuffer[] = [];
    let arrived = true;
    while (!this.#stopped) {
      this.#exhausted = true; // left set if `next()` throws, as such an iterator must not be closed
      this.#loading = true;
      const step = await this.batches.next();
      this.#loading = this.#exhausted = false;
      if (step.done) break;
      if (reading.length > 0) this.#freesBatches = !reading.some(isPinnedLive);
      if (!arrived) for (const kept of reading.filter(isPinnedLive)) this.#keptDuringUpload.add(kept);
      const batch: unknown = await step.value;
      if (this.#unusedPlaces-- <= 0) await this.#reusePlace();
      if (this.#stopped) return;
      const upload = this.#upload(batch);
      this.#ready.push(upload);
      this.#changed.notify();
      await this.#letConsumerRun();
      if (this.#stopped) return;
      reading = upload.pinned;
      arrived = reading.length === 0 || hasReached(this.#side, upload.ticket);
      if (!arrived && !this.#freesBatches) {
        await whenReached(this.#side, upload.ticket);
        arrived = true;
      }
    }
    this.#exhausted = true;
    this.#changed.notify();
  }

  async #reusePlace(): Promise<void> {
    await this.#changed.until(() => this.#released.length > 0 || this.#stopped);
    const ticket = this.#released.shift();
    if (ticket === undefined || this.#stopped) return;
    if (!hasReached(this.consumer, ticket)) await whenReached(this.consumer, ticket);
  }

  // Loading the next batch may hold the thread, so the consumer first gets to queue its GPU work. Yielding to the event
  // loop costs more than a whole step of the pipeline. It is skipped if the consumer is already waiting for a batch,
  // unless the rest of the program has had no turn for LONGEST_WITHOUT_YIELD_MS.
  async #letConsumerRun(): Promise<void> {
    this.#pendingYield ??= setImmediate(() => {
      this.#pendingYield = undefined;
      this.#lastYield = performance.now();
      this.#changed.notify();
    });
    const mayHurry = performance.now() - this.#lastYield < LONGEST_WITHOUT_YIELD_MS;
    await this.#changed.until(
      () => !this.#pendingYield || (mayHurry && this.#consumerWaiting && this.#ready.length === 0),
    );
  }

  #upload(batch: unknown): Upload {
    const parts = partsOf(batch);
    const pinned = parts.flatMap(([, part]) =>
      isPinnedBuffer(part) ? part : (ownerOf(checkView(part, 'each batch')) ?? []),
    );
    if (pinned.some((buffer) => this.#keptDuringUpload.has(buffer))) {
      const message =
        'The source yielded a pinned buffer again, after freeing its earlier ones, so it may have refilled that during its upload. Free every batch, or none.';
      throw codedError('ERR_INVALID_STATE', message);
    }
    const buffers: DeviceBuffer[] = [];
    let ticket = 0;
    try {
      for (const [, part] of parts) {
        const bytes = isPinnedBuffer(part) ? pinnedLengthOf(part) : checkView(part, 'each batch').byteLength;
        const buffer = allocateUnscoped(defaultPool(this.#side.device), bytes, this.#side);
        buffers.push(buffer);
        ticket = queueCopy(copyEndOf(buffer), part, 0, true, false).id;
      }
      if (isHostData(batch)) return { value: buffers[0], buffers, ticket, pinned };
      const value = Array.isArray(batch)
        ? [...buffers]
        : Object.fromEntries(parts.map(([key], index) => [key, buffers[index]]));
      return { value, buffers, ticket, pinned };
    } catch (error) {
      freeUnlessKept(buffers);
      throw error;
    }
  }

  /** Returns undefined after the last batch. Batches that were loaded before a failure still come first. */
  async nextUpload(): Promise<Upload | undefined> {
    this.#consumerWaiting = true;
    this.#changed.notify();
    await this.#changed.until(
      () => this.#ready.length > 0 || this.#failure !== undefined || (this.#exhausted && !this.#loading),
    );
    this.#consumerWaiting = false;
    const [upload] = this.#ready;
    if (!upload && this.#failure) throw this.#failure.error;
    if (!upload) return undefined;
    for (const buffer of upload.buffers) handOver(buffer, this.consumer, upload.ticket);
    return this.#ready.shift();
  }

  /** Frees a batch now, and its place once the work queued on it is done. */
  release(upload: Upload): void {
    freeUnlessKept(upload.buffers);
    this.#released.push(markStream(this.consumer));
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#changed.notify();
    for (const upload of this.#ready.splice(0)) freeUnlessKept(upload.buffers);
    this.#side.close();
    if (this.#exhausted && (!this.#loading || this.#failure)) return;
    const closing = Promise.resolve(this.batches.return?.());
    // A source in the middle of a load closes only after it, which may be never.
    if (this.#loading) closing.catch(() => {});
    else await closing;
  }
}

async function* run(
  open: () => Iterator<unknown> | AsyncIterator<unknown>,
  depth: number,
  stream?: Stream,
): AsyncGenerator<unknown, void, undefined> {
  const consumer = stream ?? Stream.from(0);
  let pipeline: Pipeline | undefined;
  let upload: Upload | undefined;
  try {
    pipeline = new Pipeline(open(), consumer, depth);
    for (upload = await pipeline.nextUpload(); upload; upload = await pipeline.nextUpload()) {
      yield upload.value;
      pipeline.release(upload);
    }
  } finally {
    freeUnlessKept(upload?.buffers ?? []);
    if (!stream) consumer.close();
    await pipeline?.stop();
  }
}

/**
 * Yields each batch as buffers from a default pool, in order and ready for work on `stream`, while it uploads the next
 * ones on a side stream.
 *
 * - Each batch is freed when the loop moves on, unless you call `keep()` on its buffers. Kept ones aside, at most
 *   `depth + 1` are on the device, so the loop pauses when it gets that far ahead of the GPU.
 * - `break` or a throw frees what was uploaded, and closes the source.
 * - The source may refill an array or a {@link PinnedBuffer} as soon as it is resumed. Pinned memory is read in place,
 *   so the source is resumed only after that upload, unless it freed its last batch when resumed. Yielding a new one
 *   each time, and freeing it, therefore lets loading overlap uploading.
 * - The source runs on the JavaScript thread. Its work overlaps the GPU's, not your loop's.
 *
 * @throws From the loop, after the batches that came before it: the source's own error, or `ERR_OUT_OF_MEMORY` if a
 *   batch does not fit the device or `pinnedLimit`. Also `ERR_STREAM_CLOSED` if `stream` is closed, and
 *   `ERR_INVALID_STATE` if a source that was freeing its pinned batches begins to refill one.
 * @example
 * for await (const { images, labels } of prefetch(loader, { stream })) train(images.ptr, labels.ptr, stream.handle);
 */
export function prefetch<T extends Batch>(
  batches: Iterable<T> | AsyncIterable<T>,
  options?: PrefetchOptions,
): AsyncGenerator<Prefetched<T>, void, undefined> {
  const source = Object(batches) as Partial<Iterable<T> & AsyncIterable<T>>;
  const open = source[Symbol.asyncIterator] ?? source[Symbol.iterator];
  if (typeof open !== 'function' || typeof batches === 'string' || ArrayBuffer.isView(batches)) {
    throw wrongType('batches', 'an iterable or async iterable of batches', batches);
  }
  const { depth = 2, stream } = checkOptions(options, ['depth', 'stream']);
  const consumer = stream === undefined ? undefined : checkStream(stream, 'stream');
  return run(() => Reflect.apply(open, batches, []), checkInteger(depth, 'depth', 1, 1024), consumer) as AsyncGenerator<
    Prefetched<T>,
    void,
    undefined
  >;
}
