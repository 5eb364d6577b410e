// `cuda-allocator bench pipeline`: how busy the GPU is without and with the cache and prefetch.

import { formatSize, parseSize } from '../../common/size.js';
import { allocatorOptions, BACKEND_FLAGS } from '../allocator-flags.js';
import { describeBackend, findGpu } from '../backend.js';
import { type Command, type FlagValues, JSON_FLAG, UsageError, wholeNumberFlag } from '../command.js';
import { ignoreEnvironment } from '../environment.js';
import { type LoopResult, runNaive, runPrefetching, type Shape } from '../pipeline.js';
import { RawDriver } from '../raw-driver.js';
import { formatTable } from '../table.js';

export const benchPipeline: Command = {
  description:
    'Runs a training-shaped loop twice: with raw allocation and blocking copies, then with the cache and prefetch.\nIt needs a GPU.',
  flags: {
    steps: { value: 'N', help: 'Steps to time (default 300)' },
    batch: { value: 'SIZE', help: 'Bytes uploaded in each step (default 32MiB)' },
    'load-ms': { value: 'N', help: 'Time that the host takes to load a batch (default 2)' },
    'kernel-ms': { value: 'N', help: "Time that a step's kernel takes (default 2)" },
    device: BACKEND_FLAGS.device,
    ...JSON_FLAG,
  },
  run,
};

async function run(flags: FlagValues): Promise<number> {
  const shape: Shape = {
    steps: wholeNumberFlag(flags, 'steps') ?? 300,
    batchBytes: parseSize(flags.batch ?? '32MiB', '--batch'),
    loadMs: wholeNumberFlag(flags, 'load-ms') ?? 2,
    kernelMs: wholeNumberFlag(flags, 'kernel-ms') ?? 2,
  };
  if (shape.steps === 0 || shape.batchBytes === 0) throw new UsageError('expected --steps and --batch to be above 0');
  ignoreEnvironment();
  const backend = findGpu('bench pipeline', allocatorOptions(flags));
  if (!backend) return 1;
  using driver = new RawDriver(backend.device);
  const naive = await runNaive(driver, shape);
  const prefetching = await runPrefetching(driver, shape, backend.device);
  if (flags.json) {
    console.log(JSON.stringify({ ...backend, ...shape, naive, prefetch: prefetching }, null, 2));
    return 0;
  }
  const row = (name: string, { stepsPerSecond, gpuBusy, driverAllocs }: LoopResult): string[] => [
    backend.simulated ? `${name} (simulated)` : name,
    stepsPerSecond.toFixed(1),
    `${(gpuBusy * 100).toFixed(1)}%`,
    String(driverAllocs),
  ];
  const rows = [
    ['loop', 'steps/s', 'GPU busy', 'driver allocations'],
    row('raw allocation, blocking copies', naive),
    row('cache and prefetch', prefetching),
  ];
  console.log(`Backend: ${describeBackend(backend)}`);
  console.log(
    `${shape.steps} steps: load ${shape.loadMs} ms, upload ${formatSize(shape.batchBytes)}, kernel ${shape.kernelMs} ms\n`,
  );
  console.log(formatTable(rows, 1));
  return 0;
}
