// `cuda-allocator bench swap`: how fast a pool leaves the GPU and comes back.

import { formatSize, parseSize } from '../../common/size.js';
import { allocatorOptions, BACKEND_FLAGS } from '../allocator-flags.js';
import { describeBackend, findGpu } from '../backend.js';
import { type Command, type FlagValues, JSON_FLAG, UsageError, wholeNumberFlag } from '../command.js';
import { ignoreEnvironment } from '../environment.js';
import { formatMilliseconds } from '../format.js';
import { timeSwaps } from '../swap.js';
import { formatTable } from '../table.js';

export const benchSwap: Command = {
  description:
    'Puts a pool to sleep and wakes it, and copies as many bytes to and from pinned memory in one piece.\nIt needs a GPU.',
  flags: {
    size: { value: 'SIZE', help: 'Bytes in the pool (default 4GiB)' },
    rounds: { value: 'N', help: 'Sleeps and wakes to time after the first (default 3)' },
    device: BACKEND_FLAGS.device,
    ...JSON_FLAG,
  },
  run,
};

async function run(flags: FlagValues): Promise<number> {
  const bytes = parseSize(flags.size ?? '4GiB', '--size');
  const rounds = wholeNumberFlag(flags, 'rounds') ?? 3;
  if (bytes === 0 || rounds === 0) throw new UsageError('expected --size and --rounds to be above 0');
  ignoreEnvironment();
  const backend = findGpu('bench swap', allocatorOptions(flags));
  if (!backend) return 1;
  const result = await timeSwaps(bytes, rounds, backend.device);
  if (flags.json) {
    console.log(JSON.stringify({ ...backend, bytes, rounds, ...result }, null, 2));
    return 0;
  }
  const row = (name: string, ms: number, copyMs: number): string[] => [
    name,
    formatMilliseconds(ms),
    formatMilliseconds(copyMs),
    `${(ms / copyMs).toFixed(2)}×`,
  ];
  const rows = [
    [formatSize(bytes), 'time', 'one pinned copy', 'ratio'],
    row('first sleep', result.firstSleepMs, result.downloadMs),
    row('sleep', result.sleepMs, result.downloadMs),
    row('wake', result.wakeMs, result.uploadMs),
  ];
  console.log(`Backend: ${describeBackend(backend)}\n\n${formatTable(rows, 1)}\n`);
  console.log(`The event loop waited at most ${formatMilliseconds(result.longestStallMs)}.`);
  return 0;
}
