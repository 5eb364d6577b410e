// A float16 GroupQueryAttention, whose CPU kernel allocates inside a parallel loop.
const { encodeModel } = require('../../examples/onnx/format.js');

const [HEADS, WIDTH, LENGTH] = [8, 8 * 256, 384];
const hidden = (name) => ({ name, dims: [1, 'length', WIDTH], type: 'float16' });

const buildAttention = () =>
  encodeModel({
    name: 'attention',
    input: [hidden('x'), { name: 'last', dims: [1], type: 'int32' }, { name: 'total', dims: [1], type: 'int32' }],
    output: hidden('y'),
    weights: [],
    nodes: [
      {
        op: 'GroupQueryAttention',
        domain: 'com.microsoft',
        inputs: ['x', 'x', 'x', '', '', 'last', 'total'],
        output: ['y', 'keys', 'values'],
        attributes: { num_heads: HEADS, kv_num_heads: HEADS },
      },
    ],
  });

const attentionFeeds = ({ Tensor }) => ({
  x: new Tensor('float16', new Uint16Array(LENGTH * WIDTH), [1, LENGTH, WIDTH]),
  last: new Tensor('int32', Int32Array.of(LENGTH - 1), [1]),
  total: new Tensor('int32', Int32Array.of(LENGTH), [1]),
});

module.exports = { buildAttention, attentionFeeds };
