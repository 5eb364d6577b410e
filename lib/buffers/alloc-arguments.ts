// Checks the arguments of `alloc`.

import { checkBoolean, checkDevice, checkOptions, outOfRange, wrongType } from '../common/errors.js';
import { parseSize } from '../common/size.js';
import type { Size } from '../common/types.js';
import { checkStream, isStream, type Stream } from '../streams/stream.js';

/** Options of {@link alloc}. */
export interface AllocOptions {
  /** The device to allocate on. Default: the stream's, or else 0. An `Allocator` accepts only its own. */
  device?: number;
  /** The stream that the buffer's copies, fills and reuse are ordered on. Default: CUDA's legacy default stream. */
  stream?: Stream;
  /** A name for `liveBuffers()`, `summary()`, recordings, snapshots and the out-of-memory error. Default: none. */
  label?: string;
  /**
   * Queues a fill with zeros on the buffer's stream, for kernels that get its address. Bytes that `resize` adds are
   * zeroed too. Default: `false`.
   */
  zero?: boolean;
  /**
   * Lets {@link DeviceBuffer.resize | resize} change the length, up to this. With virtual memory it may exceed the
   * device, up to 128 TiB; the buffer takes what its length needs, at least 2 MiB, and the thresholds do not apply.
   * A maximum of up to 1 MiB is allocated at once, as is any without virtual memory or where addresses are short.
   * Default: a fixed length.
   */
  maxByteLength?: Size;
  /**
   * Lets {@link DeviceBuffer.share | share} give the buffer to other processes. It gets memory of its own, in steps of
   * 2 MiB, and is never cached. It cannot be combined with `maxByteLength`. Default: `false`.
   */
  shareable?: boolean;
}

export interface ParsedAllocOptions extends AllocOptions {
  maxByteLength?: number;
}

export const ALLOC_OPTIONS = ['device', 'stream', 'label', 'zero', 'maxByteLength', 'shareable'] as const;

export function toBytes(size: unknown): number {
  return typeof size === 'number' && size > 0 && Number.isSafeInteger(size) ? size : parseSize(size, 'size');
}

/** Passes the usual options several times faster than `checkOptions`, which makes an array of the keys. */
function isUsual(options: unknown): options is Record<string, unknown> {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) return false;
  for (const key in options) if (key !== 'stream' && key !== 'device' && key !== 'zero') return false;
  return true;
}

/** Options that name a stream and nothing else give that stream, which saves the usual request an object. */
export function parseAllocOptionsOrStream(options: unknown): ParsedAllocOptions | Stream {
  const { device, stream, label, zero, maxByteLength, shareable } = isUsual(options)
    ? options
    : checkOptions(options, ALLOC_OPTIONS);
  const plain = device === undefined && label === undefined && zero === undefined && maxByteLength === undefined;
  if (plain && shareable === undefined && isStream(stream)) return stream;
  return checkEach(device, stream, label, zero, maxByteLength, shareable);
}

export function parseAllocOptions(options: unknown): ParsedAllocOptions {
  const parsed = parseAllocOptionsOrStream(options);
  return isStream(parsed) ? { stream: parsed } : parsed;
}

function checkEach(...[device, stream, label, zero, maxByteLength, shareable]: unknown[]): ParsedAllocOptions {
  if (label !== undefined && typeof label !== 'string') throw wrongType('label', 'a string', label);
  if (shareable !== undefined && checkBoolean(shareable, 'shareable') && maxByteLength !== undefined)
    throw new TypeError('A shareable buffer cannot have a maxByteLength, as other processes could not follow a resize');
  return {
    device: device === undefined ? undefined : checkDevice(device),
    stream: stream === undefined ? undefined : checkStream(stream, 'stream'),
    label,
    zero: zero !== undefined && checkBoolean(zero, 'zero'),
    maxByteLength: maxByteLength === undefined ? undefined : parseSize(maxByteLength, 'maxByteLength'),
    shareable: shareable === true,
  };
}

export function checkMaxByteLength(bytes: number, { maxByteLength }: ParsedAllocOptions): void {
  if (maxByteLength !== undefined && maxByteLength < bytes)
    throw outOfRange('maxByteLength', `at least the size, ${bytes}`, maxByteLength);
}
