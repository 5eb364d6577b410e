// The real transformers.js on the CPU provider. It has a copy of onnxruntime-node of its own, and two can't share a
// process, so this file must not load ours.
import { cpSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, fresh } = require('../support/harness.js');
const { BACKENDS, ROOT, outputOf, runNode } = require('../support/programs.js');
const { copyTransformers, watchSteps } = require('../support/transformers.js');
const transformers = require('@huggingface/transformers');
const { attach } = require('cuda-allocator/transformers');
const { writeModel } = require('../../examples/transformers/models.js');

transformers.env.allowRemoteModels = false;
const folder = mkdtempSync(join(tmpdir(), 'transformers-'));
const EMBEDDER = writeModel('embedder', join(folder, 'embedder'));
const DECODER = writeModel('decoder', join(folder, 'decoder'));
afterAll(() => rmSync(folder, { recursive: true }));

const loaded = [];
async function load(task, model, options) {
  loaded.push(await transformers.pipeline(task, model, { dtype: 'fp32', ...options }));
  return loaded.at(-1);
}
const loadDecoder = (options) => load('text-generation', DECODER, options);
const disposeModels = () => Promise.all(loaded.splice(0).map((model) => model.dispose()));
beforeEach(() => fresh({}, { backend: 'host' }));
afterEach(disposeModels);

describe('a program gives the same embeddings and tokens as without the pool', () => {
  const program = (imports, options) => `${imports}
    env.allowRemoteModels = false;
    (async () => {
      const embed = await pipeline('feature-extraction', '${EMBEDDER}', { dtype: 'fp32', ...${options} });
      const generate = await pipeline('text-generation', '${DECODER}', { dtype: 'fp32', ...${options} });
      const results = { embeddings: [], texts: [] };
      for (const text of ['pool', 'the cache', 'a large block waits for the idle stream and then moves']) {
        results.embeddings.push(...(await embed(text)).data);
        results.texts.push((await generate(text, { max_new_tokens: 40 }))[0].generated_text);
      }
      console.log(JSON.stringify({ results, usedPool: stats().peakAllocatedBytes > 0 }));
    })();`;
  const IMPORTS = {
    module: `import { env, pipeline } from '@huggingface/transformers';
      import { stats } from 'cuda-allocator';
      import { attach } from 'cuda-allocator/transformers';`,
    commonjs: `const { env, pipeline } = require('@huggingface/transformers');
      const { stats } = require('cuda-allocator');
      const { attach } = require('cuda-allocator/transformers');`,
  };
  async function run(type, options) {
    const args = [`--input-type=${type}`, '-e', program(IMPORTS[type], options)];
    const ended = await runNode(args, { env: BACKENDS.host });
    expect(ended.stderr).toBe('');
    return JSON.parse(outputOf(ended));
  }

  let without;
  beforeAll(async () => {
    without = await run('commonjs', '{}');
    expect(without.usedPool).toBe(false);
    // A decoder that repeated one word would agree whatever its cache held.
    for (const text of without.results.texts) expect(new Set(text.split(' ')).size).toBeGreaterThan(5);
  });

  test.each(Object.keys(IMPORTS))('as %s', async (type) => {
    expect(await run(type, 'attach()')).toEqual({ results: without.results, usedPool: true });
  });
});

