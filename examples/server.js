// An inference server that lives within a memory limit: each request has a scope, one that does not fit waits its turn
// until a timeout, and the memory goes back when the server is idle.
//
//   node examples/server.js [--port 8080] [--host 127.0.0.1] [--limit 256MiB] [--queue-timeout 5000] [--idle-timeout 5000]
//   curl -d '[1, 2, 3]' 127.0.0.1:8080/embed | od -f | head
//   curl 127.0.0.1:8080/stats
const { once } = require('node:events');
const { createServer } = require('node:http');
const { pipeline } = require('node:stream/promises');
const { parseArgs } = require('node:util');
const { configure, pinnedStats, scope, stats } = require('cuda-allocator');
const { Batcher } = require('./server/batcher.js');
const { Model } = require('./server/model.js');
const { Refusal, readTokens } = require('./server/request.js');

/** @typedef {import('node:http').IncomingMessage} Request */
/** @typedef {import('node:http').ServerResponse} Response */
/** @typedef {{ model: InstanceType<typeof Model>, batcher: InstanceType<typeof Batcher>, queueTimeout: number }} Service */

const CHUNK_BYTES = 2 ** 20;
const STALLED_CLIENT_MS = 30_000;

/**
 * A piece at a time, so that a slow client does not make the host hold a second copy.
 * @param {import('cuda-allocator').DeviceBuffer} buffer
 * @returns {AsyncGenerator<Uint8Array>}
 */
async function* chunksOf(buffer) {
  for (let offset = 0; offset < buffer.byteLength; offset += CHUNK_BYTES) {
    yield buffer.readAsync(new Uint8Array(Math.min(CHUNK_BYTES, buffer.byteLength - offset)), offset);
  }
}

/** @type {(response: Response, status: number, body: object) => void} */
function sendJson(response, status, body) {
  response.writeHead(status, { 'content-type': 'application/json' }).end(`${JSON.stringify(body)}\n`);
}

/**
 * Aborts when the request has waited too long, or its client has left.
 * @type {(response: Response, timeout: number) => AbortSignal}
 */
function patience(response, timeout) {
  const controller = new AbortController();
  const giveUp = () => controller.abort(new Refusal(503, 'Memory is short; try again'));
  const timer = setTimeout(giveUp, timeout).unref();
  response.once('close', () => {
    clearTimeout(timer);
    giveUp();
  });
  return controller.signal;
}

/** @type {(service: Service, request: Request, response: Response) => Promise<void>} */
async function answer({ model, batcher, queueTimeout }, request, response) {
  const route = `${request.method} ${request.url}`;
  if (route === 'GET /stats') return sendJson(response, 200, { requests: stats(), pinned: pinnedStats() });
  if (route !== 'POST /embed') throw new Refusal(404, 'Expected POST /embed or GET /stats');

  const tokens = await readTokens(request);
  // A response that is queued behind another is never told that its client has left, so its scope would never end.
  if (!response.socket) await once(response, 'socket');
  const signal = patience(response, queueTimeout);
  await scope(async () => {
    const embeddings = await batcher.submit(await model.upload(tokens), signal);
    try {
      if (response.destroyed) return;
      response.writeHead(200, { 'content-type': 'application/octet-stream', 'content-length': embeddings.byteLength });
      await pipeline(chunksOf(embeddings), response);
    } finally {
      embeddings.free();
    }
  });
}

/** @type {(error: unknown, response: Response) => void} */
function fail(error, response) {
  const clientLeft = ['ECONNRESET', 'ERR_STREAM_PREMATURE_CLOSE'].includes(Object(error).code);
  if (clientLeft || response.headersSent) {
    if (!clientLeft) console.error(error);
    response.destroy();
  } else if (error instanceof Refusal) {
    if (error.status === 503) response.setHeader('retry-after', 1);
    sendJson(response, error.status, { error: error.message });
  } else if (Object(error).code === 'ERR_OUT_OF_MEMORY') {
    sendJson(response, 413, { error: 'The answer would not fit even on an idle server' });
  } else {
    console.error(error);
    sendJson(response, 500, { error: 'Internal error' });
  }
}

/** @returns {Promise<void>} */
async function main() {
  const { values } = parseArgs({
    options: {
      port: { type: 'string', default: '8080' },
      host: { type: 'string', default: '127.0.0.1' },
      limit: { type: 'string', default: '256MiB' },
      'queue-timeout': { type: 'string', default: '5000' },
      'idle-timeout': { type: 'string', default: '5000' },
    },
  });
  const queueTimeout = Number(values['queue-timeout']);
  if (!(queueTimeout >= 0 && queueTimeout < 2 ** 31))
    throw new RangeError(`Expected --queue-timeout to be milliseconds, received '${values['queue-timeout']}'`);
  // Every buffer is freed, so a garbage collection for a waiting request would only stall the others.
  configure({ limit: values.limit, idleTimeout: Number(values['idle-timeout']), collect: false });
  const model = new Model();
  const service = { model, batcher: new Batcher(model), queueTimeout };

  const server = createServer((request, response) => {
    answer(service, request, response).catch((error) => fail(error, response));
  });
  server.setTimeout(STALLED_CLIENT_MS); // a client that stops reading would hold its memory for ever
  await once(server.listen(Number(values.port), values.host), 'listening');
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => server.close(() => model.close()));

  const { address, family, port } = /** @type {import('node:net').AddressInfo} */ (server.address());
  const host = family === 'IPv6' ? `[${address}]` : address;
  console.log(`Listening on http://${host}:${port}, with ${values.limit} of ${stats().backend} memory for requests`);
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
