// One measurement of the public API, printed as JSON. bench-peers.js runs each in a process of its own.
const { once } = require('node:events');
const { readFileSync } = require('node:fs');
const { isMainThread, parentPort, Worker } = require('node:worker_threads');

const PACKAGE = '../../dist/index.js';

/**
 * The least time per pair over batches of at least 3 ms, as the C++ side measures it.
 * @param {(pairs: number) => number} run returns how many pairs it did
 * @returns {number}
 */
function timePairs(run) {
  let best = Number.POSITIVE_INFINITY;
  for (let pairs = 256, batches = 0; batches < 100; ) {
    const start = performance.now();
    const done = run(pairs);
    const elapsed = performance.now() - start;
    if (elapsed < 3) pairs *= 2;
    else [best, batches] = [Math.min(best, (elapsed * 1e6) / done), batches + 1];
  }
  return best;
}

/** @type {(name: string) => (pairs: number) => number} */
const loopOf = (name) => require('../../dist/cli/patterns.js').PATTERNS.get(name)(0);

/**
 * @param {string} path
 * @returns {number}
 */
function warmReplay(path) {
  const { alloc, free } = require(PACKAGE);
  const { EVENT_BYTES, Op } = require('./traces.js');
  const flat = readFileSync(path);
  const offsets = Array.from({ length: flat.length / EVENT_BYTES }, (_, event) => event * EVENT_BYTES).filter(
    (at) => flat.readUInt32LE(at + 12) <= Op.free,
  );
  const sizes = Float64Array.from(offsets, (at) =>
    flat.readUInt32LE(at + 12) === Op.alloc ? Number(flat.readBigUInt64LE(at)) : 0,
  );
  const slots = Uint32Array.from(offsets, (at) => flat.readUInt32LE(at + 8));
  const buffers = new Array(slots.reduce((most, slot) => Math.max(most, slot)) + 1).fill(null);
  const play = () => {
    for (let event = 0; event < sizes.length; event++) {
      if (sizes[event] > 0) buffers[slots[event]] = alloc(sizes[event]);
      else free(buffers[slots[event]]);
    }
  };
  let best = Number.POSITIVE_INFINITY;
  for (let pass = 0, begun = performance.now(); pass <= 5 || performance.now() - begun < 300; pass++) {
    const start = performance.now();
    play();
    if (pass > 0) best = Math.min(best, performance.now() - start);
  }
  return (best * 2e6) / sizes.length;
}

/** @returns {number} resident bytes per buffer, with the array that holds them */
function millionBuffers() {
  const { alloc } = require(PACKAGE);
  alloc(256).free();
  globalThis.gc?.();
  const before = process.memoryUsage.rss();
  const buffers = new Array(1e6).fill(null);
  for (let index = 0; index < buffers.length; index++) buffers[index] = alloc(256);
  globalThis.gc?.();
  return (process.memoryUsage.rss() - before) / buffers.length;
}

/**
 * One worker and two take turns in short rounds, so that both see the same machine.
 * @returns {Promise<number>} pairs a second from two, over those from one
 */
async function twoWorkers() {
  const threads = [new Worker(__filename), new Worker(__filename)];
  const rate = async (/** @type {Worker[]} */ active) => {
    for (const thread of active) thread.postMessage(50);
    const results = await Promise.all(active.map((thread) => once(thread, 'message')));
    const [pairs, starts, ends] = [0, 1, 2].map((field) => results.map(([result]) => result[field]));
    return pairs.reduce((sum, count) => sum + count) / (Math.max(...ends) - Math.min(...starts));
  };
  for (let round = 0; round < 5; round++) await rate(threads);
  const ratios = [];
  for (let round = 0; round < 25; round++) ratios.push((await rate(threads)) / (await rate([threads[round % 2]])));
  await Promise.all(threads.map((thread) => thread.terminate()));
  return ratios.sort((a, b) => a - b)[12];
}

/** @returns {void} */
function work() {
  const run = loopOf('bare pair');
  const now = () => Number(process.hrtime.bigint()) / 1e6;
  parentPort?.on('message', (milliseconds) => {
    const start = now();
    let pairs = 0;
    for (; now() - start < milliseconds; pairs += 2000) run(2000);
    parentPort?.postMessage([pairs, start, now()]);
  });
}

/** @returns {number} milliseconds */
function importTime() {
  const start = performance.now();
  require(PACKAGE);
  return performance.now() - start;
}

/** @type {Record<string, (argument: string) => number | Promise<number>>} */
const MEASURES = {
  hot: () => timePairs(loopOf('bare pair')),
  pattern: (name) => timePairs(loopOf(name)),
  warm: warmReplay,
  million: millionBuffers,
  workers: twoWorkers,
  import: importTime,
};

if (isMainThread) Promise.resolve(MEASURES[process.argv[2]](process.argv[3])).then(console.log);
else work();
