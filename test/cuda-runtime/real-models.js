// The device memory that pretrained models take on the CUDA provider. Run it with a model's name and a side, and it
// prints their figures: each needs a process of its own, as ONNX Runtime keeps memory for as long as one lives.
const { outputOf, runNode } = require('../support/programs.js');
const { REAL_MODELS, runShapes } = require('../support/real-models.js');

const PASSES = 3;

async function measure(name, side) {
  const sim = require('../support/sim.js');
  const { emptyCache, stats } = require('cuda-allocator');
  const { attach } = require('cuda-allocator/onnxruntime');
  const { ort, ARENA, load } = require('./provider.js');
  const options = { arena: ARENA, 'arena without patterns': { ...ARENA, enableMemPattern: false } }[side];
  const model = REAL_MODELS[name];
  const session = await load(options ?? attach(ort), model.file);
  for (let pass = 0; pass < PASSES; pass++) await runShapes(ort, session, model, model.shapes);
  emptyCache();
  const { peakBytes, bytes: idleBytes } = sim.usage();
  await session.release();
  return { peakBytes, idleBytes, liveBytes: stats().peakRequestedBytes };
}

/** @type {(name: string, side: 'arena' | 'arena without patterns' | 'pool') => Promise<Record<string, number>>} */
const memoryOf = async (name, side) => JSON.parse(outputOf(await runNode([__filename, name, side])));

if (require.main === module) measure(...process.argv.slice(2)).then((figures) => console.log(JSON.stringify(figures)));

module.exports = { memoryOf };
