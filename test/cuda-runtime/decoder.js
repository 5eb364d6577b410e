// A decoder with a KV cache, and enough layers to have hundreds of tensors. Its weights are zeros, as no kernel runs.
const { encodeModel } = require('../../examples/onnx/format.js');

const WIDTH = 256;
const LAYERS = 24;
const CACHES = Array.from({ length: LAYERS }, (_, layer) => [`${layer}.key`, `${layer}.value`]).flat();

/**
 * From `input` and each `past.*` to `output` and each `present.*`.
 * @param {'Concat' | 'Pad'} growBy the operator that makes the cache longer
 * @returns {Buffer} the bytes of an .onnx file
 */
function buildDecoder(growBy = 'Concat') {
  const weights =
    growBy === 'Pad' ? [{ name: 'one_more', dims: [6], data: BigInt64Array.of(0n, 0n, 0n, 0n, 1n, 0n) }] : [];
  const nodes = [];
  /** @type {(op: string, inputs: string[], attributes?: object, output?: string) => string} */
  const apply = (op, inputs, attributes, output = `${op}_${nodes.length}`) => {
    nodes.push({ op, inputs, output, attributes });
    return output;
  };
  /** @type {(input: string) => string} */
  const linear = (input) => {
    const name = `weight_${weights.length}`;
    weights.push({ name, dims: [WIDTH, WIDTH], data: new Float32Array(WIDTH * WIDTH) });
    return apply('MatMul', [input, name]);
  };

  let state = 'input';
  for (let layer = 0; layer < LAYERS; layer++) {
    const [keys, values] = [`${layer}.key`, `${layer}.value`].map((cache) =>
      growBy === 'Pad'
        ? apply('Add', [apply('Pad', [`past.${cache}`, 'one_more']), linear(state)], {}, `present.${cache}`)
        : apply('Concat', [`past.${cache}`, linear(state)], { axis: 1 }, `present.${cache}`),
    );
    const scores = apply('MatMul', [linear(state), apply('Transpose', [keys], { perm: [0, 2, 1] })]);
    state = apply('Add', [state, apply('MatMul', [apply('Softmax', [scores]), values])]);
    state = apply('Add', [state, linear(apply('Relu', [linear(state)]))]);
  }
  apply('Tanh', [state], {}, 'output');
  const port = (name, length) => ({ name, dims: [1, length, WIDTH] });
  return encodeModel({
    name: 'decoder',
    input: [port('input', 'tokens'), ...CACHES.map((cache) => port(`past.${cache}`, 'past'))],
    output: [port('output', 'tokens'), ...CACHES.map((cache) => port(`present.${cache}`, 'total'))],
    weights,
    nodes,
  });
}

/** @type {(ort: object, tokens: number, past?: number) => object} */
function feedsFor(ort, tokens, past = 1) {
  const zeros = (length) => new ort.Tensor('float32', new Float32Array(length * WIDTH), [1, length, WIDTH]);
  return { input: zeros(tokens), ...Object.fromEntries(CACHES.map((cache) => [`past.${cache}`, zeros(past)])) };
}

/** Runs one token, and returns the feeds for the next. @type {(session: object, feeds: object) => Promise<object>} */
async function decodeToken(session, feeds) {
  const outputs = await session.run(feeds);
  for (const cache of CACHES) feeds[`past.${cache}`].dispose();
  return { input: outputs.output, ...Object.fromEntries(CACHES.map((c) => [`past.${c}`, outputs[`present.${c}`]])) };
}

const CACHE_ON_DEVICE = {
  preferredOutputLocation: Object.fromEntries(CACHES.map((cache) => [`present.${cache}`, 'gpu-buffer'])),
};

module.exports = { WIDTH, CACHES, CACHE_ON_DEVICE, buildDecoder, feedsFor, decodeToken };