describe('the KV cache', () => {
  test('goes from step to step in DeviceBuffers, which are freed as they are replaced', async () => {
    const generate = await loadDecoder(attach());
    const steps = [];
    watchSteps(generate.model, (feeds, outputs) => {
      const buffersOf = (tensors, prefix) =>
        Object.keys(tensors)
          .filter((name) => name.startsWith(prefix) && tensors[name].size > 0)
          .sort()
          .map((name) => tensors[name].gpuBuffer);
      const live = steps.flatMap(({ made }) => made).filter((buffer) => !buffer.freed).length;
      steps.push({ fed: buffersOf(feeds, 'past'), made: buffersOf(outputs, 'present'), live });
    });
    await generate('the cache', { max_new_tokens: 12 });

    expect(steps).toHaveLength(12);
    for (const [index, { fed, made, live }] of steps.entries()) {
      expect(made.map((buffer) => buffer instanceof ca.DeviceBuffer && buffer.freed)).toEqual([true, true, true, true]);
      if (index === 0) continue;
      expect(fed.map((buffer) => steps[index - 1].made.indexOf(buffer))).toEqual([0, 1, 2, 3]);
      expect(live).toBe(4);
    }
    await disposeModels();
    ca.emptyCache();
    expect(ca.stats()).toMatchObject({ allocatedBytes: 0, reservedBytes: 0 });
  });

  test('can be kept, and then has the values that it has on the CPU', async () => {
    async function cacheWith(options) {
      const { model, tokenizer } = await loadDecoder(options);
      const settings = { max_new_tokens: 9, return_dict_in_generate: true };
      return (await model.generate({ ...tokenizer('the cache'), ...settings })).past_key_values;
    }
    const kept = await cacheWith(attach());
    const plain = await cacheWith({});
    await disposeModels();
    expect(ca.stats().allocatedBytes).toBeGreaterThanOrEqual(4 * 10 * 64 * 4);
    expect(Object.keys(plain)).toHaveLength(4);
    for (const [name, { data }] of Object.entries(plain)) {
      expect(kept[name].location).toBe('gpu-buffer');
      expect(await kept[name].ort_tensor.getData(true)).toEqual(data);
    }
    expect(ca.stats().allocatedBytes).toBe(0);
  });

  test('is not mixed up between generations that overlap', async () => {
    const generate = await loadDecoder(attach());
    const complete = (text) => generate(text, { max_new_tokens: 20 });
    const texts = ['pool', 'the cache', 'no room'];
    const inTurn = [];
    for (const text of texts) inTurn.push(await complete(text));
    expect(await Promise.all(texts.map(complete))).toEqual(inTurn);
  });

  test('that outgrows the limit is an out-of-memory error, and the model works afterwards', async () => {
    const allocator = new ca.Allocator({ backend: 'host', limit: '8MiB' });
    const { logLevel } = transformers.env;
    try {
      const generate = await loadDecoder(attach({ allocator, session_options: { logSeverityLevel: 4 } }));
      transformers.env.logLevel = transformers.LogLevel.NONE;
      const tooLong = generate('pool '.repeat(2000), { max_new_tokens: 1 });
      await expect(tooLong).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
      const [{ generated_text }] = await generate('the cache', { max_new_tokens: 3 });
      expect(generated_text.split(' ')).toHaveLength(5);
    } finally {
      transformers.env.logLevel = logLevel;
      await disposeModels();
      allocator.close();
    }
  });
});

describe('on a host pool, the device', () => {
  const ORDERS = {
    before: (device) => ({ device, ...attach() }),
    after: (device) => ({ ...attach(), device }),
  };
  describe.each(Object.keys(ORDERS))('given %s the spread', (order) => {
    test.each(['cuda', 'gpu', 'webgpu', { model: 'cuda' }])('%j is refused', async (device) => {
      await expect(loadDecoder(ORDERS[order](device))).rejects.toMatchObject({
        code: 'ERR_INVALID_ARG_VALUE',
        message: expect.stringMatching(/would run on the CPU.*doctor/),
      });
    });

    test.each(['cpu', 'auto'])('%s runs in the pool', async (device) => {
      const generate = await loadDecoder(ORDERS[order](device));
      const { allocs } = ca.stats();
      await generate('pool', { max_new_tokens: 1 });
      expect(ca.stats().allocs).toBeGreaterThan(allocs);
    });
  });

  test('is checked by from_pretrained() too', async () => {
    const loading = transformers.AutoModel.from_pretrained(EMBEDDER, { device: 'cuda', dtype: 'fp32', ...attach() });
    await expect(loading).rejects.toThrow(/would run on the CPU/);
  });

  test('is checked when it is named as a provider', async () => {
    const session_options = { ...attach().session_options, executionProviders: ['cuda', 'cpu'] };
    await expect(loadDecoder({ session_options })).rejects.toThrow(/would run on the CPU/);
  });
});

