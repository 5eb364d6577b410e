// A small, untrained transformer encoder. Its working memory grows with the batch, and with the square of the length.
const { encodeModel } = require('./format.js');

const WIDTH = 64;
const HIDDEN = 4 * WIDTH;
const LAYERS = 2;

/**
 * The same in every run, between -scale and scale.
 * @type {(length: number, seed: number, scale: number) => Float32Array}
 */
function noise(length, seed, scale) {
  const values = new Float32Array(length);
  for (let i = 0, state = seed; i < length; i++) {
    state = (state * 48_271) % 2_147_483_647;
    values[i] = scale * (state / 2 ** 30 - 1);
  }
  return values;
}

/**
 * From `input` to `output`, both of shape [batch, tokens, 64].
 * @returns {Buffer} the bytes of an .onnx file
 */
function buildEncoder() {
  /** @type {import('./format.js').Weight[]} */
  const weights = [];
  /** @type {import('./format.js').Node[]} */
  const nodes = [];
  /** @type {(op: string, inputs: string[], attributes?: Record<string, number[]>) => string} */
  const apply = (op, inputs, attributes) => {
    const output = `${op}_${nodes.length}`;
    nodes.push({ op, inputs, output, attributes });
    return output;
  };
  /** @type {(input: string, rows: number, columns: number) => string} */
  const linear = (input, rows, columns) => {
    const name = `weight_${weights.length}`;
    weights.push({ name, dims: [rows, columns], data: noise(rows * columns, weights.length + 1, rows ** -0.5) });
    return apply('MatMul', [input, name]);
  };

  let state = 'input';
  for (let layer = 0; layer < LAYERS; layer++) {
    const [query, key, value] = [0, 1, 2].map(() => linear(state, WIDTH, WIDTH));
    const scores = apply('MatMul', [query, apply('Transpose', [key], { perm: [0, 2, 1] })]);
    state = apply('Add', [state, apply('MatMul', [apply('Softmax', [scores]), value])]);
    state = apply('Add', [state, linear(apply('Relu', [linear(state, WIDTH, HIDDEN)]), HIDDEN, WIDTH)]);
  }
  nodes.push({ op: 'Tanh', inputs: [state], output: 'output' });
  const dims = ['batch', 'tokens', WIDTH];
  return encodeModel({
    name: 'encoder',
    input: { name: 'input', dims },
    output: { name: 'output', dims },
    weights,
    nodes,
  });
}

/** @type {(ort: typeof import('onnxruntime-node'), batch: number, tokens: number) => { input: import('onnxruntime-node').Tensor }} */
const feedsFor = (ort, batch, tokens) => ({
  input: new ort.Tensor('float32', noise(batch * tokens * WIDTH, batch + tokens, 1), [batch, tokens, WIDTH]),
});

module.exports = { buildEncoder, feedsFor, noise };
