// `doctor`'s report as text.

import { formatSize } from '../../common/size.js';
import { formatTable } from '../table.js';
import type { DeviceReport } from './devices.js';
import type { DriverReport } from './driver.js';
import type { Report } from './report.js';
import type { SelfTest } from './self-test.js';

const STATES: Record<DriverReport['state'], string> = {
  ready: 'ready',
  'no-driver': 'not installed',
  'stub-library': 'a stub library',
  'no-device': 'no device',
  'version-mismatch': 'version mismatch',
  broken: 'not working',
};

const VERDICTS = {
  cuda: 'Allocations will use the GPU.',
  noModels:
    'alloc() will use the GPU, but models will fail to load there with an onnxruntime-node that has a problem above.',
  host: 'Allocations will use the host backend: ordinary memory, no GPU.',
  none: 'Allocations will fail here, for the reason above.',
};

export function formatReport(report: Report): string {
  const { settings, selfTest } = report;
  const complaints = [...settings.flatMap(({ problem }) => problem ?? []), ...report.warnings];
  return [
    `cuda-allocator ${report.version}, Node ${report.node}, ${report.platform}\nBinary: ${report.binary ?? 'unknown'}`,
    formatDriver(report.driver),
    ...report.devices.map(formatDevice),
    ...report.onnxruntime.map(({ path, version, problem }) =>
      section(`onnxruntime-node ${version}: ${problem ? 'cannot use' : 'loads a model on'} the GPU`, {
        Path: path,
        Problem: problem,
      }),
    ),
    `Settings:\n${formatTable(settings.map(({ name, value, source }) => [`  ${name}`, value, source]))}`,
    ...(complaints.length > 0 ? [complaints.join('\n')] : []),
    VERDICTS[
      report.backend && report.onnxruntime.some(({ problem }) => problem) ? 'noModels' : (report.backend ?? 'none')
    ],
    ...(selfTest ? [formatSelfTest(selfTest, report.devices[selfTest.device])] : []),
  ].join('\n\n');
}

function section(title: string, details: Record<string, string | null>): string {
  const lines = Object.entries(details).flatMap(([name, text]) => (text === null ? [] : `  ${name}: ${text}`));
  return [title, ...lines].join('\n');
}

function formatDriver({ state, cudaVersion, library, problem, remedy }: DriverReport): string {
  return section(`Driver: ${STATES[state]}`, { CUDA: cudaVersion, Library: library, Problem: problem, Remedy: remedy });
}

function nameOf({ device, name, simulated }: DeviceReport): string {
  return `${device}, ${name}${simulated ? ', on the simulated driver' : ''}`;
}

function formatDevice(device: DeviceReport): string {
  const { totalBytes, freeBytes, virtualMemory, fallbackReason, problem } = device;
  const mode = virtualMemory ? 'works' : `does not work, as ${fallbackReason}`;
  return section(`Device ${nameOf(device)}`, {
    Memory: `${formatSize(totalBytes)}${freeBytes === null ? '' : `, ${formatSize(freeBytes)} free`}`,
    'Virtual memory': problem ? null : mode,
    Problem: problem,
  });
}

function formatSelfTest({ passed, checks }: SelfTest, device: DeviceReport): string {
  if (checks.length === 0) return 'The self-test did not run: it needs a working GPU.';
  const rows = checks.map(({ name, virtualMemory, result, reason }) => [
    `  ${result === 'failed' ? 'FAILED' : result}`,
    virtualMemory ? 'virtual memory' : 'segments',
    name,
    reason?.split('\n')[0] ?? '',
  ]);
  const verdict = passed ? 'passed.' : 'failed. For a bug report, run it again with --json.';
  return `Self-test on device ${nameOf(device)}:\n${formatTable(rows)}\n\nThe self-test ${verdict}`;
}
