// Records allocations to a trace file.
import '../common/dispose.js';
import { native } from '../binding/native.js';
import { wrongType } from '../common/errors.js';
import { applyEnvironment } from '../pools/environment.js';

/** @internal */
export function warnIfRecordingFailed(): void {
  const failure = native.takeRecordingFailure();
  if (failure !== undefined) process.emitWarning(failure, { code: 'CUDA_ALLOCATOR_RECORDING_STOPPED' });
}

/** @internal Notes in the recording, if one runs, that an outermost scope has ended. */
export function markRecording(): void {
  native.markRecording();
}

export interface Recording {
  /** Finishes the file. Without it, the recording runs until the process exits. */
  stop(): void;
  [Symbol.dispose](): void;
}

/**
 * Writes every thread's device allocations to a trace, starting with the buffers that are live now. The commands
 * `replay`, `tune` and `report` read it. One recording runs at a time.
 *
 * @example
 * using recording = record('trace.csv');
 */
export function record(file: string): Recording {
  if (typeof file !== 'string' || file === '' || file.includes('\0')) throw wrongType('file', 'a path', file);
  applyEnvironment();
  const id = native.startRecording(file);
  const stop = (): void => {
    native.stopRecording(id);
    warnIfRecordingFailed();
  };
  return { stop, [Symbol.dispose]: stop };
}
