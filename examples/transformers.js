// transformers.js on a pool: one model embeds and another generates. Both are untrained, so their output means nothing.
const { env, pipeline } = require('@huggingface/transformers');
const { Allocator } = require('cuda-allocator');
const { attach } = require('cuda-allocator/transformers');
const { temporaryModel } = require('./transformers/models.js');

env.allowRemoteModels = false;

/** @type {(allocator: Allocator) => Promise<void>} */
async function embedAndGenerate(allocator) {
  const options = attach({ allocator, dtype: 'fp32' });
  const embed = await pipeline('feature-extraction', temporaryModel('embedder'), options);
  const generate = await pipeline('text-generation', temporaryModel('decoder'), options);

  const embedding = await embed('the pool keeps a block', { pooling: 'mean', normalize: true });
  console.log(`Embedded in ${embedding.size} dimensions`);
  const [{ generated_text }] = await generate('the cache', { max_new_tokens: 16 });
  console.log(`Generated: ${generated_text}`);

  await embed.dispose();
  await generate.dispose();
  const { backend, peakAllocatedBytes, allocatedBytes } = allocator.stats();
  console.log(`The ${backend} pool held ${peakAllocatedBytes} bytes at most, and ${allocatedBytes} after dispose()`);
}

/** @type {(backend: 'auto' | 'host') => Promise<void>} */
async function runOn(backend) {
  const allocator = new Allocator({ backend, limit: '256MiB' });
  try {
    await embedAndGenerate(allocator);
  } catch (error) {
    if (allocator.stats().backend === 'host') throw error;
    // The CUDA provider is a separate download, and needs cuDNN.
    console.log(`The GPU could not be used, so this runs on the CPU. ${error}`);
    await runOn('host');
  } finally {
    allocator.close();
  }
}

runOn('auto');
