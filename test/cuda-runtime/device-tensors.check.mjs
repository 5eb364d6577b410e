// Sessions whose tensors are buffers, on ONNX Runtime's real CUDA provider. Copies are real and kernels compute nothing.
// The simulated driver aborts on a race, a dead stream, or a kernel on memory that is not mapped.
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { afterEach, beforeEach, describe, expect, onTestFinished, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, fresh, runScript, validate } = require('../support/harness.js');
const { MODES, distinct, stillPending } = require('../support/streams.js');
const { attach } = require('cuda-allocator/onnxruntime');
const { CACHE_ON_DEVICE, WIDTH, decodeToken, feedsFor } = require('./decoder.js');
const { ort, ARENA, costOf, ...provider } = require('./provider.js');
const encoder = require('../../examples/onnx/encoder.js');
const { encodeModel } = require('../../examples/onnx/format.js');

const ON_DEVICE = { preferredOutputLocation: 'gpu-buffer' };
// The provider runs Identity as a copy, so its result can be checked.
const COPY = encodeModel({
  name: 'copy',
  input: { name: 'x', dims: ['n'] },
  output: { name: 'y', dims: ['n'] },
  weights: [],
  nodes: [{ op: 'Identity', inputs: ['x'], output: 'y' }],
});

// A cache that grows by a row, with no kernel that uploads anything of its own.
const GROW = encodeModel({
  name: 'grow',
  input: [
    { name: 'token', dims: [1, WIDTH] },
    { name: 'past', dims: ['past', WIDTH] },
  ],
  output: { name: 'present', dims: ['total', WIDTH] },
  weights: [{ name: 'pads', dims: [4], data: BigInt64Array.of(0n, 0n, 1n, 0n) }],
  nodes: [
    { op: 'Pad', inputs: ['past', 'pads'], output: 'longer' },
    { op: 'Add', inputs: ['longer', 'token'], output: 'present' },
  ],
});

const sessions = [];
async function load(options, model) {
  sessions.push(await provider.load(options, model));
  return sessions.at(-1);
}
const releaseSessions = () => Promise.all(sessions.splice(0).map((session) => session.release()));
const floatsOn = (buffer) => ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims: [buffer.byteLength / 4] });

/** What each of `count` tokens costs, after a few that warm the session up. */
async function decode(options, past, count) {
  const session = await load(options);
  let feeds = feedsFor(ort, 1, past);
  const costs = [];
  for (let token = 0; token < count + 3; token++) {
    const cost = await costOf(async () => {
      feeds = await decodeToken(session, feeds);
    });
    costs.push({ ...cost, length: past + token + 1 });
  }
  for (const tensor of Object.values(feeds)) tensor.dispose();
  return costs.slice(3);
}

