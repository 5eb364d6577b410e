// The pool under ONNX Runtime's real CUDA provider. The simulated driver aborts on a race, a dead stream, or a kernel
// on memory that is not mapped.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { afterEach, beforeEach, describe, expect, onTestFinished, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, fresh, validate } = require('../support/harness.js');
const { MODES, until } = require('../support/streams.js');
const { attach } = require('cuda-allocator/onnxruntime');
const { feedsFor } = require('./decoder.js');
const { ort, ARENA, costOf, ...provider } = require('./provider.js');
const encoder = require('../../examples/onnx/encoder.js');

const sessions = [];
async function load(options, model) {
  sessions.push(await provider.load(options, model));
  return sessions.at(-1);
}
const releaseSessions = () => Promise.all(sessions.splice(0).map((session) => session.release()));
const loadEncoder = (options) => load(options, encoder.buildEncoder());
const encode = (session, tokens) => session.run(encoder.feedsFor(ort, 1, tokens));

function inWorker(body, workerData) {
  const source = `
    const { parentPort, workerData } = require('node:worker_threads');
    const { ort, load } = require('./test/cuda-runtime/provider.js');
    const { attach } = require('cuda-allocator/onnxruntime');
    const { buildEncoder, feedsFor } = require('./examples/onnx/encoder.js');
    (async () => { ${body} })();`;
  return once(new Worker(source, { eval: true, workerData }), 'exit');
}

function publishedErrors() {
  const errors = [];
  const listen = ({ error }) => errors.push(error);
  subscribe('cuda-allocator:out-of-memory', listen);
  onTestFinished(() => unsubscribe('cuda-allocator:out-of-memory', listen));
  return errors;
}

afterEach(releaseSessions);

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ kernelMicros: 50 }, { virtualMemory }));

  test('a steady run waits no more than on the arena, and asks the driver for no memory', async () => {
    async function steadyCost(options) {
      const session = await load(options);
      const run = () => session.run(feedsFor(ort, 8, 40));
      for (let round = 0; round < 3; round++) await run();
      const { allocs } = ca.stats();
      return { ...(await costOf(run)), tensors: ca.stats().allocs - allocs };
    }
    const [arena, pool] = [await steadyCost(ARENA), await steadyCost(attach(ort))];
    expect([arena.tensors, pool.driverAllocs]).toEqual([0, 0]);
    expect(pool.tensors).toBeGreaterThan(200);
    expect(pool.waits).toBeLessThanOrEqual(arena.waits);
  });

  // The limit holds every worker's largest run at once, but not their caches and the churn of new sessions.
  test.each([Infinity, 48 * MiB])('sessions come, run and go at once under a limit of %d', async (limit) => {
    sim.configure({ kernelMicros: 400 });
    ca.configure({ limit, idleTimeout: 5 });
    attach(ort);
    const body = `
      Atomics.add(workerData, 0, 1);
      while (Atomics.load(workerData, 0) < 3) Atomics.wait(workerData, 1, 0, 1);
      for (let life = 0; life < 4; life++) {
        const session = await load(attach(ort), buildEncoder());
        for (const tokens of [30, 700, 200, 30, 900, 30]) await session.run(feedsFor(ort, 1, tokens));
        await session.release();
      }`;
    const arrived = new Int32Array(new SharedArrayBuffer(8));
    expect(await Promise.all([1, 2, 3].map(() => inWorker(body, arrived)))).toEqual([[0], [0], [0]]);
    validate();
    ca.emptyCache();
    expect(ca.stats()).toMatchObject({ liveBuffers: 0, reservedBytes: 0, ooms: 0 });
  });

  test("at the limit, one session's cache serves another session, and a buffer", async () => {
    ca.configure({ limit: '48MiB' });
    const [first, second] = [await loadEncoder(attach(ort)), await loadEncoder(attach(ort))];
    for (const session of [first, second, first]) await encode(session, 2000);
    expect(ca.stats().peakRequestedBytes).toBeGreaterThan(24 * MiB);
    ca.alloc('32MiB').free();
    expect(ca.stats().ooms).toBe(0);
  });

  const KINDS = [
    ['plain sessions', {}],
    ['sessions with their own threads', { preferredOutputLocation: 'cpu' }],
  ];

  test.each(KINDS)('six %s that run in turn reserve what one needs', async (_, kind) => {
    for (let count = 0; count < 6; count++) await loadEncoder({ ...attach(ort), ...kind });
    await encode(sessions[0], 30_000);
    const alone = ca.stats().reservedBytes;
    for (const session of [...sessions, ...sessions]) await encode(session, 30_000);
    const { peakReservedBytes, peakAllocatedBytes } = ca.stats();
    expect([peakReservedBytes, peakAllocatedBytes > 300 * MiB]).toEqual([alone, true]);
    if (virtualMemory) expect(peakReservedBytes / peakAllocatedBytes).toBeLessThanOrEqual(1.15);
  });

  test.each(KINDS)(
    'two %s that fit only in turn ask for no memory, and wait no more than one alone',
    async (_, kind) => {
      const [first, second] = [
        await loadEncoder({ ...attach(ort), ...kind }),
        await loadEncoder({ ...attach(ort), ...kind }),
      ];
      const costOfRuns = (...order) =>
        costOf(async () => {
          for (const session of order) await encode(session, 30_000);
        });
      await costOfRuns(first, first);
      const alone = await costOfRuns(first, first);
      ca.configure({ limit: Math.ceil(1.1 * ca.stats().reservedBytes) });
      await costOfRuns(second, first);
      const operations = sim.handleOperations();
      expect(await costOfRuns(second, first)).toEqual(alone);
      expect([sim.handleOperations(), ca.stats().retries]).toEqual([operations, 0]);
    },
  );

  test('idleTimeout gives back what a burst took', async () => {
    const session = await loadEncoder(attach(ort));
    const { reservedBytes } = ca.stats();
    await encode(session, 2000);
    expect(ca.stats().reservedBytes).toBeGreaterThan(reservedBytes);
    ca.configure({ idleTimeout: 20 });
    await until(() => ca.stats().reservedBytes === reservedBytes);
  });

  test('a session that takes the place of a released one takes its memory too', async () => {
    const reserved = [];
    for (let life = 0; life < 6; life++) {
      await encode(await loadEncoder(attach(ort)), 2000);
      await releaseSessions();
      reserved.push(ca.stats().reservedBytes);
    }
    expect(reserved.at(-1)).toBeLessThan(1.5 * reserved[0]);
  });
});

