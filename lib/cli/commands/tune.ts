// `cuda-allocator tune`: one trace, many settings, one recommendation.

import { parseSize } from '../../common/size.js';
import { allocatorOptions } from '../allocator-flags.js';
import { PASSES } from '../capacity.js';
import { type Command, type FlagValues, JSON_FLAG } from '../command.js';
import { ignoreEnvironment } from '../environment.js';
import { loadTrace, TRACE_FLAGS } from '../load.js';
import { withProgress } from '../progress.js';
import { formatReport, reportOf } from '../tune/report.js';
import { search } from '../tune/search.js';

export const tune: Command = {
  operands: '<file>',
  description: [
    'Searches both thresholds and both modes for the setting that suits a trace, and fails if none fits.',
    `A setting fits if it completes ${PASSES} passes of the trace, with everything freed in between.`,
    'The search runs on the host backend and needs no GPU. With several busy streams, a GPU can need more.',
  ].join('\n'),
  flags: {
    capacity: { value: 'SIZE', help: 'The memory to fit in, such as 24GiB (default: look for the smallest device)' },
    'virtual-memory': { value: 'auto|true|false', help: 'Search one mode only: false for segments (default: both)' },
    ...TRACE_FLAGS,
    ...JSON_FLAG,
  },
  run,
};

async function run(flags: FlagValues, operands: string[]): Promise<number> {
  ignoreEnvironment();
  const capacity = flags.capacity === undefined ? undefined : parseSize(flags.capacity, '--capacity');
  const { virtualMemory } = allocatorOptions(flags);
  const modes = typeof virtualMemory === 'boolean' ? [virtualMemory] : [true, false];
  const trace = await loadTrace(operands[0], flags);

  const found = await withProgress((show) => search(trace, modes, capacity, (done) => show('searching', done)));
  if (found.measured.length === 0) {
    console.error('cuda-allocator: no replay completed in the time allowed; try one setting with `replay`');
    return 1;
  }
  const report = reportOf(trace, capacity, found);
  console.log(flags.json ? JSON.stringify(report, null, 2) : formatReport(report));
  return report.recommendation ? 0 : 1;
}