describe('session_options', () => {
  const WAYS = {
    'given to attach()': (own) => attach({ session_options: own }),
    'spread over ours': (own) => ({ session_options: { ...attach().session_options, ...own } }),
  };
  test.each(Object.keys(WAYS))('%s reach the session, which still uses the pool', async (way) => {
    const own = { preferredOutputLocation: 'cpu', extra: { session: { disable_prepacking: '1' } } };
    const generate = await loadDecoder(WAYS[way](own));
    const locations = [];
    watchSteps(generate.model, (_, outputs) => locations.push(outputs['present.0.key'].location));
    const { allocs, allocatedBytes: unpacked } = ca.stats();
    await generate('pool', { max_new_tokens: 1 });
    expect(locations).toEqual(['cpu']);
    expect(ca.stats().allocs).toBeGreaterThan(allocs);
    // On the CPU provider, a matrix is in the pool only if it was repacked.
    await disposeModels();
    await loadDecoder(attach());
    expect(ca.stats().allocatedBytes).toBeGreaterThan(10 * unpacked);
  });

  test('that replace ours give a warning', async () => {
    const warning = new Promise((resolve) => process.once('warning', resolve));
    await loadDecoder({ ...attach(), session_options: { intraOpNumThreads: 1 } });
    expect((await warning).code).toBe('CUDA_ALLOCATOR_OPTIONS_UNUSED');
  });
});

test.each([
  [null, /options to be an object/],
  [{ sessionOptions: {} }, /Did you mean 'session_options'/],
  [{ session_options: { intraOpNumThread: 1 } }, /Did you mean 'intraOpNumThreads'/],
  [{ session_options: 1 }, /session_options to be an object/],
  [{ session_options: { executionProviders: ['cpu'] } }, /executionProviders to be left out/],
  [{ device: true }, /device to be an integer/],
  [{ alocator: {} }, /Did you mean 'allocator'/],
  [{ allocator: {} }, /allocator to be an Allocator/],
])('attach(%j) is a TypeError', (options, message) => {
  expect(() => attach(options)).toThrow(TypeError);
  expect(() => attach(options)).toThrow(message);
});

test("attach() takes the model's own options whole", async () => {
  const options = attach({ dtype: 'fp32', device: 'cpu', session_options: { intraOpNumThreads: 1 } });
  expect(options).toMatchObject({ dtype: 'fp32', device: 'cpu' });
  loaded.push(await transformers.pipeline('text-generation', DECODER, options));
  await loaded[0]('The cache', { max_new_tokens: 2 });
  expect(ca.stats().allocs).toBeGreaterThan(0);
  await expect(loadDecoder(attach({ device: 'cuda' }))).rejects.toMatchObject({ code: 'ERR_INVALID_ARG_VALUE' });
});

describe('finding transformers.js', () => {
  const ATTACH = `require('${ROOT}/dist/transformers.js').attach()`;
  const run = (source, cwd) => runNode(['-e', source], { cwd, env: BACKENDS.host });

  test('works before it has been imported', async () => {
    const source = `const options = ${ATTACH};
      import('@huggingface/transformers').then(async ({ pipeline }) => {
        await (await pipeline('feature-extraction', '${EMBEDDER}', options))('pool');
        console.log(require('cuda-allocator').stats().allocs);
      });`;
    expect(Number(outputOf(await run(source, ROOT)))).toBeGreaterThan(0);
  });

  test('says when it is not installed', async () => {
    const project = join(folder, 'without');
    cpSync(join(ROOT, 'dist'), join(project, 'dist'), { recursive: true });
    for (const name of ['build', 'package.json']) symlinkSync(join(ROOT, name), join(project, name));
    mkdirSync(join(project, 'node_modules'));
    symlinkSync(join(ROOT, 'node_modules/node-gyp-build'), join(project, 'node_modules/node-gyp-build'));
    const { stderr } = await run("require('./dist/transformers.js').attach()", project);
    expect(stderr).toMatch(/Cannot find @huggingface\/transformers .* Install it/);
  });

  test('says when it is too old', async () => {
    const project = join(folder, 'old');
    const manifest = join(copyTransformers(project, join(ROOT, 'node_modules/onnxruntime-node')), 'package.json');
    writeFileSync(manifest, JSON.stringify({ ...require(manifest), version: '3.8.1' }));
    expect((await run(ATTACH, project)).stderr).toMatch(/RangeError: .*transformers's version to be 4.0.*'3.8.1'/);
  });

  test('leaves no way for another copy of ONNX Runtime to ignore the pool', async () => {
    const source = `require('onnxruntime-node').InferenceSession.create('${EMBEDDER}/onnx/model.onnx',
      require('${ROOT}/dist/transformers/sessions.js').sessionOptionsFor({ create() {} }, {}, {}))`;
    expect((await run(source, ROOT)).stderr).toMatch(/reached a copy of ONNX Runtime that it did not find/);
  });
});
