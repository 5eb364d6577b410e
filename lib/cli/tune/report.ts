// What `tune` prints, as JSON and as text.

import { formatSize } from '../../common/size.js';
import { variableOf } from '../../pools/options.js';
import { PASSES } from '../capacity.js';
import { formatRatio } from '../format.js';
import { streamsCaveat, streamsInUse } from '../streams.js';
import { formatTable } from '../table.js';
import { formatCount } from '../trace/limits.js';
import type { Trace } from '../trace/trace.js';
import { choose } from './choice.js';
import type { Measured, Search } from './search.js';
import { endsInFailure, OFF } from './settings.js';

interface Result {
  /** As `configure` takes them. */
  options: { virtualMemory: 'auto' | false; splitThreshold: string; recycleThreshold: string };
  isDefault: boolean;
  fits: boolean;
  smallestDeviceBytes: number;
  peakReservedBytes: number | null;
  driverCalls: number | null;
}

/** What `--json` prints. */
export interface Report {
  file: string;
  passes: number;
  events: number;
  streams: number;
  peakRequestedBytes: number;
  capacityBytes: number | null;
  endsInFailure: boolean;
  mayUnderstateNeed: boolean;
  warnings: readonly string[];
  settingsReplayed: number;
  searchFinished: boolean;
  results: Result[];
  recommendation: (Result & { environment: Record<string, string> }) | null;
  shortfallBytes: number | null;
}

export function reportOf(trace: Trace, capacity: number | undefined, search: Search): Report {
  const failed = endsInFailure(trace);
  const chosen = choose(search.measured, failed || trace.mayUnderstateNeed || capacity === undefined);
  const results = search.measured.map(resultOf).sort((a, b) => a.smallestDeviceBytes - b.smallestDeviceBytes);
  return {
    file: trace.file,
    passes: PASSES,
    events: trace.events,
    streams: streamsInUse(trace),
    peakRequestedBytes: trace.peakLiveBytes,
    capacityBytes: capacity ?? null,
    endsInFailure: failed,
    mayUnderstateNeed: trace.mayUnderstateNeed,
    warnings: trace.warnings,
    settingsReplayed: search.settingsReplayed,
    searchFinished: search.finished,
    results,
    recommendation: chosen ? withEnvironment(resultOf(chosen)) : null,
    shortfallBytes: chosen || capacity === undefined ? null : results[0].smallestDeviceBytes - capacity,
  };
}

function resultOf({ setting, isDefault, smallestDeviceBytes, run }: Measured): Result {
  // A threshold is a power of two, so its text is exact. Without the space, the text needs no quotes in a shell.
  const text = (bytes: number): string => (bytes === OFF ? 'off' : formatSize(bytes).replace(' ', ''));
  return {
    options: {
      virtualMemory: setting.virtualMemory && 'auto', // `true` would take away the fallback
      splitThreshold: text(setting.splitThreshold),
      recycleThreshold: text(setting.recycleThreshold),
    },
    isDefault,
    fits: run !== null,
    smallestDeviceBytes,
    peakReservedBytes: run?.peakReservedBytes ?? null,
    driverCalls: run?.driverCalls ?? null,
  };
}

/** Adds the setting as environment variables: all three, so that none is left over from the run that failed. */
function withEnvironment(result: Result): Report['recommendation'] {
  const variables = Object.entries(result.options).map(([option, value]) => [variableOf(option), String(value)]);
  return { ...result, environment: Object.fromEntries(variables) };
}

export function formatReport(report: Report): string {
  const { capacityBytes, searchFinished, settingsReplayed } = report;
  const heading = formatTable([
    ['Trace', report.file],
    ['Backend', 'host (no GPU is used)'],
    ['Events', formatCount(report.events)],
    ['Passes', `${report.passes}, with everything freed in between`],
    ['Peak live', formatSize(report.peakRequestedBytes)],
    ['Capacity', capacityBytes === null ? 'ample (set it with --capacity)' : formatSize(capacityBytes)],
    ['Settings', `${settingsReplayed} replayed${searchFinished ? '' : ', until the search had used its budget'}`],
  ]);
  const caveat = [
    'The trace ends at a failed request, so it may understate the need: what the program would have done next is not in it.',
    report.recommendation && 'The recommendation therefore favours headroom. If it fails too, record and tune again.',
  ];
  const caveats = report.endsInFailure ? [caveat.filter(Boolean).join('\n')] : [];
  if (report.mayUnderstateNeed) {
    const lines = [
      'The trace may not show the peak, so the program may need more than any size here:',
      ...report.warnings,
    ];
    caveats.push(lines.join('\n  '));
  }
  return [heading, formatResults(report), ...caveats, ...streamsCaveat(report.streams), formatVerdict(report)].join(
    '\n\n',
  );
}