afterEach(releaseSessions);

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ kernelMicros: 20 }, { virtualMemory }));

  test('decoding copies the token and no more, however long the cache', async () => {
    const session = await load({ ...attach(ort), ...ON_DEVICE }, GROW);
    const rows = (count) => new ort.Tensor(new Float32Array(count * WIDTH), [count, WIDTH]);
    let { present: past } = await session.run({ token: rows(1), past: rows(1) });
    for (let length = 3; length <= 200; length++) {
      const { copiedBytes } = await costOf(async () => {
        const { present } = await session.run({ token: rows(1), past });
        past.dispose();
        past = present;
      });
      expect([past.dims[0], copiedBytes]).toEqual([length, WIDTH * 4]);
    }
    past.dispose();
  });

  test('host inputs share one wait, however many there are', async () => {
    const session = await load({ ...attach(ort), ...CACHE_ON_DEVICE });
    const feeds = feedsFor(ort, 1, 56);
    const run = async () => {
      for (const tensor of Object.values(await session.run(feeds))) tensor.dispose();
    };
    for (let warm = 0; warm < 3; warm++) await run();
    expect(Object.keys(feeds).length).toBeGreaterThan(40);
    expect((await costOf(run)).waits).toBeLessThanOrEqual(5);
  });

  test("a decoder copies only its token and Concat's tables, and waits no more than on the arena", async () => {
    const options = { ...attach(ort), ...CACHE_ON_DEVICE };
    const costs = [...(await decode(options, 0, 12)), ...(await decode(options, 300, 12))];
    const [arena] = await decode(ARENA, 300, 1);
    // The provider's Concat kernel uploads 48 bytes, and 8 more for each position along its axis.
    const concats = Object.keys(CACHE_ON_DEVICE.preferredOutputLocation).length;
    for (const { copiedBytes, length } of costs) expect(copiedBytes).toBe(2 * WIDTH * 4 + concats * (48 + 8 * length));
    expect(arena.copiedBytes).toBeGreaterThan(300 * WIDTH * 4);
    expect(Math.max(...costs.map(({ waits }) => waits))).toBeLessThanOrEqual(arena.waits);
    await releaseSessions();
    validate();
    ca.emptyCache();
    expect(ca.stats()).toMatchObject({ liveBuffers: 0, reservedBytes: 0 });
  });

  test('an output is the block that the provider wrote, and outlives its session', async () => {
    const session = await load({ ...attach(ort, { device: 1 }), ...ON_DEVICE }, COPY);
    const x = new ort.Tensor(Float32Array.of(1, 2, 3));
    const { y: first } = await session.run({ x });
    const { allocs } = ca.stats(1);
    const { y } = await session.run({ x: first });
    expect(ca.stats(1).allocs).toBe(allocs + 1);
    await releaseSessions();
    expect(y.gpuBuffer).toMatchObject({ backend: 'cuda', device: 1, byteLength: 12 });
    expect(() => y.gpuBuffer.write(new Uint8Array(13))).toThrow(RangeError);
    expect(await y.getData()).toEqual(x.data);
  });

  test("a run follows the work on its input's stream, and keeps an input that is freed or compacted", async () => {
    const session = await load({ ...attach(ort), preferredOutputLocation: 'cpu' }, COPY);
    const stream = new ca.Stream();
    const buffer = ca.alloc(4096, { stream });
    buffer.write(new Float32Array(1024).fill(1));
    ca.compact();
    sim.hold(stream.handle);
    const written = buffer.writeAsync(new Float32Array(1024).fill(2));
    const run = session.run({ x: floatsOn(buffer) });
    buffer.free();
    ca.alloc(4096, { stream }).fill(0);
    expect(await stillPending(run)).toBe(true);
    sim.release(stream.handle);
    ca.compact();
    await written;
    expect(distinct((await run).y.data)).toEqual([2]);
  });

  test('a view that is not aligned is copied to a block of its own, and an aligned one is read in place', async () => {
    const session = await load({ ...attach(ort), preferredOutputLocation: 'cpu' }, COPY);
    const slab = ca.alloc('8MiB');
    slab.write(Float32Array.from({ length: 2 ** 21 }, (_, index) => index));
    const peakFor = async (start) => {
      ca.resetPeakStats();
      const { y } = await session.run({ x: floatsOn(slab.subarray(start, start + 2 ** 22)) });
      expect([y.data[0], y.data.at(-1)]).toEqual([start / 4, start / 4 + 2 ** 20 - 1]);
      return ca.stats().peakAllocatedBytes;
    };
    expect((await peakFor(4)) - (await peakFor(256))).toBe(2 ** 22);
  });

  test('prefetch feeds a session, and nothing is copied twice', async () => {
    const session = await load({ ...attach(ort), preferredOutputLocation: 'cpu' }, COPY);
    const seen = [];
    const { copiedBytes } = await costOf(async () => {
      for await (const buffer of ca.prefetch([1, 2, 3].map((value) => new Float32Array(1000).fill(value))))
        seen.push(...distinct((await session.run({ x: floatsOn(buffer) })).y.data));
    });
    expect([seen, copiedBytes]).toEqual([[1, 2, 3], 3 * 2 * 4000]);
  });

  test('outputs that are dropped make room, and then the limit gives the usual error', async () => {
    ca.configure({ limit: '24MiB' });
    const session = await load({ ...attach(ort), ...ON_DEVICE }, encoder.buildEncoder());
    for (let run = 0; run < 40; run++) await session.run(encoder.feedsFor(ort, 128, 32));
    await expect(session.run(encoder.feedsFor(ort, 1, 2000))).rejects.toMatchObject({
      code: 'ERR_OUT_OF_MEMORY',
      requestedBytes: 2000 * 2000 * 4,
    });
    await session.run(encoder.feedsFor(ort, 1, 30));
  });
});

describe('while kernels run', () => {
  beforeEach(() => fresh({ kernelMicros: 1000 }));

  test.each([
    ['sleep() and wake()', (allocator) => allocator.sleep().then(() => allocator.wake())],
    ['compact()', (allocator) => allocator.compact()],
    ['close()', (allocator) => allocator.close()],
    ['shutdown()', () => ca.shutdown()],
    ['release()', releaseSessions],
  ])('%s lets the run finish', async (_, disturb) => {
    const allocator = new ca.Allocator();
    onTestFinished(() => allocator.close());
    const session = await load({ ...attach(ort, { allocator }), ...ON_DEVICE }, encoder.buildEncoder());
    const { output: input } = await session.run(encoder.feedsFor(ort, 2, 100));
    const runs = [1, 2, 3, 4].map(() => session.run({ input }));
    await runs[0].then(({ output }) => output.dispose());
    await disturb(allocator);
    const { output } = await runs[3];
    expect((await output.getData(true)).length).toBe(input.size);
  });

  const SCRIPT = `
    const { ort, load } = require('./test/cuda-runtime/provider.js');
    const { attach } = require('cuda-allocator/onnxruntime');
    const { buildEncoder, feedsFor } = require('./examples/onnx/encoder.js');
    load({ ...attach(ort), preferredOutputLocation: 'gpu-buffer' }, buildEncoder()).then(async (session) => {
      const { output: input } = await session.run(feedsFor(ort, 2, 100));
      await Promise.race(Array.from({ length: 100 }, () => session.run({ input })));
      process.exit(7);
    });`;

  test('a worker that exits gives everything back', async () => {
    attach(ort);
    expect(await once(new Worker(SCRIPT, { eval: true }), 'exit')).toEqual([7]);
    expect(ca.stats().liveBuffers).toBe(0);
  });

  test('the process can exit', () => {
    expect(runScript(`sim.configure({ kernelMicros: 1000 }); ${SCRIPT}`).status).toBe(7);
  });
});
