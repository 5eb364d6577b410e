// Generates with the model in the folder that the command line names, and checks that its cache is in the pool.
const assert = require('node:assert/strict');
const { DeviceBuffer, stats } = require('cuda-allocator');

/** @type {(transformers: typeof import('@huggingface/transformers'), attach: () => object) => Promise<void>} */
module.exports = async ({ env, pipeline }, attach) => {
  env.allowRemoteModels = false;
  const load = (options) => pipeline('text-generation', process.argv[2], { dtype: 'fp32', ...options });
  await assert.rejects(load({ device: 'cuda', ...attach() }), /would run on the CPU/);

  const { model, tokenizer } = await load(attach());
  const settings = { max_new_tokens: 4, return_dict_in_generate: true };
  const { past_key_values: cache } = await model.generate({ ...tokenizer('the cache'), ...settings });
  assert.ok(cache['past_key_values.0.key'].ort_tensor.gpuBuffer instanceof DeviceBuffer);
  await cache.dispose();
  await model.dispose();
  assert.equal(stats().allocatedBytes, 0);
  console.log(`ok: ${process.argv[1]}`);
};
