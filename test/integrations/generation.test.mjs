// Which of a generation's tensors stay in the pool, and for how long: the real transformers.js on the CPU provider.
import { mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, fresh } = require('../support/harness.js');
const { writeSeq2seq } = require('../support/seq2seq.js');
const { DynamicCache, env, LogLevel, ones, pipeline } = require('@huggingface/transformers');
const { attach, keep } = require('cuda-allocator/transformers');
const { writeModel } = require('../../examples/transformers/models.js');

Object.assign(env, { allowRemoteModels: false, logLevel: LogLevel.NONE });
const folder = mkdtempSync(join(tmpdir(), 'generation-'));
const DECODER = writeModel('decoder', join(folder, 'decoder'));
const SEQ2SEQ = writeSeq2seq(join(folder, 'translator'));
afterAll(() => rmSync(folder, { recursive: true }));

const loaded = [];
/** The model in the pool, and outside it. */
async function loadBoth(task, model, own) {
  const both = await Promise.all(
    [attach(own), {}].map((options) => pipeline(task, model, { dtype: 'fp32', ...options })),
  );
  loaded.push(...both);
  return both;
}
// Without the collector, whatever is not freed stays to be seen.
beforeEach(() => fresh({}, { backend: 'host', collect: false }));
afterEach(() => Promise.all(loaded.splice(0).map((model) => model.dispose())));

describe('a prompt cache that requests share', () => {
  const SYSTEM = 'the pool keeps a block';
  const asPast = (outputs) =>
    Object.fromEntries(
      Object.entries(outputs).flatMap(([name, tensor]) =>
        name.startsWith('present') ? [[name.replace('present', 'past_key_values'), tensor]] : [],
      ),
    );
  const PREFILLS = {
    forward: async ({ model, tokenizer }) => asPast(await model(tokenizer(SYSTEM))),
    generate: async ({ model, tokenizer }) =>
      (await model.generate({ ...tokenizer(SYSTEM), max_new_tokens: 1, return_dict_in_generate: true }))
        .past_key_values,
  };
  async function ask({ model, tokenizer }, prefix, text) {
    const past_key_values = new DynamicCache({ ...prefix });
    const tokens = await model.generate({ ...tokenizer(`${SYSTEM} ${text}`), past_key_values, max_new_tokens: 8 });
    await past_key_values.dispose();
    return tokens.tolist();
  }
  const ORDERS = {
    'in turn': async (texts, answer) => {
      const answers = [];
      for (const text of texts) answers.push(await answer(text));
      return answers;
    },
    'at once': (texts, answer) => Promise.all(texts.map(answer)),
  };
  const cases = Object.keys(PREFILLS).flatMap((prefill) => Object.keys(ORDERS).map((order) => [prefill, order]));

  test.each(cases)('from %s, used %s, gives the same tokens with no copy', async (prefill, order) => {
    const [ours, plain] = await loadBoth('text-generation', DECODER);
    const [prefix, plainPrefix] = [await PREFILLS[prefill](ours), await PREFILLS[prefill](plain)];
    const buffers = Object.values(prefix).map(({ ort_tensor }) => ort_tensor.gpuBuffer);
    const texts = ['again', 'and no room', 'for', 'a large model'];
    const answers = await ORDERS[order](texts, (text) => ask(ours, prefix, text));
    expect(answers).toEqual(await ORDERS[order](texts, (text) => ask(plain, plainPrefix, text)));
    expect(buffers.map(({ freed }) => freed)).toEqual([false, false, false, false]);
    expect(ca.liveBuffers()).toHaveLength(4);
    for (const tensor of Object.values(prefix)) tensor.dispose();
    expect(ca.liveBuffers()).toEqual([]);
  });

  test.each(Object.keys(PREFILLS))('from %s outlives a request that fails and is cleaned up', async (prefill) => {
    const [ours] = await loadBoth('text-generation', DECODER, { session_options: { logSeverityLevel: 4 } });
    const prefix = await PREFILLS[prefill](ours);
    const [inputs, past_key_values] = [ours.tokenizer(`${SYSTEM} and again`), new DynamicCache({ ...prefix })];
    inputs.input_ids.data.fill(9999n, -1);
    await expect(ours.model.generate({ ...inputs, past_key_values, max_new_tokens: 2 })).rejects.toThrow(/Gather/);
    await past_key_values.dispose();
    expect((await ask(ours, prefix, 'again'))[0]).toHaveLength(14);
  });

  test('that is kept outlives its scope, and any dispose()', async () => {
    const [ours] = await loadBoth('text-generation', DECODER);
    let prefix;
    await ca.scope(async () => {
      prefix = keep(await PREFILLS.generate(ours));
    });
    await new DynamicCache({ ...prefix }).dispose();
    expect((await ask(ours, prefix, 'again'))[0]).toHaveLength(14);
  });

  test('that looks just like a step of one generation needs keep(), and the error says so', async () => {
    const [ours] = await loadBoth('text-generation', DECODER);
    const prefill = async () => {
      const outputs = await ours.model(ours.tokenizer(SYSTEM));
      expect(outputs.logits.data.length).toBeGreaterThan(0);
      return asPast(outputs);
    };
    const lost = await prefill();
    const expected = await ask(ours, lost, 'again');
    await expect(ask(ours, lost, 'again')).rejects.toThrow(/call keep\(cache\)/);
    const kept = keep(await prefill());
    expect([await ask(ours, kept, 'again'), await ask(ours, kept, 'again')]).toEqual([expected, expected]);
    expect(() => keep(1)).toThrow(TypeError);
  });
});

