// Checks the arguments of `alloc`.

import { checkBoolean, checkDevice, checkOptions, wrongType } from '../common/errors.js';
import { parseSize } from '../common/size.js';
import type { Size } from '../common/types.js';
import { checkStream, type Stream } from '../streams/stream.js';

export interface AllocOptions {
  /** By default the stream's device, or else 0. */
  device?: number;
  /** The stream that the buffer's work is ordered on. By default, CUDA's legacy stream. */
  stream?: Stream;
  /** Shown by `liveBuffers()`, `summary()` and the out-of-memory error. */
  label?: string;
  /** Fills the buffer with zeros, in order on its stream and without waiting. */
  zero?: boolean;
  /** Lets `resize` grow the buffer in place up to this size, which may be more than the device has. */
  maxByteLength?: Size;
}

export interface ParsedAllocOptions extends AllocOptions {
  maxByteLength?: number;
}

export const ALLOC_OPTIONS = ['device', 'stream', 'label', 'zero', 'maxByteLength'] as const;

export function toBytes(size: unknown): number {
  return typeof size === 'number' && size > 0 && Number.isSafeInteger(size) ? size : parseSize(size, 'size');
}

/** Passes the usual options several times faster than `checkOptions`, which makes an array of the keys. */
function isUsual(options: unknown): options is Record<string, unknown> {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) return false;
  for (const key in options) if (key !== 'stream' && key !== 'device' && key !== 'zero') return false;
  return true;
}

export function parseAllocOptions(options: unknown): ParsedAllocOptions {
  const { device, stream, label, zero, maxByteLength } = isUsual(options)
    ? options
    : checkOptions(options, ALLOC_OPTIONS);
  if (label !== undefined && typeof label !== 'string') throw wrongType('label', 'a string', label);
  return {
    device: device === undefined ? undefined : checkDevice(device),
    stream: stream === undefined ? undefined : checkStream(stream, 'stream'),
    label,
    zero: zero !== undefined && checkBoolean(zero, 'zero'),
    maxByteLength: maxByteLength === undefined ? undefined : parseSize(maxByteLength, 'maxByteLength'),
  };
}
