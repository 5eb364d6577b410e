// The real CUDA provider over the simulated runtime, and what its work costs. It needs the environment of with.sh.
const sim = require('../support/sim.js');
const { buildDecoder } = require('./decoder.js');

if (!process.env.ORT_WITH_CUDA) throw new Error('Run this through test/cuda-runtime/with.sh');
const ort = require(process.env.ORT_WITH_CUDA);

/** The options of a session that keeps ONNX Runtime's own arena. */
const ARENA = { executionProviders: ['cuda'] };

/** @type {(options: object, model?: Buffer) => Promise<object>} */
const load = (options, model = buildDecoder()) =>
  ort.InferenceSession.create(model, { ...options, logSeverityLevel: 4, intraOpNumThreads: 1 });

/** Over all threads, the background included. */
function totals() {
  const { cuMemAlloc_v2 = 0, cuMemCreate = 0, cuMemMap = 0 } = sim.calls();
  return {
    waits: sim.allHostWaits(),
    driverAllocs: cuMemAlloc_v2 + cuMemCreate + cuMemMap,
    copiedBytes: sim.transferredBytes(),
  };
}

/** @type {(work: () => Promise<unknown>) => Promise<{ waits: number, driverAllocs: number, copiedBytes: number }>} */
async function costOf(work) {
  const before = totals();
  await work();
  return Object.fromEntries(Object.entries(totals()).map(([name, total]) => [name, total - before[name]]));
}

module.exports = { ort, ARENA, load, costOf };
