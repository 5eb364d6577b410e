// Serves several transformers.js models from one GPU. Each leaves it when idle, or when another needs the room, and its
// next request brings it back. The models are untrained, so their output means nothing.
//
//   node examples/many-models.js [--port 8080] [--sleep-after 5000]
//   curl '127.0.0.1:8080/chat?text=the+cache'
//   curl 127.0.0.1:8080/stats
const { once } = require('node:events');
const { createServer } = require('node:http');
const { parseArgs } = require('node:util');
const { pipeline } = require('@huggingface/transformers');
const { Allocator } = require('cuda-allocator');
const { attach } = require('cuda-allocator/transformers');
const { temporaryModel } = require('./transformers/models.js');

/** @typedef {{ allocator: Allocator, answer: (text: string) => Promise<unknown> }} Model */

const MOST_CHARACTERS = 1000;

/** @type {(label: string, sleepAfter: number) => Promise<Model>} */
async function loadGenerator(label, sleepAfter) {
  const allocator = new Allocator({ sleepAfter });
  const generate = await pipeline(
    'text-generation',
    temporaryModel('decoder'),
    attach({ allocator, label, dtype: 'fp32' }),
  );
  return { allocator, answer: (text) => generate(text, { max_new_tokens: 20 }) };
}

/** @type {(label: string, sleepAfter: number) => Promise<Model>} */
async function loadEmbedder(label, sleepAfter) {
  const allocator = new Allocator({ sleepAfter });
  const embed = await pipeline(
    'feature-extraction',
    temporaryModel('embedder'),
    attach({ allocator, label, dtype: 'fp32' }),
  );
  return { allocator, answer: async (text) => (await embed(text, { pooling: 'mean' })).tolist() };
}

/** @type {(models: Map<string, Model>, url: string) => Promise<[status: number, body: unknown]>} */
async function route(models, url) {
  const { pathname, searchParams } = new URL(url, 'http://localhost');
  if (pathname === '/stats')
    return [200, Object.fromEntries(Array.from(models, ([name, { allocator }]) => [name, allocator.stats()]))];
  const [model, text] = [models.get(pathname.slice(1)), searchParams.get('text')?.trim()];
  if (!model) return [404, { error: `Expected /stats, /${[...models.keys()].join(' or /')}` }];
  if (!text || text.length > MOST_CHARACTERS)
    return [400, { error: `Expected ?text= with 1 to ${MOST_CHARACTERS} characters` }];
  return [200, await model.answer(text)];
}

/** @returns {Promise<void>} */
async function main() {
  const { values } = parseArgs({
    options: { port: { type: 'string', default: '8080' }, 'sleep-after': { type: 'string', default: '5000' } },
  });
  const sleepAfter = Number(values['sleep-after']);
  const models = new Map([
    ['chat', await loadGenerator('chat', sleepAfter)],
    ['summarize', await loadGenerator('summarize', sleepAfter)],
    ['embed', await loadEmbedder('embed', sleepAfter)],
  ]);

  const server = createServer(async (request, response) => {
    const [status, body] = await route(models, request.url ?? '/').catch((error) => {
      console.error(error);
      return /** @type {const} */ ([500, { error: 'Internal error' }]);
    });
    response.writeHead(status, { 'content-type': 'application/json' }).end(`${JSON.stringify(body)}\n`);
  });
  await once(server.listen(Number(values.port), '127.0.0.1'), 'listening');
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => server.close());
  const { port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  console.log(`Listening on http://127.0.0.1:${port}, with the models ${[...models.keys()].join(', ')}`);
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
