// examples/server.js, over loopback.
import { once } from 'node:events';
import { request } from 'node:http';
import { connect } from 'node:net';
import { buffer, json } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { BACKENDS, runNode } from '../support/programs.js';
import { startServer } from './start-server.js';

const MiB = 2 ** 20;
const DIMENSIONS = 2048;
const LIMIT = 40 * MiB;
// An answer of 16 MiB: more than the sockets hold, so it stays live until the client reads it. Two fit in the limit.
const LARGE = 2048;

const tokensOf = (count, seed) => Array.from({ length: count }, (_, index) => (seed * 131 + index * 7) % 1024);

async function expectEmbeddings(response, tokens) {
  expect(response.statusCode).toBe(200);
  const expected = new Float32Array(tokens.length * DIMENSIONS);
  for (const [position, token] of tokens.entries()) {
    for (let index = 0; index < DIMENSIONS; index++)
      expected[position * DIMENSIONS + index] = token + index / DIMENSIONS;
  }
  expect((await buffer(response)).equals(Buffer.from(expected.buffer))).toBe(true);
}

/** Resolves with the headers, and leaves the body unread. */
async function send({ port }, method, path, body) {
  const sent = request({ host: '127.0.0.1', port, method, path, agent: false }).end(body);
  return (await once(sent, 'response'))[0];
}

const embed = (server, tokens) => send(server, 'POST', '/embed', JSON.stringify(tokens));
const statsOf = async (server) => json(await send(server, 'GET', '/stats'));
const reaches = (server, figures) => expect.poll(() => statsOf(server), { timeout: 20_000 }).toMatchObject(figures);

describe.each(Object.keys(BACKENDS))('on the %s backend', (backend) => {
  let server;
  const nothingIsLive = () =>
    reaches(server, { requests: { liveBuffers: 0, collected: 0 }, pinned: { liveBuffers: 0 } });

  beforeAll(async () => {
    server = await startServer(BACKENDS[backend], [
      '--limit',
      `${LIMIT}`,
      '--idle-timeout',
      '100',
      '--queue-timeout',
      '60000',
    ]);
  }, 60_000);
  afterAll(async () => expect(await server.stop()).toEqual({ status: 0, stderr: '' }), 60_000);

  test('it listens on loopback', () => {
    expect(server.greeting).toMatch(new RegExp(`^Listening on http://127\\.0\\.0\\.1:\\d+, .* ${backend} memory`));
  });

  test('concurrent requests each get their own answer', async () => {
    const requests = Array.from({ length: 24 }, (_, seed) => tokensOf(seed * 7, seed));
    await Promise.all(requests.map(async (tokens) => expectEmbeddings(await embed(server, tokens), tokens)));
    await nothingIsLive();
  });

  test('under overload every request waits its turn, and is answered', async () => {
    const requests = Array.from({ length: 6 }, (_, seed) => tokensOf(LARGE, seed));
    await Promise.all(requests.map(async (tokens) => expectEmbeddings(await embed(server, tokens), tokens)));
    await nothingIsLive();
    const { requests: pool } = await statsOf(server);
    expect(pool).toMatchObject({ ooms: 0, forcedCollections: 0 });
    expect(pool.peakReservedBytes).toBeLessThanOrEqual(LIMIT);
  });

  test('a request that waits too long gets 503; then the server recovers', async ({ onTestFinished }) => {
    const hasty = await startServer(BACKENDS[backend], ['--limit', `${LIMIT}`, '--queue-timeout', '1500']);
    onTestFinished(() => hasty.stop());
    const tokens = tokensOf(LARGE, 0);
    const unread = [await embed(hasty, tokens), await embed(hasty, tokens)];
    const refused = (await embed(hasty, tokens)).resume();
    expect([refused.statusCode, refused.headers['retry-after']]).toEqual([503, '1']);
    for (const response of unread) await expectEmbeddings(response, tokens);
    await expectEmbeddings(await embed(hasty, tokens), tokens);
  });

  test.each([
    ['another path', 404, '/', '[1]'],
    ['no body', 400, '/embed', ''],
    ['broken JSON', 400, '/embed', '[1,'],
    ['no array', 400, '/embed', 'null'],
    ['a token past the last', 400, '/embed', '[1024]'],
    ['a negative token', 400, '/embed', '[-1]'],
    ['a fraction', 400, '/embed', '[0.5]'],
    ['too many tokens', 413, '/embed', JSON.stringify(tokensOf(4097, 0))],
    ['too many bytes', 413, '/embed', `[1${' '.repeat(MiB)}]`],
  ])('a request with %s gets %i, and no memory', async (_, status, path, body) => {
    const { allocs } = (await statsOf(server)).requests;
    const response = await send(server, 'POST', path, body);
    expect([response.statusCode, await json(response)]).toEqual([
      status,
      { error: expect.stringMatching(/^Expected/) },
    ]);
    expect((await statsOf(server)).requests.allocs).toBe(allocs);
  });

  test('a client that leaves during its upload does no harm', async () => {
    const socket = connect(server.port, '127.0.0.1').resume();
    await once(socket.end('POST /embed HTTP/1.1\r\nHost: test\r\nContent-Length: 100\r\n\r\n[1,'), 'close');
    await expectEmbeddings(await embed(server, [5]), [5]);
  });

  test.each([1, 2])('a client that leaves with %i unread answers gives their memory back', async (count) => {
    await nothingIsLive();
    const body = JSON.stringify(tokensOf(LARGE, 0));
    const socket = connect(server.port, '127.0.0.1');
    socket.write(`POST /embed HTTP/1.1\r\nHost: test\r\nContent-Length: ${body.length}\r\n\r\n${body}`.repeat(count));
    await once(socket, 'readable');
    expect((await statsOf(server)).requests.liveBuffers).toBeGreaterThan(0);
    socket.destroy();
    await nothingIsLive();
  });

  test('when idle it gives all memory back, and still answers afterwards', async () => {
    await expectEmbeddings(await embed(server, [9]), [9]);
    await reaches(server, { requests: { reservedBytes: 0 }, pinned: { reservedBytes: 0 } });
    await expectEmbeddings(await embed(server, [9]), [9]);
  });
});

test('a request that could never fit is not told to try again', async ({ onTestFinished }) => {
  const server = await startServer(BACKENDS.host, ['--limit', '8MiB']);
  onTestFinished(() => server.stop());
  expect((await embed(server, tokensOf(LARGE, 0))).resume().statusCode).toBe(413);
});

test('a bad flag is a message, not a crash', async () => {
  const result = await runNode(['examples/server.js', '--port', '0', '--limit', 'lots'], { env: BACKENDS.host });
  expect(result).toEqual({
    status: 1,
    signal: null,
    stdout: '',
    stderr: expect.stringMatching(/^Expected .*limit.*lots.*\n$/),
  });
});