describe('failures', () => {
  beforeEach(() => fresh({ kernelMicros: 50 }));

  test('the limit rejects a run and is explained on the channel, and the next run works', async () => {
    const errors = publishedErrors();
    ca.configure({ limit: '24MiB' });
    const session = await loadEncoder(attach(ort));
    await expect(encode(session, 2000)).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    await until(() => errors.length > 0);
    expect(errors).toMatchObject([{ code: 'ERR_OUT_OF_MEMORY', requestedBytes: 2000 * 2000 * 4 }]);
    expect(errors[0].stats.allocatedBytes).toBeGreaterThan(2000 * 2000 * 4);
    await encode(session, 30);
  });

  test("a failure on a worker's thread is published on this one", async () => {
    const errors = publishedErrors();
    ca.configure({ limit: '24MiB' });
    const body = `
      const session = await load(attach(ort), buildEncoder());
      await session.run(feedsFor(ort, 1, 2000)).catch(() => {});
      await session.release();`;
    attach(ort);
    expect(await inWorker(body)).toEqual([0]);
    await until(() => errors.length > 0);
    expect(errors[0].message).toMatch(/^Out of memory: could not allocate 15.* MiB on cuda device 0/);
  });

  test("an Allocator sleeps with a session's weights, refuses runs meanwhile, and wakes with them whole", async () => {
    const allocator = new ca.Allocator();
    const { bytes } = sim.usage();
    const session = await loadEncoder(attach(ort, { allocator }));
    const { poolOf } = require('../../dist/allocator.js');
    const live = [...poolOf(allocator).blocks()].filter((block) => block.requested > 0);
    const weights = () => Buffer.concat(live.map(({ address, requested }) => sim.peek(BigInt(address), requested)));
    const before = weights();
    expect(new Set(before).size).toBe(256);

    for (let round = 0; round < 2; round++) {
      await encode(session, 500);
      await allocator.sleep();
      expect([allocator.stats().reservedBytes, sim.usage().bytes]).toEqual([0, bytes]);
      await expect(encode(session, 500)).rejects.toThrow('The allocator is asleep. Await wake() first.');
      await allocator.wake();
      expect(weights().equals(before)).toBe(true);
    }
    await encode(session, 500);
    await releaseSessions();
    allocator.close();
  });
});