function formatResults({ results, recommendation, peakRequestedBytes }: Report): string {
  const sized = (bytes: number): string => `${formatSize(bytes)} (${formatRatio(bytes, peakRequestedBytes)})`;
  const rows = results.map(({ options, isDefault, smallestDeviceBytes, peakReservedBytes, driverCalls }) => [
    JSON.stringify(options) === JSON.stringify(recommendation?.options) ? '>' : '',
    `${options.virtualMemory ? 'virtual memory' : 'segments'}${isDefault ? ' (defaults)' : ''}`,
    options.splitThreshold,
    options.recycleThreshold,
    sized(smallestDeviceBytes),
    peakReservedBytes === null ? 'does not fit' : sized(peakReservedBytes),
    driverCalls === null ? '-' : formatCount(driverCalls),
  ]);
  return formatTable([['', 'mode', 'split', 'recycle', 'smallest device', 'reserved', 'driver calls'], ...rows], 2);
}

/** Names a setting that beats the recommended defaults in both respects, if there is one. */
function betterThanDefaults({ results, recommendation }: Report): string {
  const { smallestDeviceBytes = 0, driverCalls = 0 } = recommendation ?? {};
  const better = results.find(
    (row) => row.smallestDeviceBytes < smallestDeviceBytes && (row.driverCalls ?? Infinity) < (driverCalls ?? 0),
  );
  if (!better) return '';
  const { virtualMemory, splitThreshold, recycleThreshold } = better.options;
  return (
    `\nOn this trace, ${virtualMemory ? 'virtual memory' : 'segments'} with split ${splitThreshold} and recycle ` +
    `${recycleThreshold} needed less memory and fewer driver calls. That may not hold for other inputs.`
  );
}

function formatVerdict(report: Report): string {
  const { recommendation, capacityBytes, passes } = report;
  if (!recommendation) return formatShortfall(report);
  const { options, environment, isDefault, smallestDeviceBytes } = recommendation;
  const fit =
    capacityBytes === null || report.mayUnderstateNeed
      ? `completed ${passes} passes in ${formatSize(smallestDeviceBytes)}`
      : `completed ${passes} passes in ${formatSize(capacityBytes)}, with ${formatSize(capacityBytes - smallestDeviceBytes)} to spare`;
  const code = Object.entries(options).map(
    ([name, value]) => `${name}: ${typeof value === 'string' ? `'${value}'` : value}`,
  );
  const variables = Object.entries(environment).map(([name, value]) => `${name}=${value}`);
  return [
    isDefault
      ? `The defaults are enough: their replay ${fit}.${betterThanDefaults(report)}\nIf the program sets something else, remove that, or use:`
      : `Recommended: the setting marked >, whose replay ${fit}.\nBefore the first allocation:`,
    `  configure({ ${code.join(', ')} });`,
    'or in the environment:',
    `  ${variables.join(' ')}`,
  ].join('\n\n');
}

function formatShortfall({
  capacityBytes,
  shortfallBytes,
  peakRequestedBytes,
  results,
  searchFinished,
}: Report): string {
  const capacity = capacityBytes ?? 0;
  const certain = searchFinished || peakRequestedBytes > capacity;
  const lines = [
    `Nothing ${certain ? '' : 'that was tried '}fits in ${formatSize(capacity)}: the best setting needs ` +
      `${formatSize(results[0].smallestDeviceBytes)}, which is ${formatSize(shortfallBytes ?? 0)} more.`,
  ];
  if (peakRequestedBytes > capacity) {
    lines.push(
      `Live buffers alone are ${formatSize(peakRequestedBytes - capacity)} over. Use smaller batches, or free sooner.`,
    );
  }
  return lines.join('\n');
}
