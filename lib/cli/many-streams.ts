// A server's shape of work: many requests in flight, each with one buffer on a stream of its own.

import { formatSize } from '../common/size.js';
import { Allocator, type DeviceBuffer, Stream } from '../index.js';
import { formatRatio, formatTime } from './format.js';
import { type AllocatorOptions, isOutOfMemory } from './player.js';
import type { RawDriver } from './raw-driver.js';
import { formatTable } from './table.js';

const STREAMS = 64;
const REQUESTS = 2000;
const LARGEST_BUFFERS = [2 ** 20, 16 * 2 ** 20];
const KERNEL_MS = 2;

/** Part of bench's JSON. */
export interface ManyStreams {
  streams: number;
  largestBytes: number;
  /** Whether each request runs a kernel, and frees its buffer once that is done. */
  busy: boolean;
  peakRequestedBytes: number;
  peakReservedBytes: number;
  nsPerPair: number;
}

/** A fixed sequence, so that every run serves the same requests. */
function seededFractions(): () => number {
  let state = 1;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
}

function serve(options: AllocatorOptions, largestBytes: number, kernels: RawDriver | null): ManyStreams {
  using allocator = new Allocator(options);
  const streams = Array.from({ length: STREAMS }, () => new Stream({ device: options.device }));
  const buffers: (DeviceBuffer | undefined)[] = [];
  const fraction = seededFractions();
  let milliseconds = 0;
  try {
    for (let request = 0; request < REQUESTS; request++) {
      const index = Math.floor(fraction() * STREAMS);
      const stream = streams[index];
      while (kernels && !kernels.streamIdle(stream.handle));
      const start = performance.now();
      buffers[index]?.free();
      buffers[index] = allocator.alloc(1 + Math.floor(fraction() * largestBytes), { stream });
      milliseconds += performance.now() - start;
      kernels?.busyWait(stream.handle, KERNEL_MS);
    }
  } finally {
    kernels?.takeBusyMilliseconds();
    for (const stream of streams) stream.close();
  }
  const { peakRequestedBytes, peakReservedBytes } = allocator.stats();
  const nsPerPair = (milliseconds * 1e6) / REQUESTS;
  return { streams: STREAMS, largestBytes, busy: kernels !== null, peakRequestedBytes, peakReservedBytes, nsPerPair };
}

/** Without a driver no stream is ever busy. A shape that the device has no room for is left out. */
export function measureManyStreams(options: AllocatorOptions, driver: RawDriver | null): ManyStreams[] {
  return LARGEST_BUFFERS.flatMap((largestBytes) =>
    (driver ? [null, driver] : [null]).flatMap((kernels) => {
      try {
        return serve(options, largestBytes, kernels);
      } catch (error) {
        if (isOutOfMemory(error)) return [];
        throw error;
      }
    }),
  );
}

export function formatManyStreams(results: ManyStreams[]): string {
  const rows = results.map(({ largestBytes, busy, peakRequestedBytes, peakReservedBytes, nsPerPair }) => [
    `  up to ${formatSize(largestBytes)}, ${busy ? 'busy' : 'idle'}`,
    formatRatio(peakReservedBytes, peakRequestedBytes),
    formatTime(nsPerPair),
  ]);
  const title = `many streams: ${STREAMS} requests in flight, each on its own, from a cold start`;
  return `${title}\n${formatTable([['  buffers', 'reserved', 'per pair'], ...rows], 1)}`;
}
