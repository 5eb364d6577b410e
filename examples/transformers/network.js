// A small, untrained transformer over token ids, as an embedder or as a decoder with a KV cache. It has no masks and no
// positions, so give it one text at a time.
const { noise } = require('../onnx/encoder.js');
const { encodeModel } = require('../onnx/format.js');

const HEADS = 4;
const WIDTH = 64;
const LAYERS = 2;
const HEAD_WIDTH = WIDTH / HEADS;

/**
 * Its inputs and outputs have the names that transformers.js expects.
 * @param {'embedder' | 'decoder'} kind
 * @param {number} vocabulary the number of tokens
 * @returns {Buffer} the bytes of an .onnx file
 */
function buildNetwork(kind, vocabulary) {
  /** @type {import('../onnx/format.js').Weight[]} */
  const weights = [];
  /** @type {import('../onnx/format.js').Node[]} */
  const nodes = [];
  /** @type {import('../onnx/format.js').Port[]} */
  const input = [{ name: 'input_ids', dims: ['batch_size', 'tokens'], type: 'int64' }];
  /** @type {import('../onnx/format.js').Port[]} */
  const output = [];

  /** @type {(op: string, inputs: string[], attributes?: Record<string, number | number[]>, name?: string) => string} */
  const apply = (op, inputs, attributes, name = `${op}_${nodes.length}`) => {
    nodes.push({ op, inputs, output: name, attributes });
    return name;
  };
  /** @type {(dims: number[], data: Float32Array | BigInt64Array) => string} */
  const constant = (dims, data) => {
    const name = `weight_${weights.length}`;
    weights.push({ name, dims, data });
    return name;
  };
  /** @type {(rows: number, columns: number, scale?: number) => string} */
  const matrix = (rows, columns, scale = 2 * rows ** -0.5) =>
    constant([rows, columns], noise(rows * columns, weights.length + 1, scale));
  /** @type {(value: string, shape: number[]) => string} A 0 in the shape keeps that dimension. */
  const reshape = (value, shape) =>
    apply('Reshape', [value, constant([shape.length], BigInt64Array.from(shape, BigInt))]);
  /** @type {(value: string) => string} */
  const swapTokensAndHeads = (value) => apply('Transpose', [value], { perm: [0, 2, 1, 3] });
  /** @type {(value: string) => string} */
  const project = (value) => apply('MatMul', [value, matrix(WIDTH, WIDTH)]);
  /** @type {(value: string) => string} */
  const projectHeads = (value) => swapTokensAndHeads(reshape(project(value), [0, 0, HEADS, HEAD_WIDTH]));
  /** @type {(value: string, name: string) => string} */
  const withPast = (value, name) => {
    if (kind === 'embedder') return value;
    input.push({ name: `past_key_values.${name}`, dims: ['batch_size', HEADS, 'past_tokens', HEAD_WIDTH] });
    output.push({ name: `present.${name}`, dims: ['batch_size', HEADS, 'all_tokens', HEAD_WIDTH] });
    return apply('Concat', [`past_key_values.${name}`, value], { axis: 2 }, `present.${name}`);
  };

  let state = apply('Gather', [matrix(vocabulary, WIDTH, 1), 'input_ids']);
  for (let layer = 0; layer < LAYERS; layer++) {
    const keys = withPast(projectHeads(state), `${layer}.key`);
    const values = withPast(projectHeads(state), `${layer}.value`);
    const scores = apply('MatMul', [projectHeads(state), apply('Transpose', [keys], { perm: [0, 1, 3, 2] })]);
    const attended = swapTokensAndHeads(apply('MatMul', [apply('Softmax', [scores]), values]));
    state = apply('Tanh', [project(apply('Add', [state, reshape(attended, [0, 0, WIDTH])]))]);
  }
  const [name, size] = kind === 'embedder' ? ['last_hidden_state', WIDTH] : ['logits', vocabulary];
  apply('MatMul', [state, matrix(WIDTH, size)], {}, name);
  output.unshift({ name, dims: ['batch_size', 'tokens', size] });
  return encodeModel({ name: kind, input, output, weights, nodes });
}

module.exports = { buildNetwork, HEADS, LAYERS, WIDTH };
