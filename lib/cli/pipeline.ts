// A training-shaped loop (load, upload, allocate, kernel, free), written the naive way and our way.
import { performance } from 'node:perf_hooks'; // the global is a getter, and a loop over it makes garbage
import { alloc, allocPinned, type PinnedBuffer, pinnedStats, prefetch, Stream, stats } from '../index.js';
import type { RawDriver } from './raw-driver.js';

export interface Shape {
  steps: number;
  batchBytes: number;
  loadMs: number;
  kernelMs: number;
}

export interface LoopResult {
  stepsPerSecond: number;
  /** The share of the time in which a kernel ran. */
  gpuBusy: number;
  /** After the warm-up. */
  driverAllocs: number;
}

const WARM_UP_STEPS = 20;

/** Stands for reading and decoding a batch, which holds the JavaScript thread. */
function load({ loadMs }: Shape): void {
  const end = performance.now() + loadMs;
  while (performance.now() < end);
}

async function measure(
  driver: RawDriver,
  shape: Shape,
  loop: (steps: number) => Promise<void>,
  driverAllocs: () => number,
): Promise<LoopResult> {
  await loop(WARM_UP_STEPS);
  driver.takeBusyMilliseconds();
  const before = driverAllocs();
  const start = performance.now();
  await loop(shape.steps);
  const busyMs = driver.takeBusyMilliseconds();
  const elapsedMs = performance.now() - start;
  return {
    stepsPerSecond: (shape.steps * 1000) / elapsedMs,
    gpuBusy: busyMs / elapsedMs,
    driverAllocs: driverAllocs() - before,
  };
}

export function runNaive(driver: RawDriver, shape: Shape): Promise<LoopResult> {
  const batch = new Uint8Array(shape.batchBytes).fill(1);
  let allocations = 0;
  const rawAlloc = (): number => {
    allocations++;
    return driver.rawAlloc(shape.batchBytes);
  };
  const loop = async (steps: number): Promise<void> => {
    for (let step = 0; step < steps; step++) {
      load(shape);
      const input = rawAlloc();
      driver.rawWrite(input, batch);
      const activations = rawAlloc();
      driver.busyWait(0n, shape.kernelMs);
      driver.synchronize(); // cuMemFree usually waits by itself, but does not promise to
      driver.rawFree(activations);
      driver.rawFree(input);
    }
  };
  return measure(driver, shape, loop, () => allocations);
}

function* pinnedBatches(shape: Shape, steps: number): Generator<PinnedBuffer> {
  for (let step = 0; step < steps; step++) {
    using batch = allocPinned(shape.batchBytes);
    load(shape);
    yield batch;
  }
}

export async function runPrefetching(driver: RawDriver, shape: Shape, device: number): Promise<LoopResult> {
  using stream = new Stream({ device });
  const loop = async (steps: number): Promise<void> => {
    for await (const input of prefetch(pinnedBatches(shape, steps), { stream })) {
      using _activations = alloc(input.byteLength, { stream });
      driver.busyWait(stream.handle, shape.kernelMs);
    }
    await stream.synchronize();
  };
  return await measure(driver, shape, loop, () => stats(device).driverAllocs + pinnedStats().driverAllocs);
}
