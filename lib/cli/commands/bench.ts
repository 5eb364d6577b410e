// `cuda-allocator bench`: every setting on the hot loop and on each workload.

import { existsSync } from 'node:fs';
import { formatSize } from '../../common/size.js';
import { allocatorOptions, BACKEND_FLAGS } from '../allocator-flags.js';
import { type BackendInUse, describeBackend, findBackend, freeBytes } from '../backend.js';
import { type Baselines, formatBaselines, measureBaselines } from '../baselines.js';
import { ampleCapacity, cardFor, LARGEST_CARD, PASSES } from '../capacity.js';
import { type Command, type FlagValues, JSON_FLAG, UsageError } from '../command.js';
import { ignoreEnvironment } from '../environment.js';
import { formatMilliseconds, formatRatio, formatTime } from '../format.js';
import { loadTrace } from '../load.js';
import { formatManyStreams, type ManyStreams, measureManyStreams } from '../many-streams.js';
import { measurePlacement, type Placement, TIGHT } from '../placement.js';
import { type AllocatorOptions, isOutOfMemory } from '../player.js';
import { type ShowProgress, withProgress } from '../progress.js';
import { RawDriver } from '../raw-driver.js';
import { streamsCaveat, streamsInUse } from '../streams.js';
import { formatTable } from '../table.js';
import { HOT_LOOP_BYTES, timeHotLoop, timePatterns, timeTrace } from '../timing.js';
import { formatCount } from '../trace/limits.js';
import type { Trace } from '../trace/trace.js';
import { WORKLOADS, workloadFile } from '../workloads.js';

const OFF = Number.POSITIVE_INFINITY;
const SEGMENTS: AllocatorOptions = { virtualMemory: false, splitThreshold: OFF, recycleThreshold: OFF };

const SETTINGS: [name: string, options: AllocatorOptions][] = [
  ['no cache', { ...SEGMENTS, maxCached: 0 }],
  ['segments', SEGMENTS],
  ['segments, recycle 256 MiB', { ...SEGMENTS, recycleThreshold: '256MiB' }],
  ['segments, split 512 MiB', { ...SEGMENTS, splitThreshold: '512MiB' }],
  ['default', {}],
];

/** For timing one setting on one workload. */
const BUDGET_MS = 700;

interface Result extends Placement {
  setting: string;
  nsPerPair: number | null;
  warm: boolean;
  /** Why the setting was not timed, or null if it was. */
  skipped: string | null;
}

/** What `--json` prints. */
interface Report extends BackendInUse {
  passes: number;
  hotLoop: { bytes: number; results: { setting: string; nsPerPair: number }[] };
  patterns: { name: string; nsPerPair: number }[];
  manyStreams: ManyStreams[];
  baselines: Baselines | null;
  workloads: {
    name: string;
    events: number;
    streams: number;
    peakRequestedBytes: number;
    cardBytes: number;
    results: Result[];
  }[];
}

export const bench: Command = {
  operands: '[workload-or-file...]',
  description: [
    'Compares five settings on a hot loop and on traces: all the bundled workloads, unless you name some or give files.',
    "On a GPU it also times the driver's own allocators, and each virtual-memory call.",
    `Workloads:\n${formatTable([...WORKLOADS].map(([name, about]) => [`  ${name}`, about]))}`,
  ].join('\n\n'),
  flags: { ...BACKEND_FLAGS, ...JSON_FLAG },
  run,
};

async function run(flags: FlagValues, operands: string[]): Promise<number> {
  ignoreEnvironment();
  const options = allocatorOptions(flags);
  const traces = new Map<string, Trace>();
  for (const name of operands.length > 0 ? operands : WORKLOADS.keys()) traces.set(name, await loadTrace(fileOf(name)));
  const backend = findBackend(options);
  const report = await withProgress((show) => measure(traces, backend, show));
  console.log(flags.json ? JSON.stringify(report, null, 2) : formatReport(report));
  return 0;
}

function fileOf(operand: string): string {
  if (WORKLOADS.has(operand)) return workloadFile(operand);
  if (existsSync(operand) || /\W/.test(operand)) return operand;
  throw new UsageError(`"${operand}" is neither a file nor one of the workloads ${[...WORKLOADS.keys()].join(', ')}`);
}

function measure(traces: Map<string, Trace>, backend: BackendInUse, show: ShowProgress): Report {
  // The mode is spelled out so that the host replays in the device's mode, even if that lacks virtual memory.
  const base = { backend: backend.backend, device: backend.device, virtualMemory: backend.virtualMemory };
  // The raw driver also keeps the context alive. A real GPU would take most of a second to make one for each setting.
  using driver = backend.backend === 'cuda' ? new RawDriver(backend.device) : null;
  const baselines = driver && measureBaselines(driver, backend.virtualMemory);
  let done = 0;
  const eachSetting = <T>(name: string, measureOne: (options: AllocatorOptions) => T): ({ setting: string } & T)[] =>
    SETTINGS.map(([setting, options]) => {
      show(`${name}: ${setting}`, done++ / ((traces.size + 1) * SETTINGS.length));
      return { setting, ...measureOne({ ...base, ...options }) };
    });
  return {
    ...backend,
    passes: PASSES,
    hotLoop: {
      bytes: HOT_LOOP_BYTES,
      results: eachSetting('hot loop', (options) => ({ nsPerPair: timeHotLoop(options) })),
    },
    patterns: timePatterns(backend),
    manyStreams: measureManyStreams(base, driver),
    baselines,
    workloads: [...traces].map(([name, trace]) => ({
      name,
      events: trace.events,
      streams: streamsInUse(trace),
      peakRequestedBytes: trace.peakLiveBytes,
      cardBytes: cardFor(trace),
      results: eachSetting(name, (options) => measureTrace(trace, options, backend)),
    })),
  };
}

