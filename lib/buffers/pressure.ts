// What is tried when a pool is short: collect, ask the program, and only then fail.

import { collect } from '../lifetime/collector.js';
import type { ConfiguredPool } from '../pools/configured-pool.js';

let inPressureHook = false;

/**
 * Calls `attempt` after each remedy, until it succeeds. If it never does, returns the pool's bytes in unreachable
 * buffers that could not be reclaimed, as their addresses were just read.
 */
export function relievePressure(configured: ConfiguredPool, bytes: number, attempt: () => boolean): 'ok' | number {
  const { pool } = configured;
  let unreachableBytes = 0;
  const attemptAfter = (kind: 'minor' | 'full'): boolean => {
    if (!pool.collect || bytes > pool.usage().limitBytes) return false;
    unreachableBytes = collect(pool, kind).sparedInPoolBytes;
    return attempt();
  };
  if (attemptAfter('minor') || attemptAfter('full')) return 'ok';

  const { onPressure } = configured.options;
  if (!onPressure || inPressureHook) return unreachableBytes;
  inPressureHook = true;
  try {
    onPressure({ requestedBytes: bytes, stats: pool.stats() });
  } finally {
    inPressureHook = false;
  }
  // The hook may have dropped buffers, not freed them.
  return attempt() || attemptAfter('full') ? 'ok' : unreachableBytes;
}
