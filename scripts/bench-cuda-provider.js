// A pool against ONNX Runtime's own arena, on the real CUDA provider over the simulated runtime. No kernel runs, so
// this counts waits and bytes, and times nothing. Each side runs in a process of its own.
const { execFileSync } = require('node:child_process');
const sim = require('../test/support/sim.js');
const { emptyCache } = require('../dist/index.js');
const { attach } = require('../dist/onnxruntime.js');
const encoder = require('../examples/onnx/encoder.js');
const { CACHE_ON_DEVICE, decodeToken, feedsFor } = require('../test/cuda-runtime/decoder.js');
const { ort, ARENA, load, costOf } = require('../test/cuda-runtime/provider.js');
const { memoryOf } = require('../test/cuda-runtime/real-models.js');
const { REAL_MODELS } = require('../test/support/real-models.js');

const KiB = 1024;
const MiB = 1024 * KiB;
const TOKENS = 200;
const PROMPT = 56;
const BURST_RUNS = 24;

/** @type {Record<string, () => object>} */
const SIDES = {
  arena: () => ARENA,
  'arena without patterns': () => ({ ...ARENA, enableMemPattern: false }),
  pool: () => attach(ort),
  'pool, cache on the device': () => ({ ...attach(ort), ...CACHE_ON_DEVICE }),
};

/** @param {string} side */
async function measureBurst(side) {
  const session = await load(side.startsWith('arena') ? SIDES[side]() : attach(ort), encoder.buildEncoder());
  for (let run = 0, seed = 7; run < BURST_RUNS; run++) {
    seed = (seed * 48_271) % 2_147_483_647;
    await session.run(encoder.feedsFor(ort, 1 + (seed % 8), 128 + ((seed >> 3) % 1920)));
  }
  const held = sim.usage().bytes;
  emptyCache();
  const emptied = sim.usage().bytes;
  await session.release();
  return { 'MiB after a burst': held / MiB, 'MiB after emptyCache()': emptied / MiB };
}

/** @param {string} side */
async function measureDecoder(side) {
  const session = await load(SIDES[side]());
  const repeat = async () => {
    for (const output of Object.values(await session.run(feedsFor(ort, 1, PROMPT)))) output.dispose();
  };
  for (let round = 0; round < 3; round++) await repeat();
  const steady = await costOf(repeat);

  let feeds = await decodeToken(session, feedsFor(ort, 1, PROMPT - 1));
  const decoding = await costOf(async () => {
    for (let token = 0; token < TOKENS; token++) feeds = await decodeToken(session, feeds);
  });
  await session.release();
  return {
    'waits in a steady run': steady.waits,
    'driver allocations in a steady run': steady.driverAllocs,
    'waits a token': decoding.waits / TOKENS,
    [`driver allocations in ${TOKENS} tokens`]: decoding.driverAllocs,
    'KiB copied a token': decoding.copiedBytes / TOKENS / KiB,
  };
}

async function compareRealModels() {
  const table = {};
  /** @param {number} bytes */
  const inMiB = (bytes) => Number((bytes / MiB).toFixed(1));
  for (const name of Object.keys(REAL_MODELS)) {
    const pool = await memoryOf(name, 'pool');
    table[name] = { live: inMiB(pool.liveBytes) };
    for (const side of ['arena', 'arena without patterns'])
      table[name][side] = inMiB((await memoryOf(name, side)).peakBytes);
    Object.assign(table[name], { pool: inMiB(pool.peakBytes), 'pool, emptied': inMiB(pool.idleBytes) });
  }
  console.log('Peak MiB for pretrained models');
  console.table(table);
}

async function main() {
  const [side] = process.argv.slice(2);
  if (side) {
    sim.configure({ kernelMicros: 20 });
    console.log(JSON.stringify({ ...(await measureBurst(side)), ...(await measureDecoder(side)) }));
    return;
  }
  console.log(`ONNX Runtime ${ort.env.versions.node}, CUDA provider, simulated runtime: no kernel ran`);
  const table = {};
  for (const name of Object.keys(SIDES)) {
    const figures = JSON.parse(execFileSync(process.execPath, [__filename, name], { encoding: 'utf8' }));
    for (const [row, value] of Object.entries(figures))
      table[row] = { ...table[row], [name]: Number(value.toFixed(1)) };
  }
  console.table(table);
  await compareRealModels();
}

main();
