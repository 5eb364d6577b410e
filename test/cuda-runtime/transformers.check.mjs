// The real transformers.js on the real CUDA provider. Kernels compute nothing, so only the traffic is checked.
import { cpSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, fresh } = require('../support/harness.js');
const { ROOT, outputOf, runNode } = require('../support/programs.js');
const { WIDTH, writeSeq2seq } = require('../support/seq2seq.js');
const { checkManyModels } = require('../examples/many-models.js');
const { copyTransformers, watchSteps } = require('../support/transformers.js');
const { attach } = require('cuda-allocator/transformers');
const { writeModel } = require('../../examples/transformers/models.js');
const { LAYERS } = require('../../examples/transformers/network.js');

const TOKENS = 200;
const project = mkdtempSync(join(tmpdir(), 'transformers-'));
copyTransformers(project, process.env.ORT_WITH_CUDA);
const { env, pipeline } = createRequire(join(project, '_'))('@huggingface/transformers');
env.allowRemoteModels = false;
const model = writeModel('decoder', join(project, 'decoder'));
const load = (options) => pipeline('text-generation', model, { dtype: 'fp32', ...options });

beforeAll(() => {
  process.chdir(project); // where attach() looks
  fresh();
});
afterAll(() => rmSync(project, { recursive: true }));

/** The bytes copied between host and device for each token after the first. */
async function bytesPerToken(options) {
  const generate = await load(options);
  const totals = [];
  watchSteps(generate.model, () => totals.push(sim.transferredBytes()));
  await generate('the cache', { max_new_tokens: TOKENS });
  await generate.dispose();
  expect(totals).toHaveLength(TOKENS);
  return totals.slice(1).map((total, index) => total - totals[index]);
}

test('generation copies none of its cache, and leaves nothing', async () => {
  const ours = await bytesPerToken(attach());
  expect(ca.stats()).toMatchObject({ backend: 'cuda', allocatedBytes: 0 });
  const plain = await bytesPerToken({ device: 'cuda' });
  console.log(`Bytes for tokens 2 and ${TOKENS}: ${ours[0]}, ${ours.at(-1)}; without us: ${plain[0]}, ${plain.at(-1)}`);
  // The provider's Concat uploads a table of its own, with an int64 for each position along its axis.
  const tables = (positions) => 2 * LAYERS * 8 * positions;
  const rest = ours.map((bytes, index) => bytes - tables(index + 3));
  expect(rest[0]).toBeGreaterThan(0);
  expect(rest).toEqual(rest.map(() => rest[0]));
  expect(plain.at(-1)).toBeGreaterThan(50 * plain[0]);
});

test("an encoder's output is not uploaded for any token", async () => {
  const WORDS = 2000;
  const bytesPerToken = async (options) => {
    const translate = await pipeline('text2text-generation', writeSeq2seq(join(project, 'seq2seq')), {
      dtype: 'fp32',
      ...options,
    });
    const totals = [];
    const streamer = { put: () => totals.push(sim.transferredBytes()), end() {} };
    await translate('pool '.repeat(WORDS), { max_new_tokens: 20, streamer });
    await translate.dispose();
    return (totals.at(-1) - totals[0]) / 20;
  };
  // The provider's Concat uploads 8 bytes for each position, of which each of two has up to twice the text's.
  expect(await bytesPerToken(attach())).toBeLessThan(4 * 8 * WORDS + 4096);
  expect(ca.stats()).toMatchObject({ allocatedBytes: 0, collected: 0 });
  expect(await bytesPerToken({ device: 'cuda' })).toBeGreaterThan(WORDS * WIDTH * 4);
});

test.each(['cuda', 'gpu', 'auto'])('the device %s runs on the GPU that attach() was given', async (device) => {
  const generate = await load({ ...attach({ device: 1 }), device });
  expect(ca.stats(1).allocatedBytes).toBeGreaterThan(0);
  await generate.dispose();
});

test('the examples of several models and of a child process run', async () => {
  cpSync(join(ROOT, 'examples'), join(project, 'examples'), { recursive: true });
  symlinkSync(ROOT, join(project, 'node_modules/cuda-allocator'));
  const stats = await checkManyModels(join(project, 'examples/many-models.js'), {});
  expect(stats.chat.backend).toBe('cuda');
  expect(outputOf(await runNode([join(project, 'examples/child-process.js')])).match(/^Idle/gm)).toHaveLength(2);
});

test('the CPU, or another GPU, is refused', async () => {
  await expect(load({ ...attach(), device: 'cpu' })).rejects.toThrow(/asks for \["cpu"\], but the pool is on GPU 0/);
  const session_options = { ...attach().session_options, executionProviders: [{ name: 'cuda', deviceId: 1 }] };
  await expect(load({ session_options })).rejects.toThrow(/"deviceId":1.*the pool is on GPU 0/);
});
