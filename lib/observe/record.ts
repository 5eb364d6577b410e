// Records allocations to a trace file.
import '../common/dispose.js';
import { native } from '../binding/native.js';
import { wrongType } from '../common/errors.js';
import { nameOf, notesBySlot } from '../lifetime/notes.js';
import { applyEnvironment } from '../pools/environment.js';
import { listBuffers } from '../pools/live-buffers.js';

/** @internal */
export function warnIfRecordingFailed(): void {
  const failure = native.takeRecordingFailure();
  if (failure !== undefined) process.emitWarning(failure, { code: 'CUDA_ALLOCATOR_RECORDING_STOPPED' });
}

/** @internal Notes in the recording, if one runs, that an outermost scope has ended. */
export function markRecording(): void {
  native.markRecording();
}

/** A running recording, from {@link record}. */
export interface Recording {
  /**
   * Finishes the file. Without it, the recording runs until the process exits.
   *
   * @example
   * recording.stop();
   */
  stop(): void;
  /** Calls `stop()`, for `using`. */
  [Symbol.dispose](): void;
}

/**
 * Writes the device allocations of every thread and pool to a CSV trace, which the commands `replay`, `tune` and
 * `report` read. Allocation is slower while it runs. The variable `CUDA_ALLOCATOR_RECORD` names a file to record to
 * from first use.
 *
 * - The trace starts with the buffers that are already live, on the default stream. Pinned and empty
 *   buffers are left out.
 * - It has streams, labels (with the call site, under `captureStacks`), resizes, failed requests, a mark at the end
 *   of each outermost scope, and what each pool has reserved, with its sleeps and wakes.
 * - It is written as it goes, and is complete after `process.exit()` or an uncaught error. A process that is killed
 *   loses its last moments.
 * - Where another process is recording to the file, this one records to `trace.<pid>.csv` beside it, and says so on
 *   stderr. Under the variable, a cluster worker or other forked process never replaces a file that has content.
 * - If the disk fills, it stops with the warning `CUDA_ALLOCATOR_RECORDING_STOPPED`, and the program runs on.
 *
 * @throws `ERR_INVALID_STATE` if a recording is already running, or the file cannot be written.
 * @example
 * using recording = record('trace.csv');
 */
export function record(file: string): Recording {
  if (typeof file !== 'string' || file === '' || file.includes('\0')) throw wrongType('file', 'a path', file);
  applyEnvironment();
  const id = native.startRecording(file);
  for (const { slot, address, device } of notesBySlot.size > 0 ? listBuffers('all') : []) {
    const notes = notesBySlot.get(slot);
    if (notes) native.labelInRecording(address, device, nameOf(notes));
  }
  const stop = (): void => {
    native.stopRecording(id);
    warnIfRecordingFailed();
  };
  return { stop, [Symbol.dispose]: stop };
}