function measureTrace(trace: Trace, options: AllocatorOptions, backend: BackendInUse): Omit<Result, 'setting'> {
  const placement = measurePlacement(trace, options);
  const free = freeBytes(backend);
  const skip = (skipped: string): Omit<Result, 'setting'> => ({ nsPerPair: null, warm: false, ...placement, skipped });
  if (placement.smallestDeviceBytes > free) {
    return skip(`needs ${formatSize(placement.smallestDeviceBytes)}, and the device has ${formatSize(free)} free`);
  }
  try {
    const limit = backend.backend === 'host' ? { limit: ampleCapacity(trace) } : {};
    return { ...timeTrace(trace, { ...options, ...limit }, BUDGET_MS), ...placement, skipped: null };
  } catch (error) {
    // Another process can take the memory at any time, and a later pass can fragment more than the first.
    if (isOutOfMemory(error)) return skip('ran out of memory on the device');
    throw error;
  }
}

function formatReport(report: Report): string {
  const { hotLoop, workloads } = report;
  const hotRows = hotLoop.results.map(({ setting, nsPerPair }) => [`  ${setting}`, formatTime(nsPerPair)]);
  const patternRows = report.patterns.map(({ name, nsPerPair }) => [`  ${name}`, formatTime(nsPerPair)]);
  const notes = [
    'Per pair is one alloc and one free from JavaScript, on a warm cache. Ratios are to the peak live bytes.',
    `Smallest device is the least memory for ${PASSES} passes, with everything freed between them.`,
    "Reserved is the peak on the workload's card: the smallest common GPU with 15% to spare.",
    `Driver times are modelled, not measured: one pass on the card, and on ${TIGHT.toFixed(2)}× the peak. Use them only to compare.`,
    `Left idle is what emptyCache() cannot give back at the end of the workload, on ${formatSize(LARGEST_CARD)}.`,
  ];
  if (workloads.some(({ results }) => results.some(isCold))) {
    notes.push('* Too slow to finish a warm pass in the time allowed: this is the time from a cold start.');
  }
  if (report.backend !== 'host') {
    notes.push('Per pair is from the cuda backend. The other columns were computed on the host backend.');
  }
  return [
    `Backend: ${describeBackend(report)}`,
    `hot loop: one buffer of ${formatSize(hotLoop.bytes)}\n${formatTable([['  setting', 'per pair'], ...hotRows], 1)}`,
    `patterns of use: small buffers, with the default setting\n${formatTable([['  pattern', 'per pair'], ...patternRows], 1)}`,
    formatManyStreams(report.manyStreams),
    ...(report.baselines ? formatBaselines(report.baselines, report) : []),
    ...workloads.map(formatWorkload),
    notes.join('\n'),
  ].join('\n\n');
}

function formatWorkload(workload: Report['workloads'][number]): string {
  const { name, events, streams, peakRequestedBytes: live, cardBytes, results } = workload;
  const about = WORKLOADS.has(name) ? `${WORKLOADS.get(name)}; ` : '';
  const heading = [
    '  setting',
    'per pair',
    'smallest device',
    'reserved',
    'driver',
    `at ${TIGHT.toFixed(2)}×`,
    'left idle',
  ];
  const rows = results.map((result) => [
    `  ${result.setting}`,
    result.nsPerPair === null ? 'skipped' : `${isCold(result) ? '*' : ''}${formatTime(result.nsPerPair)}`,
    `${formatSize(result.smallestDeviceBytes)} (${formatRatio(result.smallestDeviceBytes, live)})`,
    result.onCard ? formatRatio(result.onCard.peakReservedBytes, live) : 'fails',
    ...[result.onCard, result.onTightDevice].map((pass) =>
      pass ? formatMilliseconds(pass.modelledDriverMs) : 'fails',
    ),
    result.idleBytes === null ? 'fails' : formatSize(result.idleBytes),
  ]);
  return [
    `${name}: ${about}${formatCount(events)} events, ${formatSize(live)} peak live, ${formatSize(cardBytes)} card`,
    formatTable([heading, ...rows], 1),
    ...results.filter(({ skipped }) => skipped).map(({ setting, skipped }) => `  Not timed: ${setting} ${skipped}.`),
    ...streamsCaveat(streams),
  ].join('\n');
}

function isCold({ nsPerPair, warm }: Result): boolean {
  return nsPerPair !== null && !warm;
}
