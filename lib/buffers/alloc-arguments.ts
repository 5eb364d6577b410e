// Checks the arguments of `alloc`.

import { checkBoolean, checkDevice, checkOptions, wrongType } from '../common/errors.js';
import { parseSize } from '../common/size.js';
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
}

const ALLOC_OPTIONS = ['device', 'stream', 'label', 'zero'] as const;

export function toBytes(size: unknown): number {
  return typeof size === 'number' && size > 0 && Number.isSafeInteger(size) ? size : parseSize(size, 'size');
}

export function parseAllocOptions(options: unknown): AllocOptions {
  const { device, stream, label, zero } = checkOptions(options, ALLOC_OPTIONS);
  if (label !== undefined && typeof label !== 'string') throw wrongType('label', 'a string', label);
  return {
    device: device === undefined ? undefined : checkDevice(device),
    stream: stream === undefined ? undefined : checkStream(stream, 'stream'),
    label,
    zero: zero !== undefined && checkBoolean(zero, 'zero'),
  };
}
