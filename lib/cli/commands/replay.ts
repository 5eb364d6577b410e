// `cuda-allocator replay`: one trace, one setting.

import { formatSize, parseSize } from '../../common/size.js';
import { allocatorOptions, BACKEND_FLAGS, limitWithin, OPTION_FLAGS } from '../allocator-flags.js';
import { type BackendInUse, describeBackend, findBackend, freeBytes } from '../backend.js';
import { ampleCapacity } from '../capacity.js';
import { type Command, type FlagValues, JSON_FLAG } from '../command.js';
import { formatRatio, formatTime } from '../format.js';
import { loadTrace, TRACE_FLAGS } from '../load.js';
import { type AllocatorOptions, driverCalls, isOutOfMemory, Player } from '../player.js';
import { type ShowProgress, withProgress } from '../progress.js';
import { streamsCaveat, streamsInUse } from '../streams.js';
import { formatTable } from '../table.js';
import { located } from '../trace/error.js';
import { formatCount } from '../trace/limits.js';
import { lineOf, type Trace } from '../trace/trace.js';

const EVENTS_PER_UPDATE = 1024;

/** What `--json` prints. The peaks, calls and time cover the events played. */
interface Report extends BackendInUse {
  file: string;
  events: number;
  iterations: number;
  peakRequestedBytes: number;
  peakAllocatedBytes: number;
  peakReservedBytes: number;
  driverCalls: number;
  nsPerPair: number;
  mayUnderstateNeed: boolean;
  warnings: readonly string[];
  failure: { line: number; eventsPlayed: number; requestedBytes: number; message: string } | null;
}

export const replay: Command = {
  operands: '<file>',
  description: [
    'Runs a trace through the allocator, and fails if it runs out of memory.',
    'The file is our CSV, a PyTorch snapshot or profiler trace, or an RMM log, plain or gzipped.',
    'A SIZE is a number of bytes, or has a unit: 512MiB, 1.5GiB.',
  ].join('\n'),
  flags: {
    capacity: { value: 'SIZE', help: "The device's memory (default: all of a GPU; ample on the host backend)" },
    ...OPTION_FLAGS,
    ...BACKEND_FLAGS,
    ...TRACE_FLAGS,
    ...JSON_FLAG,
  },
  run,
};

async function run(flags: FlagValues, operands: string[]): Promise<number> {
  const capacity = flags.capacity === undefined ? undefined : parseSize(flags.capacity, '--capacity');
  const options = allocatorOptions(flags);
  const backend = findBackend(options);
  const trace = await loadTrace(operands[0], flags);

  const limit = limitWithin(capacity, options) ?? (backend.backend === 'host' ? ampleCapacity(trace) : undefined);
  const report = await withProgress((show) =>
    play(trace, { ...options, backend: backend.backend, limit }, backend, show),
  );
  const caveat = backend.backend === 'host' ? streamsCaveat(streamsInUse(trace)) : [];
  console.log(flags.json ? JSON.stringify(report, null, 2) : [formatReport(report), ...caveat].join('\n\n'));
  if (!report.failure) return 0;

  console.error(`cuda-allocator: ${located(trace.file, report.failure.line, report.failure.message)}`);
  if ((capacity ?? trace.peakLiveBytes) > freeBytes(backend)) {
    console.error('This needs a larger GPU. With --backend host, a device of any size can be replayed.');
  }
  return 1;
}

function play(trace: Trace, options: AllocatorOptions, backend: BackendInUse, show: ShowProgress): Report {
  using player = new Player(trace, options);
  let failure: Report['failure'] = null;
  const start = performance.now();
  try {
    while (!player.done) {
      show('replaying', player.position / trace.events);
      player.play(EVENTS_PER_UPDATE);
    }
  } catch (error) {
    if (!isOutOfMemory(error)) throw error;
    const { requestedBytes, message } = error;
    failure = { line: lineOf(trace, player.position), eventsPlayed: player.position, requestedBytes, message };
  }
  const ms = performance.now() - start;
  const stats = player.stats();
  return {
    file: trace.file,
    ...backend,
    virtualMemory: stats.virtualMemory,
    fallbackReason: backend.fallbackReason ?? stats.fallbackReason,
    events: trace.events,
    iterations: trace.marks.length,
    peakRequestedBytes: stats.peakRequestedBytes,
    peakAllocatedBytes: stats.peakAllocatedBytes,
    peakReservedBytes: stats.peakReservedBytes,
    driverCalls: driverCalls(stats),
    nsPerPair: (ms * 1e6) / Math.max(stats.allocs, 1),
    mayUnderstateNeed: trace.mayUnderstateNeed,
    warnings: trace.warnings,
    failure,
  };
}

function formatReport(report: Report): string {
  const { failure, peakRequestedBytes: live, peakReservedBytes: reserved } = report;
  return formatTable([
    ['Trace', report.file],
    ['Backend', describeBackend(report)],
    ['Mode', report.virtualMemory ? 'virtual memory' : 'segments'],
    ['Events', formatCount(report.events)],
    ['Iterations', formatCount(report.iterations)],
    ['Peak live', formatSize(live)],
    ['Peak reserved', `${formatSize(reserved)} (${formatRatio(reserved, live)})`],
    ['Driver calls', formatCount(report.driverCalls)],
    ['Time per pair', `${formatTime(report.nsPerPair)}, from a cold start`],
    ['Result', failure ? `out of memory after ${formatCount(failure.eventsPlayed)} events` : 'completed'],
  ]);
}
