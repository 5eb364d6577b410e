// Generated models whose weights and scratch are as large as a test wants.
const { encodeModel } = require('../../examples/onnx/format.js');

const ROW = 256;
const ROWS_IN_MIB = 1024;

/**
 * A model with `weights` MiB that depend on `seed`, which widens its input to `scratch` MiB.
 * A run holds two or three tensors of that size at once.
 */
function buildHeavy({ weights, scratch = 1, seed = 1 }) {
  const rows = weights * ROWS_IN_MIB;
  return encodeModel({
    name: 'heavy',
    input: { name: 'x', dims: [1, ROW] },
    output: { name: 'y', dims: [1, 1] },
    weights: [
      { name: 'w', dims: [ROW, rows], data: new Float32Array(rows * ROW).fill(seed / ROW) },
      { name: 'shape', dims: [2], data: BigInt64Array.of(BigInt(scratch * ROWS_IN_MIB), BigInt(ROW)) },
    ],
    nodes: [
      { op: 'Expand', inputs: ['x', 'shape'], output: 'wide' },
      { op: 'Softmax', inputs: ['wide'], output: 'soft' },
      { op: 'Mul', inputs: ['soft', 'wide'], output: 'both' },
      { op: 'ReduceMax', inputs: ['both'], output: 'row', attributes: { axes: [0] } },
      { op: 'MatMul', inputs: ['row', 'w'], output: 'product' },
      { op: 'ReduceMax', inputs: ['product'], output: 'y', attributes: { axes: [1] } },
    ],
  });
}

const heavyFeeds = (ort, value = 1) => ({ x: new ort.Tensor('float32', new Float32Array(ROW).fill(value), [1, ROW]) });

module.exports = { buildHeavy, heavyFeeds };
