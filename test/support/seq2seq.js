// An untrained encoder and decoder in the layout that Whisper and T5 share: two files, and a cache with a constant half.
const { writeFileSync } = require('node:fs');
const { join } = require('node:path');
const { noise } = require('../../examples/onnx/encoder.js');
const { encodeModel } = require('../../examples/onnx/format.js');
const { writeModel } = require('../../examples/transformers/models.js');

const WIDTH = 64;
const ids = { name: 'input_ids', dims: ['batch_size', 'tokens'], type: 'int64' };
const states = (name) => ({ name, dims: ['batch_size', `${name}_tokens`, WIDTH] });
const cache = (name) => ({ name, dims: ['batch_size', 1, `${name}_tokens`, WIDTH] });
const matrix = (name, rows, columns, seed) => ({ name, dims: [rows, columns], data: noise(rows * columns, seed, 0.5) });
const node = (op, inputs, output, attributes) => ({ op, inputs, output, attributes });

function buildDecoder(vocabulary) {
  const parts = ['decoder.key', 'decoder.value', 'encoder.key', 'encoder.value'].map((part) => `0.${part}`);
  const [past, present] = ['past_key_values', 'present'].map((prefix) => parts.map((part) => `${prefix}.${part}`));
  return encodeModel({
    name: 'decoder',
    input: [ids, states('encoder_hidden_states'), ...past.map(cache)],
    output: [{ name: 'logits', dims: ['batch_size', 'tokens', vocabulary] }, ...present.map(cache)],
    weights: [
      matrix('table', vocabulary, WIDTH, 2),
      matrix('head', WIDTH, vocabulary, 3),
      { name: 'one', dims: [1], data: BigInt64Array.of(1n) },
    ],
    nodes: [
      node('Gather', ['table', 'input_ids'], 'embedded'),
      node('Unsqueeze', ['embedded', 'one'], 'query'),
      node('Unsqueeze', ['encoder_hidden_states', 'one'], 'encoded'),
      node('Concat', [past[0], 'query'], present[0], { axis: 2 }),
      node('Concat', [past[1], 'query'], present[1], { axis: 2 }),
      node('Tanh', ['encoded'], present[2]),
      node('Neg', ['encoded'], present[3]),
      node('Concat', [present[0], present[2], past[2]], 'keys', { axis: 2 }),
      node('Concat', [present[1], present[3], past[3]], 'values', { axis: 2 }),
      node('Transpose', ['keys'], 'turned', { perm: [0, 1, 3, 2] }),
      node('MatMul', ['query', 'turned'], 'scores'),
      node('Sin', ['scores'], 'shares'),
      node('MatMul', ['shares', 'values'], 'attended'),
      node('Squeeze', ['attended', 'one'], 'state'),
      node('MatMul', ['state', 'head'], 'logits'),
    ],
  });
}

/** Returns the folder, for the pipeline `text2text-generation`. */
function writeSeq2seq(folder) {
  const { vocab_size } = require(join(writeModel('decoder', folder), 'config.json'));
  const config = { model_type: 't5', is_encoder_decoder: true, num_layers: 1, num_decoder_layers: 1, num_heads: 1 };
  writeFileSync(join(folder, 'config.json'), JSON.stringify({ ...config, d_kv: WIDTH, vocab_size }));
  writeFileSync(join(folder, 'generation_config.json'), JSON.stringify({ decoder_start_token_id: 0 }));
  const encoder = encodeModel({
    name: 'encoder',
    input: ids,
    output: states('last_hidden_state'),
    weights: [matrix('table', vocab_size, WIDTH, 1)],
    nodes: [node('Gather', ['table', 'input_ids'], 'last_hidden_state')],
  });
  writeFileSync(join(folder, 'onnx/encoder_model.onnx'), encoder);
  writeFileSync(join(folder, 'onnx/decoder_model_merged.onnx'), buildDecoder(vocab_size));
  return folder;
}

module.exports = { writeSeq2seq, WIDTH };
