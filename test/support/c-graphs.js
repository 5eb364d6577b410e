// The C table's calls for graph pools, as functions that return their result or throw.
const { table, STATUS, CUDA } = require('./c-api.js');
const { fresh, MiB, sim } = require('./harness.js');

const PATIENCE = { interval: 2, timeout: 5000 };

function must(status) {
  if (status !== STATUS.OK) throw Object.assign(new Error(table.lastError()), { status });
}

/** What a function writes through its first argument. */
function resultOf(call, ...rest) {
  const result = new BigUint64Array(1);
  must(call(result, ...rest));
  return result[0];
}

const createPool = (device = 0) => resultOf(table.createGraphPool, device);
const graphAlloc = (bytes, pool, stream = 0n) => resultOf(table.graphAlloc, bytes, pool, stream);
const alloc = (bytes, stream = 0n) => resultOf(table.alloc, bytes, CUDA, 0, stream);

function requested(stats) {
  const values = new BigUint64Array(8);
  must(stats(0, values, values.byteLength));
  return { now: Number(values[1]), peak: Number(values[7]) };
}

/** Starts afresh, and returns two streams. */
function start(options) {
  fresh({ capacity: 128 * MiB }, options);
  sim.retainContext();
  return [sim.createStream(), sim.createStream()];
}

module.exports = { PATIENCE, must, resultOf, createPool, graphAlloc, alloc, requested, start };