test('a conversation in one cache holds only its latest turn, and a tensor that is read holds nothing', async () => {
  const [answers, live] = [[], []];
  for (const { model, tokenizer } of await loadBoth('text-generation', DECODER)) {
    const past_key_values = new DynamicCache();
    let text = '';
    for (let turn = 0; turn < 4; turn++) {
      const tokens = await model.generate({
        ...tokenizer(`${text} the pool`),
        past_key_values,
        max_new_tokens: 1 + turn,
      });
      text = tokenizer.decode(tokens[0]);
      live.push(ca.liveBuffers().length);
    }
    answers.push([text, await past_key_values['past_key_values.0.key'].ort_tensor.getData()]);
    await past_key_values.dispose();
  }
  expect(answers[0]).toEqual(answers[1]);
  expect(live).toEqual([4, 4, 4, 4, 0, 0, 0, 0]);
});

describe('an encoder and a decoder', () => {
  const TEXT = 'a large block waits for the idle stream';
  const load = (own) => loadBoth('text2text-generation', SEQ2SEQ, own);

  test.each([
    ['by default', undefined],
    ['with the output named', { session_options: { preferredOutputLocation: { last_hidden_state: 'gpu-buffer' } } }],
  ])('give the same text %s, and leave nothing to the collector', async (_, own) => {
    const [ours, plain] = await load(own);
    const live = [];
    const streamer = { put: () => live.push(ca.liveBuffers().length), end() {} };
    const [{ generated_text }] = await ours(TEXT, { max_new_tokens: 20, streamer });
    expect([{ generated_text }]).toEqual(await plain(TEXT, { max_new_tokens: 20 }));
    expect(new Set(generated_text.split(' ')).size).toBeGreaterThan(2);
    // The encoder's output, the constant half, the cache that is being replaced, and one step's outputs.
    expect([live[0], Math.max(...live)]).toEqual([1, 1 + 2 + 2 + 4]);
    expect(ca.liveBuffers()).toEqual([]);
  });

  test('leave only the cache, if that is kept', async () => {
    const [{ model, tokenizer }] = await load();
    const { past_key_values } = await model.generate({
      ...tokenizer(TEXT),
      max_new_tokens: 5,
      return_dict_in_generate: true,
    });
    expect(ca.liveBuffers()).toHaveLength(4);
    await past_key_values.dispose();
    expect(ca.liveBuffers()).toEqual([]);
  });

  test("work where transformers.js reads the encoder's output", async () => {
    const answers = [];
    for (const { model, tokenizer } of await load()) {
      const decoder_input_ids = [[1], [2]];
      answers.push((await model.generate({ ...tokenizer(TEXT), decoder_input_ids, max_new_tokens: 5 })).tolist());
    }
    expect(answers[0]).toEqual(answers[1]);
  });

  test("see a change that the program makes to the encoder's output, and can use it again", async () => {
    const answers = [];
    for (const { model, tokenizer } of await load()) {
      const { Tensor } = require('@huggingface/transformers');
      const { input_ids } = tokenizer(TEXT);
      const { last_hidden_state } = await model.sessions.model.run({ input_ids: input_ids.ort_tensor });
      const inputs = { input_ids, encoder_outputs: new Tensor(last_hidden_state), decoder_input_ids: ones([1, 1]) };
      const logits = async () => (await model(inputs)).logits.data;
      const before = await logits();
      last_hidden_state.data.fill(0.5);
      answers.push([before, await logits()]);
    }
    expect(answers[0]).toEqual(answers[1]);
    expect(answers[0][0]).not.toEqual(answers[0][1]);
  });

  test('are reported under the name of their folder, or their label', async () => {
    await load();
    await load({ label: 'french' });
    expect(ca.summary()).toMatch(/translator weights/);
    expect(ca.summary()).toMatch(/french weights/);
  });
});
