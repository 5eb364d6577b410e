// Applies the environment's defaults at first use, so that a bad value is an error there and not at import.

import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { parseEnvironment, type ThreadOptions } from './options.js';
import { listenForReleases } from './release-events.js';

const applied = perThread('environment', (): { threadDefaults?: ThreadOptions } => ({}));

/** Returns the defaults of the options that belong to a thread. */
export function applyEnvironment(): ThreadOptions {
  if (applied.threadDefaults === undefined) {
    const { shared, thread } = parseEnvironment(process.env);
    try {
      native.setEnvironment(shared, process.env.CUDA_ALLOCATOR_RECORD ?? '');
    } catch (cause) {
      throw new RangeError(`CUDA_ALLOCATOR_RECORD: ${(cause as Error).message}`, { cause });
    }
    listenForReleases();
    applied.threadDefaults = { collect: true, captureStacks: false, onPressure: undefined, ...thread };
  }
  return applied.threadDefaults;
}
