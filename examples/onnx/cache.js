// The smallest model with a cache: `present` is `past` with `token` appended, and `mean` averages it.
const { encodeModel } = require('./format.js');

const WIDTH = 256;

/** @returns {Buffer} the bytes of an .onnx file */
const buildCache = () =>
  encodeModel({
    name: 'cache',
    input: [
      { name: 'token', dims: [1, WIDTH] },
      { name: 'past', dims: ['past', WIDTH] },
    ],
    output: [
      { name: 'mean', dims: [1, WIDTH] },
      { name: 'present', dims: ['total', WIDTH] },
    ],
    weights: [],
    nodes: [
      { op: 'Concat', inputs: ['past', 'token'], output: 'present', attributes: { axis: 0 } },
      { op: 'ReduceMean', inputs: ['present'], output: 'mean', attributes: { axes: [0] } },
    ],
  });

/** @type {(ort: typeof import('onnxruntime-node'), count: number, value: number) => import('onnxruntime-node').Tensor} */
const rowsOf = (ort, count, value) =>
  new ort.Tensor('float32', new Float32Array(count * WIDTH).fill(value), [count, WIDTH]);

module.exports = { WIDTH, buildCache, rowsOf };
