// Time per alloc and free, within a budget: a real driver can take milliseconds a call, so no count of events is safe.

import { Allocator, configure, shutdown } from '../index.js';
import type { BackendInUse } from './backend.js';
import { PATTERNS } from './patterns.js';
import { type AllocatorOptions, Player } from './player.js';
import type { Trace } from './trace/trace.js';

export interface Timing {
  nsPerPair: number;
  /** False if the budget ran out before a whole pass over a warm cache, so that the time is for the cold start. */
  warm: boolean;
}

export const HOT_LOOP_BYTES = 4 * 2 ** 20;

const HOT_LOOP_MS = 150;
const BATCH_MS = 3;
const WARM_PASSES = 5;
const EVENTS_PER_CLOCK_READ = 128;

/** Allocates and frees one buffer over and over. */
export function timeHotLoop(options: AllocatorOptions): number {
  using allocator = new Allocator(options);
  allocator.alloc(HOT_LOOP_BYTES).free();
  return fastestBatch((pairs) => timePairs(allocator, pairs));
}

/** Times each pattern on the default pools, and then shuts those down. */
export function timePatterns({ backend, device }: BackendInUse): { name: string; nsPerPair: number }[] {
  configure({ backend });
  try {
    return [...PATTERNS].map(([name, makeLoop]) => {
      const loop = makeLoop(device);
      loop(1);
      const nsPerPair = fastestBatch((pairs) => {
        const start = performance.now();
        const done = loop(pairs);
        return ((performance.now() - start) * pairs) / done;
      });
      return { name, nsPerPair };
    });
  } finally {
    shutdown();
  }
}

/** Nanoseconds per pair in the fastest batch, as noise only ever adds time. `timeBatch` returns milliseconds. */
export function fastestBatch(timeBatch: (pairs: number) => number): number {
  const deadline = performance.now() + HOT_LOOP_MS;
  let best = Number.POSITIVE_INFINITY;
  let pairs = 8;
  do {
    const ms = timeBatch(pairs);
    best = Math.min(best, (ms * 1e6) / pairs);
    if (ms < BATCH_MS) pairs *= 2;
  } while (performance.now() < deadline);
  return best;
}

function timePairs(allocator: Allocator, pairs: number): number {
  const start = performance.now();
  for (let i = 0; i < pairs; i++) allocator.alloc(HOT_LOOP_BYTES).free();
  return performance.now() - start;
}

/** The fastest of several passes over a trace, after one that fills the cache. */
export function timeTrace(trace: Trace, options: AllocatorOptions, budgetMs: number): Timing {
  using player = new Player(trace, options);
  const deadline = performance.now() + budgetMs;
  const cold = timePass(player, deadline);
  const warm: number[] = [];
  while (warm.length < WARM_PASSES && performance.now() < deadline) {
    const pass = timePass(player, deadline);
    if (pass.whole) warm.push(pass.nsPerPair);
  }
  return warm.length > 0 ? { nsPerPair: Math.min(...warm), warm: true } : { nsPerPair: cold.nsPerPair, warm: false };
}

function timePass(player: Player, deadline: number): { nsPerPair: number; whole: boolean } {
  const before = player.stats().allocs;
  const start = performance.now();
  do player.play(EVENTS_PER_CLOCK_READ);
  while (!player.done && performance.now() < deadline);
  const whole = player.done;
  player.rewind();
  const ms = performance.now() - start;
  return { nsPerPair: (ms * 1e6) / Math.max(player.stats().allocs - before, 1), whole };
}
