// What is tried when a pool is short: collect, ask the program, and only then fail.

import { collectInEveryThread, collectNow } from '../lifetime/collector.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';
import type { ThreadOptions } from '../pools/options.js';

/** The most shortages in a row for which `onPressure` is called with no collection before it. */
const LONGEST_RUN = 1024;
const RUN_GROWTH = 4;

/**
 * A program that evicts from `onPressure` is short at every allocation, and a collection each time would cost a
 * thousand times the eviction. So each collection that finds nothing starts a longer run of shortages without one.
 */
interface Run {
  length: number;
  left: number;
  /** The pool's count of collected buffers as the run began. The run ends early if another one is found. */
  collected: number;
}

/** By a pool's options, which `configure` replaces, so that a new hook starts afresh. */
const runs = new WeakMap<ThreadOptions, Run>();
let inPressureHook = false;

/** Whether this shortage falls in a run, and so goes to the hook first. */
function continueRun({ pool, options }: ConfiguredPool): boolean {
  const run = runs.get(options);
  if (run === undefined) return false;
  if (run.collected === pool.stats().collected) return run.left-- > 0;
  runs.delete(options);
  return false;
}

function startRun(options: ThreadOptions, collected: number): void {
  const length = Math.min(LONGEST_RUN, RUN_GROWTH * (runs.get(options)?.length ?? 1));
  runs.set(options, { length, left: length, collected });
}

/** Calls `attempt` after each remedy, until it succeeds. Returns whether it did. */
export function relievePressure(configured: ConfiguredPool, bytes: number, attempt: () => boolean): boolean {
  const { pool, options } = configured;
  const mayFit = (): boolean => bytes <= pool.usage().limitBytes;
  const attemptAfter = (kind: 'minor' | 'full'): boolean => mayFit() && collectNow(pool, kind) && attempt();
  const attemptAfterAll = (): boolean => attemptAfter('full') || (mayFit() && collectInEveryThread(pool) && attempt());
  const onPressure = inPressureHook ? undefined : options.onPressure;
  const hookFirst = onPressure !== undefined && continueRun(configured);
  if (!hookFirst && (attemptAfter('minor') || attemptAfterAll())) return true;
  if (!onPressure) return false;

  const stats = pool.stats();
  const { collected } = stats;
  inPressureHook = true;
  try {
    onPressure({ requestedBytes: bytes, stats });
  } catch (error) {
    // Had the collection come first and been enough, the hook would not have been called.
    if (hookFirst && !pool.forgotten && mayFit() && collectNow(pool, 'full')) {
      if (pool.stats().collected > collected && attempt()) return true;
    }
    throw error;
  } finally {
    inPressureHook = false;
  }
  // The hook may have dropped buffers, not freed them.
  if (!attempt()) return hookFirst ? attemptAfterAll() : attemptAfter('full');
  if (!hookFirst) startRun(options, collected);
  return true;
}

/** Gives `onPressure` its turn for a request that is waiting in a queue. */
export function askProgramForMemory({ pool, options: { onPressure } }: ConfiguredPool, bytes: number): void {
  if (!onPressure) return;
  inPressureHook = true;
  try {
    onPressure({ requestedBytes: bytes, stats: pool.stats() });
  } finally {
    inPressureHook = false;
  }
}
