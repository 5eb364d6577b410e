// The time that a pool takes to sleep and to wake, beside one pinned copy of as many bytes.
import { monitorEventLoopDelay } from 'node:perf_hooks';
import { Allocator, allocPinned, type DeviceBuffer, emptyCache } from '../index.js';

/** Each time is the fastest of the rounds, as noise only ever adds time. */
export interface SwapResult {
  downloadMs: number;
  uploadMs: number;
  /** It also pins the memory that later sleeps use again. */
  firstSleepMs: number;
  sleepMs: number;
  wakeMs: number;
  /** The longest time between two turns of the event loop, during any sleep or wake. */
  longestStallMs: number;
}

/** Tensors of a model's layer, from a bias to a large matrix. */
const LAYER_BYTES = [2 ** 14, 2 ** 22, 3 * 2 ** 22, 2 ** 24, 2 ** 26];

async function millisecondsOf(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The times of `first` and of `second`, which take turns. */
async function alternate(
  rounds: number,
  first: () => Promise<unknown>,
  second: () => Promise<unknown>,
): Promise<[number[], number[]]> {
  const times: [number[], number[]] = [[], []];
  for (let round = 0; round <= rounds; round++) {
    times[0].push(await millisecondsOf(first));
    times[1].push(await millisecondsOf(second));
  }
  return times;
}

async function timeCopies(bytes: number, rounds: number, device: number): Promise<[number[], number[]]> {
  using pool = new Allocator({ device });
  using buffer = pool.alloc(bytes);
  buffer.fill(1);
  using pinned = allocPinned(bytes);
  return await alternate(
    rounds,
    () => buffer.readAsync(pinned),
    () => buffer.writeAsync(pinned),
  );
}

export async function timeSwaps(bytes: number, rounds: number, device: number): Promise<SwapResult> {
  const [downloads, uploads] = await timeCopies(bytes, rounds, device);
  // So that the first sleep finds nothing pinned.
  emptyCache();
  using pool = new Allocator({ device, sleepAfter: Infinity });
  const weights: DeviceBuffer[] = [];
  for (let left = bytes; left > 0; left -= weights[weights.length - 1].byteLength) {
    weights.push(pool.alloc(Math.min(left, LAYER_BYTES[weights.length % LAYER_BYTES.length])));
  }
  for (const weight of weights) weight.fill(1);
  const stalls = monitorEventLoopDelay({ resolution: 1 });
  stalls.enable();
  const [sleeps, wakes] = await alternate(
    rounds,
    () => pool.sleep(),
    () => pool.wake(),
  );
  stalls.disable();
  for (const weight of weights) weight.free();
  return {
    downloadMs: Math.min(...downloads),
    uploadMs: Math.min(...uploads),
    firstSleepMs: sleeps[0],
    sleepMs: Math.min(...sleeps),
    wakeMs: Math.min(...wakes),
    longestStallMs: stalls.max / 1e6,
  };
}
