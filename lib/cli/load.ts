import { type Flags, type FlagValues, wholeNumberFlag } from './command.js';
import { withProgress } from './progress.js';
import { readTrace } from './trace/read.js';
import type { Trace } from './trace/trace.js';

export const TRACE_FLAGS: Flags = {
  'trace-device': {
    value: 'N',
    help: 'Whose events to read, in a trace of several devices (default: one that ran out, or else the fullest)',
  },
};

/** Reads a trace for a command: with progress, and its warnings on standard error. */
export async function loadTrace(file: string, flags: FlagValues = {}): Promise<Trace> {
  const device = wholeNumberFlag(flags, 'trace-device');
  const trace = await withProgress((show) =>
    readTrace(file, { device, onProgress: (fraction) => show(`reading ${file}`, fraction) }),
  );
  for (const warning of trace.warnings) console.error(`cuda-allocator: warning: ${warning}`);
  return trace;
}
