// `cuda-allocator report`: one trace under two settings, as a page.

import { statSync, writeFileSync } from 'node:fs';
import { formatSize } from '../../common/size.js';
import { type Command, type FlagValues, UsageError } from '../command.js';
import { loadTrace, TRACE_FLAGS } from '../load.js';
import type { AllocatorOptions } from '../player.js';
import { withProgress } from '../progress.js';
import { renderHtml } from '../report/html.js';
import type { Outcome } from '../report/model.js';
import { measureOutcome } from '../report/outcome.js';
import { SETTING_FLAGS, settingOf, versusOf } from '../report/settings.js';
import { survey } from '../report/survey.js';
import { streamsCaveat, streamsInUse } from '../streams.js';
import { formatTable } from '../table.js';

export const report: Command = {
  operands: '<file>',
  description: [
    'Writes one page that works offline, with the run as it was recorded, and replays on the host backend under two settings.',
    'The options give setting A. Setting B is A in the other mode, or A with the changes in --versus:',
    '  --versus virtual-memory=false,split-threshold=512MiB',
  ].join('\n'),
  flags: {
    output: { short: 'o', value: 'FILE', help: 'Where to write the page (default: report.html)' },
    versus: { value: 'FLAG=VALUE,...', help: 'How setting B differs from A (default: the other mode)' },
    ...SETTING_FLAGS,
    ...TRACE_FLAGS,
  },
  run,
};

async function run(flags: FlagValues, operands: string[]): Promise<number> {
  const output = flags.output ?? 'report.html';
  const first = settingOf(flags);
  const second = flags.versus === undefined ? undefined : versusOf(flags, flags.versus);
  const trace = await loadTrace(operands[0], flags);
  if (isSameFile(operands[0], output)) throw new UsageError(`the page would overwrite the trace, ${output}`);

  const surveyed = survey(trace);
  const outcomes = await withProgress((show) => {
    const measure = (name: string, options: AllocatorOptions): Outcome =>
      measureOutcome(trace, surveyed, options, (fraction) => show(`replaying setting ${name}`, fraction));
    const a = measure('A', first);
    return [a, measure('B', second ?? { ...first, virtualMemory: !a.virtualMemory })];
  });
  const { file, events, marks, recorded } = trace;
  const caveat = streamsCaveat(streamsInUse(trace));
  const warnings = [...trace.warnings, ...caveat];
  const { version } = require('../../../package.json');
  const { sizes } = surveyed;
  writeFileSync(
    output,
    renderHtml({ file, version, events, iterations: marks.length, warnings, sizes, recorded, outcomes }),
  );
  console.log([formatTable(outcomes.map(summarize)), ...caveat, `Wrote ${output}`].join('\n'));
  return 0;
}

function isSameFile(a: string, b: string): boolean {
  const [first, second] = [a, b].map((file) => statSync(file, { bigint: true, throwIfNoEntry: false }));
  return first !== undefined && first.ino === second?.ino && first.dev === second.dev;
}

function summarize({ virtualMemory, failure, moment, peakReservedBytes }: Outcome, index: number): string[] {
  return [
    'AB'[index],
    virtualMemory ? 'virtual memory' : 'segments',
    failure ? `out of memory at line ${moment.line}` : `completed, with ${formatSize(peakReservedBytes)} reserved`,
  ];
}
