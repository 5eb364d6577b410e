// Writes a model in the layout that transformers.js loads, so that nothing has to be downloaded.
const { mkdirSync, mkdtempSync, rmSync, writeFileSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { buildNetwork, HEADS, LAYERS, WIDTH } = require('./network.js');

const WORDS = `[UNK] a the one every no small large idle busy old new pool block buffer stream cache token model device
  host kernel page driver keeps frees moves holds needs waits takes gives fits grows and or but then while for in on to
  from with memory time room work again`.split(/\s+/);

const TOKENIZER = {
  added_tokens: [],
  normalizer: { type: 'Lowercase' },
  pre_tokenizer: { type: 'Whitespace' },
  post_processor: null,
  decoder: { type: 'WordPiece', prefix: '##' },
  model: { type: 'WordPiece', unk_token: '[UNK]', vocab: Object.fromEntries(WORDS.map((word, id) => [word, id])) },
};

/**
 * @param {'embedder' | 'decoder'} kind
 * @param {string} folder
 * @returns {string} the folder, which `pipeline()` takes in place of a model's name
 */
function writeModel(kind, folder) {
  const files = {
    'config.json': {
      model_type: kind === 'embedder' ? 'bert' : 'llama',
      hidden_size: WIDTH,
      num_hidden_layers: LAYERS,
      num_attention_heads: HEADS,
      num_key_value_heads: HEADS,
      vocab_size: WORDS.length,
    },
    'generation_config.json': { do_sample: false },
    'tokenizer.json': TOKENIZER,
    'tokenizer_config.json': { unk_token: '[UNK]', pad_token: '[UNK]', model_max_length: 4096 },
  };
  mkdirSync(join(folder, 'onnx'), { recursive: true });
  for (const [name, value] of Object.entries(files)) writeFileSync(join(folder, name), JSON.stringify(value));
  writeFileSync(join(folder, 'onnx/model.onnx'), buildNetwork(kind, WORDS.length));
  return folder;
}

/** Writes a model to a folder that goes when the process ends. @type {(kind: 'embedder' | 'decoder') => string} */
function temporaryModel(kind) {
  const folder = mkdtempSync(join(tmpdir(), `${kind}-`));
  process.on('exit', () => rmSync(folder, { recursive: true }));
  return writeModel(kind, folder);
}

module.exports = { temporaryModel, writeModel };
