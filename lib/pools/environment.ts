// Applies the environment's defaults at first use, so that a bad value is an error there and not at import.

import { totalmem } from 'node:os';
import { native } from '../binding/native.js';
import { perThread } from '../binding/per-thread.js';
import { listenToFeed } from './feed.js';
import { type ThreadOptions, unknownVariables } from './options.js';

const applied = perThread('environment', (): { threadDefaults?: ThreadOptions } => ({}));

/** The machine's memory, or the container's if that is less. */
export function hostBytes(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Number.POSITIVE_INFINITY);
}

/** Returns the defaults of the options that belong to a thread. */
export function applyEnvironment(): ThreadOptions {
  if (applied.threadDefaults === undefined) {
    const { thread } = native.readEnvironment(process.env);
    const first = native.setEnvironment(process.env, hostBytes(), 'send' in process);
    for (const problem of first ? unknownVariables(process.env) : [])
      process.emitWarning(problem, { code: 'CUDA_ALLOCATOR_UNKNOWN_VARIABLE' });
    listenToFeed();
    applied.threadDefaults = { collect: true, captureStacks: false, onPressure: undefined, ...thread };
  }
  return applied.threadDefaults;
}
