// What the collector costs, as ratios within one run. It needs no GPU: both costs are the host's.
const { GCProfiler } = require('node:v8');
const { Allocator } = require('../dist/index.js');
const { forceCollection } = require('../dist/lifetime/gc.js');

const MiB = 1024 ** 2;
const GiB = 1024 * MiB;
const PAIRS = 200_000;
const PAIR_ROUNDS = 41;
const DROPPED_BUFFERS = 3000;
const HEAP_BYTES = 100e6;

/** @param {number[]} values */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/**
 * @param {Allocator} pool
 * @returns {number} nanoseconds for one alloc and free
 */
function timePairs(pool) {
  const start = performance.now();
  for (let i = 0; i < PAIRS; i++) pool.alloc(4096).free();
  return ((performance.now() - start) * 1e6) / PAIRS;
}

/** Rounds are paired, and take turns to go first, so that the machine's drift falls on both sides alike. */
function compareHotPairs() {
  const [on, off] = [true, false].map((collect) => new Allocator({ backend: 'host', collect }));
  const rounds = Array.from({ length: PAIR_ROUNDS }, (_, round) =>
    round % 2 ? { on: timePairs(on), off: timePairs(off) } : { off: timePairs(off), on: timePairs(on) },
  );
  on.close();
  off.close();
  return {
    on: median(rounds.map((round) => round.on)),
    off: median(rounds.map((round) => round.off)),
    ratio: median(rounds.map((round) => round.on / round.off)),
  };
}

/** Small linked objects, since a full collection costs by the object and not by the byte. */
function buildHeap() {
  const chunks = [];
  while (process.memoryUsage().heapUsed < HEAP_BYTES) {
    chunks.push(Array.from({ length: 10_000 }, (_, id) => ({ id, next: { id } })));
  }
  return chunks;
}

/**
 * Drops 64 MiB buffers, with 1 ms of work for each. Every collection that V8 reports is charged to the allocator.
 * @param {number} limit
 */
function timeDroppedLoop(limit) {
  const pool = new Allocator({ backend: 'host', limit });
  forceCollection('full'); // or the loop is charged for the marking that building the heap set off
  const profiler = new GCProfiler();
  profiler.start();
  const start = performance.now();
  for (let i = 0; i < DROPPED_BUFFERS; i++) {
    pool.alloc(64 * MiB);
    const until = performance.now() + 1;
    while (performance.now() < until);
  }
  const elapsed = performance.now() - start;
  const { statistics } = profiler.stop();
  const { forcedCollections, peakReservedBytes } = pool.stats();
  pool.close();
  return {
    share: statistics.reduce((micros, { cost }) => micros + cost, 0) / 1000 / elapsed,
    full: statistics.filter(({ gcType }) => gcType === 'MarkSweepCompact').length,
    forcedCollections,
    peakReservedBytes,
  };
}

/**
 * @param {string} line
 * @param {boolean} met
 */
function report(line, met) {
  console.log(`${met ? 'met   ' : 'MISSED'} ${line}`);
  if (!met) process.exitCode = 1;
}

const { on, off, ratio } = compareHotPairs();
report(
  `hot pair, collect on / off: ${ratio.toFixed(3)} (at most 1.15); ${on.toFixed(0)} ns and ${off.toFixed(0)} ns`,
  ratio <= 1.15,
);

globalThis.heap = buildHeap();
for (const limit of [GiB, 80 * GiB]) {
  const { share, full, forcedCollections, peakReservedBytes } = timeDroppedLoop(limit);
  report(
    `collections in a dropped-buffer loop on ${limit / GiB} GiB: ${(share * 100).toFixed(2)}% of the time (under 5%); ` +
      `${forcedCollections} forced, ${full} full, peak ${peakReservedBytes / MiB} MiB`,
    share < 0.05,
  );
}
