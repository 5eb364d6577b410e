// A host pool against ONNX Runtime's own arena, on the CPU provider, as ratios within one run.
const { execFileSync } = require('node:child_process');
const { cpus } = require('node:os');
const { setTimeout: sleep } = require('node:timers/promises');
const ort = require('onnxruntime-node');
const { Allocator } = require('../dist/index.js');
const { forceCollection } = require('../dist/lifetime/gc.js');
const { attach } = require('../dist/onnxruntime.js');
const { buildEncoder, feedsFor } = require('../examples/onnx/encoder.js');
const { REAL_MODELS } = require('../test/support/real-models.js');

const MiB = 1024 ** 2;
const MEMORY_ROUNDS = 5;
const BURST_RUNS = 24;
const { 'Voice detection': voice, 'OCR recogniser': recogniser } = REAL_MODELS;
const LATENCY_CASES = [
  { name: 'voice detection', model: voice.file, feeds: voice.feeds(ort, [1]), runs: 100, rounds: 61 },
  { name: 'OCR recogniser', model: recogniser.file, feeds: recogniser.feeds(ort, [1, 320]), runs: 1, rounds: 61 },
  { name: 'encoder, 1 x 16', model: buildEncoder(), feeds: feedsFor(ort, 1, 16), runs: 200, rounds: 61 },
  { name: 'encoder, 8 x 1200', model: buildEncoder(), feeds: feedsFor(ort, 8, 1200), runs: 1, rounds: 21 },
];

const allocator = new Allocator({ backend: 'host' });
/** @type {Record<string, () => ort.InferenceSession.SessionOptions>} */
const SIDES = {
  arena: () => ({}),
  'no patterns': () => ({ enableMemPattern: false }),
  'no arena': () => ({ enableCpuMemArena: false }),
  pool: () => attach(ort, { allocator }),
};
const NAMES = Object.keys(SIDES);

/** @param {number[]} values */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/**
 * One thread, so that no side's idle threads spin while another is timed.
 * @type {(side: string, model?: string | Buffer) => Promise<ort.InferenceSession>}
 */
const load = (side, model = buildEncoder()) =>
  ort.InferenceSession.create(model, { ...SIDES[side](), intraOpNumThreads: 1, logSeverityLevel: 3 });

/** The sides take turns to go first, so that the machine's drift falls on all alike. @param {number} round */
const inTurn = (round) => NAMES.map((_, index) => NAMES[(index + round) % NAMES.length]);

async function residentBytes() {
  forceCollection('full');
  await sleep(100); // tensors' memory is freed off the main thread
  return process.memoryUsage.rss();
}

/** Runs in a process of its own. @param {string} side */
async function measureBurst(side) {
  const session = await load(side);
  await session.run(feedsFor(ort, 1, 16));
  const before = await residentBytes();
  for (let run = 0, seed = 7; run < BURST_RUNS; run++) {
    seed = (seed * 48_271) % 2_147_483_647;
    await session.run(feedsFor(ort, 1 + (seed % 8), 128 + ((seed >> 3) % 1920)));
  }
  const held = (await residentBytes()) - before;
  allocator.emptyCache();
  const emptied = (await residentBytes()) - before;
  await session.release();
  console.log(JSON.stringify({ held, emptied }));
}

function compareMemory() {
  const rounds = Array.from({ length: MEMORY_ROUNDS }, (_, round) =>
    Object.fromEntries(
      inTurn(round).map((side) => [
        side,
        JSON.parse(execFileSync(process.execPath, [__filename, side], { encoding: 'utf8' })),
      ]),
    ),
  );
  const arena = median(rounds.map((round) => round.arena.held));
  /** @type {(label: string, side: string, figure: string) => void} */
  const print = (label, side, figure) => {
    const bytes = median(rounds.map((round) => round[side][figure]));
    console.log(`  ${label.padEnd(20)}${(bytes / MiB).toFixed(0).padStart(5)} MiB  ${(bytes / arena).toFixed(2)}x`);
  };
  console.log(`Growth in resident memory after ${BURST_RUNS} runs of varied shapes, median of ${MEMORY_ROUNDS}`);
  for (const side of NAMES) print(side, side, 'held');
  print('pool, emptied', 'pool', 'emptied');
}

async function compareLatency() {
  console.log("Time for a run, as a ratio to the arena's in the same round: median (quartiles)");
  for (const { name, model, feeds, runs, rounds } of LATENCY_CASES) {
    const sessions = new Map();
    for (const side of NAMES) sessions.set(side, await load(side, model));
    /** @type {Record<string, number[]>} */
    const times = Object.fromEntries(NAMES.map((side) => [side, []]));
    // The first rounds fill the caches, and let the arena learn the shape's pattern.
    for (let round = -NAMES.length; round < rounds; round++) {
      for (const side of inTurn(round + NAMES.length)) {
        const start = performance.now();
        for (let run = 0; run < runs; run++) await sessions.get(side).run(feeds);
        if (round >= 0) times[side].push((performance.now() - start) / runs);
      }
    }
    const others = NAMES.slice(1).map((side) => {
      const ratios = times[side].map((time, round) => time / times.arena[round]).sort((a, b) => a - b);
      const [low, middle, high] = [1, 2, 3].map((quarter) => ratios[(rounds * quarter) >> 2].toFixed(2));
      return `${side} ${middle}x (${low} to ${high})`;
    });
    console.log(`  ${name.padEnd(20)}arena ${median(times.arena).toPrecision(3)} ms, ${others.join(', ')}`);
  }
}

if (process.argv[2]) {
  measureBurst(process.argv[2]);
} else {
  console.log(
    `onnxruntime-node ${ort.env.versions.node}, Node ${process.version}, ${cpus().length} x ${cpus()[0]?.model}`,
  );
  compareMemory();
  compareLatency();
}
