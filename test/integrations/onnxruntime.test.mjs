import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { afterEach, beforeAll, beforeEach, describe, expect, onTestFinished, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, KiB, MiB, fresh, leftovers, runScript, thrownBy, validate } = require('../support/harness.js');
const {
  MODES,
  collect,
  distinct,
  endOtherLibrary,
  foreignStream,
  stillPending,
  turn,
  until,
} = require('../support/streams.js');
const { registeredAllocator } = require('../support/ort-allocator.js');
const ort = require('onnxruntime-node');
const { attach } = require('cuda-allocator/onnxruntime');
const { buildEncoder, feedsFor } = require('../../examples/onnx/encoder.js');

const QUIET = { logSeverityLevel: 4, intraOpNumThreads: 1 };
const SHAPES = [
  [1, 1],
  [3, 77],
  [2, 400],
  [16, 30],
  [1, 700],
];

// What a worker or another process starts with.
const PRELUDE = `
  const ort = require('onnxruntime-node');
  const { attach } = require('cuda-allocator/onnxruntime');
  const { buildEncoder, feedsFor } = require('./examples/onnx/encoder.js');
  const load = (options) => ort.InferenceSession.create(buildEncoder(), { ...options, ...${JSON.stringify(QUIET)} });
`;

const sessions = [];
async function load(options) {
  sessions.push(await ort.InferenceSession.create(buildEncoder(), { ...options, ...QUIET }));
  return sessions.at(-1);
}
const releaseSessions = () => Promise.all(sessions.splice(0).map((session) => session.release()));
const bytesOf = ({ output }) => Buffer.from(output.data.buffer);
const run = async (session, shape) => bytesOf(await session.run(feedsFor(ort, ...shape)));

const expected = [];
beforeAll(async () => {
  const onItsOwnArena = await load({});
  for (const shape of SHAPES) expected.push(await run(onItsOwnArena, shape));
});

async function expectRightAnswers(session) {
  for (const [index, shape] of SHAPES.entries()) expect((await run(session, shape)).equals(expected[index])).toBe(true);
}

afterEach(async () => {
  await releaseSessions();
  endOtherLibrary();
});

describe('the CPU provider', () => {
  beforeEach(() => fresh({}, { backend: 'host' }));

  test.each(MODES)('computes in the default pool, and gives it all back: %s', async (_, virtualMemory) => {
    ca.configure({ virtualMemory });
    const options = attach(ort);
    expect(options.executionProviders).toEqual([{ name: 'cpu' }]);
    const session = await load(options);
    const loaded = ca.stats();
    await expectRightAnswers(session);
    expect(ca.stats().peakRequestedBytes).toBeGreaterThan(700 * 700 * 4);
    expect(ca.stats().requestedBytes).toBe(loaded.requestedBytes);
    expect(ca.emptyCache()).toBeGreaterThan(0);
    await expectRightAnswers(session);
    validate();

    const outputs = await session.run(feedsFor(ort, ...SHAPES[2]));
    await releaseSessions();
    ca.emptyCache();
    expect(ca.stats()).toMatchObject({ liveBuffers: 0, reservedBytes: 0 });
    expect(bytesOf(outputs).equals(expected[2])).toBe(true);
  });

  test('sessions share the cache, and one without the options stays out of it', async () => {
    const [first, second, apart] = [await load(attach(ort)), await load(attach(ort)), await load({})];
    await run(first, [2, 400]);
    const { driverAllocs, allocs } = ca.stats();
    await run(apart, [2, 400]);
    expect(ca.stats().allocs).toBe(allocs);
    await run(second, [2, 400]);
    expect(ca.stats().allocs).toBeGreaterThan(allocs);
    expect(ca.stats().driverAllocs).toBe(driverAllocs);
  });

  test.each(['sequential', 'parallel'])('the limit rejects one %s run, and the next works', async (executionMode) => {
    const allocator = new ca.Allocator({ limit: '16MiB' });
    const session = await load({ ...attach(ort, { allocator }), executionMode });
    const { requestedBytes } = allocator.stats();
    await expect(run(session, [2, 2000])).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    expect(allocator.stats()).toMatchObject({ ooms: 1, requestedBytes });
    await expectRightAnswers(session);
    expect(allocator.stats().peakReservedBytes).toBeLessThanOrEqual(16 * MiB);
  });

  test('the limit is explained on the diagnostics channel, with the figures of that moment', async () => {
    const errors = [];
    const listen = ({ error }) => errors.push(error);
    ca.configure({ limit: '16MiB' });
    const session = await load(attach(ort));
    await turn(); // for the notices of earlier tests
    subscribe('cuda-allocator:out-of-memory', listen);
    onTestFinished(() => unsubscribe('cuda-allocator:out-of-memory', listen));
    await expect(run(session, [2, 2000])).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    await until(() => errors.length > 0);
    expect(errors).toMatchObject([{ code: 'ERR_OUT_OF_MEMORY', message: expect.stringContaining('ONNX Runtime') }]);
    expect(errors[0].stats.allocatedBytes).toBeGreaterThan(ca.stats().allocatedBytes + MiB);
  });

  test('an Allocator sleeps and wakes between runs, and a run meanwhile says why it fails', async () => {
    const allocator = new ca.Allocator();
    const session = await load(attach(ort, { allocator }));
    await expectRightAnswers(session);
    await allocator.sleep();
    expect(allocator.stats().reservedBytes).toBe(0);
    await expect(run(session, [3, 77])).rejects.toThrow('The allocator is asleep. Await wake() first.');
    await allocator.wake();
    await expectRightAnswers(session);
  });

  test('a limit keeps operators on one thread, where a refusal is safe', () => {
    expect(attach(ort)).not.toHaveProperty('intraOpNumThreads');
    ca.configure({ limit: '1GiB' });
    expect(attach(ort)).toHaveProperty('intraOpNumThreads', 1);
    fresh({}, { limit: '1GiB' });
    expect(attach(ort)).not.toHaveProperty('intraOpNumThreads');
  });

  test.each([{}, { preferredOutputLocation: 'cpu' }])(
    'a limit that comes later fails a parallel loop safely: %o',
    (options) => {
      const source = `${PRELUDE}
      const { buildAttention, attentionFeeds } = require('./test/support/attention-model.js');
      (async () => {
        const options = { ...attach(ort), ...${JSON.stringify(options)}, intraOpNumThreads: 4, logSeverityLevel: 4 };
        const session = await ort.InferenceSession.create(buildAttention(), options);
        const outcomes = new Set();
        for (let limit = 2; limit <= 40; limit += 2) {
          ca.configure({ limit: limit * MiB });
          outcomes.add(await session.run(attentionFeeds(ort)).then(() => 'ran', (error) => error.code));
        }
        await session.release();
        console.log([...outcomes].join(), ca.shutdown());
      })();`;
      const { status, stdout } = runScript(source, { env: { CUDA_ALLOCATOR_BACKEND: 'host' } });
      expect([status, stdout]).toEqual([0, 'ERR_OUT_OF_MEMORY,ran 0\n']);
    },
  );

  test("the program's own `extra` is merged with the pool's", async () => {
    ca.configure({ limit: '16MiB' });
    const withExtra = (session) => load({ ...attach(ort), extra: { session } });
    await expect(run(await withExtra({ disable_prepacking: '1' }), [2, 2000])).rejects.toMatchObject({
      code: 'ERR_OUT_OF_MEMORY',
    });
    await expect(withExtra({ load_model_format: 'ORT' })).rejects.toThrow(/ORT model|ORT format/i);
  });

  test('options that would leave the pool are refused', async () => {
    const wrongPlace = { code: 'ERR_INVALID_ARG_VALUE', message: expect.stringContaining('would run on the CPU') };
    await expect(load({ executionProviders: ['cuda'], ...attach(ort) })).rejects.toMatchObject(wrongPlace);
    await expect(load({ ...attach(ort), executionProviders: ['cuda'] })).rejects.toMatchObject(wrongPlace);
    await expect(load({ ...attach(ort), extra: { session: { use_env_allocators: '0' } } })).rejects.toThrow(TypeError);
    await expectRightAnswers(await load({ executionProviders: ['cuda', 'cpu'], ...attach(ort) }));
    expect(ca.stats().allocs).toBeGreaterThan(0);
  });

  /** A worker that runs a session on the allocator until a run fails, or it is told to stop. */
  async function runningWorker(allocator, expression, options) {
    const source = `${PRELUDE}
      const { parentPort, workerData } = require('node:worker_threads');
      let stopped = false;
      parentPort.on('message', () => { stopped = true; });
      load({ ...${expression}, ...workerData.options }).then(async (session) => {
        const outcome = () => session.run(feedsFor(ort, 8, 700)).then(() => 'ran', (error) => error.code);
        const running = outcome();
        parentPort.postMessage('begun');
        const outcomes = [await running];
        while (outcomes.at(-1) === 'ran' && !stopped) outcomes.push(await outcome());
        await session.release();
        parentPort.postMessage(outcomes);
      });`;
    const worker = new Worker(source, { eval: true, workerData: { options, attached: attach(ort, { allocator }) } });
    onTestFinished(() => worker.terminate());
    await once(worker, 'message');
    return worker;
  }

  test('sleep() is refused while a worker that never called attach() has a session', async () => {
    const allocator = new ca.Allocator();
    const worker = await runningWorker(allocator, 'workerData.attached');
    await expect(allocator.sleep()).rejects.toThrow(/never called attach\(\)/);
    worker.postMessage('stop');
    expect(new Set((await once(worker, 'message'))[0])).toEqual(new Set(['ran']));
    await allocator.sleep();
  });

  test.each([{}, { preferredOutputLocation: 'cpu' }])(
    "sleep() lets a worker's run finish first: %o",
    async (options) => {
      const allocator = new ca.Allocator();
      const worker = await runningWorker(allocator, 'attach(ort, workerData.attached)', options);
      const [[outcomes]] = await Promise.all([once(worker, 'message'), allocator.sleep()]);
      expect([outcomes[0], outcomes.at(-1), allocator.stats().reservedBytes]).toEqual(['ran', 'ERR_INVALID_STATE', 0]);
    },
  );

  test('a shape needs no more the second time', async () => {
    const session = await load(attach(ort));
    await run(session, [8, 256]);
    const { peakRequestedBytes } = ca.stats();
    await run(session, [8, 256]);
    expect(ca.stats().peakRequestedBytes).toBe(peakRequestedBytes);
  });

  test('a model that does not fit is refused as it loads', async () => {
    ca.configure({ limit: '1KiB' });
    await expect(load(attach(ort))).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    expect(ca.stats().liveBuffers).toBe(0);
  });

  test('idleTimeout gives back what a burst took', async () => {
    const session = await load(attach(ort));
    const { reservedBytes } = ca.stats();
    ca.configure({ idleTimeout: 20 });
    await run(session, [4, 700]);
    expect(ca.stats().peakReservedBytes).toBeGreaterThan(reservedBytes);
    await until(() => ca.stats().reservedBytes === reservedBytes);
  });

  test('workers run at once in one pool, while it is emptied under them', async () => {
    const source = `${PRELUDE}
      const { parentPort, workerData: { shapes, expected, stop } } = require('node:worker_threads');
      load(attach(ort)).then(async (session) => {
        let wrong = 0;
        parentPort.postMessage('loaded');
        for (let round = 0; round < 50 || !Atomics.load(stop, 0); round++) {
          const index = round % shapes.length;
          const { output } = await session.run(feedsFor(ort, ...shapes[index]));
          if (!Buffer.from(output.data.buffer).equals(expected[index])) wrong++;
        }
        await session.release();
        process.exitCode = wrong && 1;
      });`;
    await expectRightAnswers(await load(attach(ort)));
    const alone = ca.stats().peakRequestedBytes;
    const weights = ca.stats().requestedBytes;
    const stop = new Int32Array(new SharedArrayBuffer(4));
    const workers = [1, 2, 3].map(
      () => new Worker(source, { eval: true, workerData: { shapes: SHAPES, expected, stop } }),
    );
    const exits = Promise.all(workers.map((worker) => once(worker, 'exit')));
    await Promise.all(workers.map((worker) => once(worker, 'message')));
    await until(() => {
      ca.emptyCache();
      validate();
      // The peak is more than any one run takes, which shows that two runs overlapped.
      return ca.stats().peakRequestedBytes > alone + 3 * weights;
    }).finally(() => Atomics.store(stop, 0, 1));
    expect(await exits).toEqual([[0], [0], [0]]);
    expect(ca.stats().requestedBytes).toBe(weights);
  });

  test('each session has its own pool, and closing one disturbs no other', async () => {
    const [first, second] = [new ca.Allocator(), new ca.Allocator()];
    const options = [attach(ort, { allocator: first }), attach(ort, { allocator: second }), attach(ort)];
    const loaded = await Promise.all(options.map(load));
    const counts = () => [first, second, ca].map((pool) => pool.stats().allocs);
    for (const [index, session] of loaded.entries()) {
      const before = counts();
      await expectRightAnswers(session);
      expect(counts().map((count, at) => count > before[at])).toEqual([0, 1, 2].map((at) => at === index));
    }
    first.close();
    expect(thrownBy(() => attach(ort, { allocator: first })).code).toBe('ERR_ALLOCATOR_CLOSED');
    await expect(load(options[0])).rejects.toMatchObject({ code: 'ERR_ALLOCATOR_CLOSED' });
    const { allocs } = second.stats();
    await expectRightAnswers(loaded[0]);
    expect(second.stats().allocs).toBe(allocs);
    await expectRightAnswers(loaded[1]);
  });

  test('a session outlives close(), under the same limit', async () => {
    const allocator = new ca.Allocator({ limit: '16MiB' });
    const session = await load(attach(ort, { allocator }));
    allocator.close();
    await expectRightAnswers(session);
    await expect(run(session, [2, 2000])).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    expect(ca.stats().allocs).toBe(0);
  });

  test('an attached Allocator is not collected', async () => {
    const attachOne = (allocator) => attach(ort, { allocator }) && new WeakRef(allocator);
    const held = attachOne(new ca.Allocator());
    await collect();
    expect(held.deref()).toBeInstanceOf(ca.Allocator);
  });

  test('freeAll(), shutdown() and a change of backend take nothing from a session', async () => {
    const session = await load(attach(ort));
    const { requestedBytes } = ca.stats();
    expect(ca.freeAll()).toBe(0);
    expect(ca.shutdown()).toBe(requestedBytes);
    expect(thrownBy(() => ca.configure({ backend: 'cuda' })).code).toBe('ERR_INVALID_STATE');
    await expectRightAnswers(session);
  });

  test('follows the default pool through shutdown(), but never onto a GPU', async () => {
    const options = attach(ort);
    ca.shutdown();
    await expectRightAnswers(await load(options));
    expect(ca.stats().allocs).toBeGreaterThan(0);

    await releaseSessions();
    ca.shutdown();
    ca.configure({ backend: 'cuda' });
    await expectRightAnswers(await load(options));
    expect(ca.stats()).toMatchObject({ backend: 'cuda', allocs: 0 });
  });

  const RUN =
    'load(attach(ort)).then(async (session) => { globalThis.kept = [session, await session.run(feedsFor(ort, 2, 99))];';
  const inWorker = (source) =>
    `new (require('node:worker_threads').Worker)(${JSON.stringify(PRELUDE + source)}, { eval: true })`;
  const OWN = "attach(ort, { allocator: new (require('cuda-allocator').Allocator)() });";
  test.each([
    ['ends with a live session', `${PRELUDE} ${RUN} console.log('ran'); })`],
    ['calls exit() with a live session', `${PRELUDE} ${RUN} console.log('ran'); process.exit(); })`],
    [
      'attaches only in workers, one after another',
      `${inWorker(OWN)}.on('exit', () => ${inWorker(`${RUN} if (require('cuda-allocator').stats().allocs) console.log('ran'); })`)})`,
    ],
  ])('a process that %s ends cleanly', (_, source) => {
    const { status, stdout, stderr } = runScript(source, { env: { CUDA_ALLOCATOR_BACKEND: 'host' } });
    expect({ status, stdout, stderr }).toEqual({ status: 0, stdout: 'ran\n', stderr: '' });
  });

  test('refuses what is not a supported onnxruntime-node, or an Allocator', () => {
    const claiming = (node) => ({ ...ort, env: { versions: { node } } });
    for (const version of ['1.22.0', '2.0.0', 'new'])
      expect(() => attach(claiming(version))).toThrow(`to be 1.23 or a later 1.x, received '${version}'`);
    const mocked = { ...ort, listSupportedBackends() {} };
    for (const wrong of [undefined, null, 7, 'ort', {}, ca, claiming(undefined), mocked])
      expect(() => attach(wrong)).toThrow(/Expected ort to be the onnxruntime-node module/);
    for (const options of [null, new ca.Allocator().alloc, { allocator: {} }, { allocator: null }, { alocator: 1 }])
      expect(() => attach(ort, options)).toThrow(TypeError);
  });
});

describe.each(MODES)('a cuda pool with %s', (_, virtualMemory) => {
  let cuda;
  beforeEach(() => {
    fresh({}, { virtualMemory });
    attach(ort);
    cuda = registeredAllocator('Cuda');
  });

  test('is registered for the CUDA provider on its own device, and not for the CPU', async () => {
    const allocator = new ca.Allocator({ device: 1 });
    const options = attach(ort, { allocator });
    expect(options.executionProviders).toEqual([{ name: 'cuda', deviceId: 1 }]);
    const other = registeredAllocator('Cuda', 1);
    const [here, there] = [cuda.alloc(100), other.alloc(3 * MiB)];
    expect([here % 256n, there % 256n, cuda.alloc(0)]).toEqual([0n, 0n, 0n]);
    await expect(load({ ...options, executionProviders: ['cpu'] })).rejects.toThrow('the pool is on GPU 1');
    await expectRightAnswers(await load({ extra: options.extra }));
    expect(ca.stats()).toMatchObject({ allocs: 1, requestedBytes: 100 });
    expect(allocator.stats()).toMatchObject({ allocs: 1, requestedBytes: 3 * MiB });

    for (const ptr of [here, 0n]) cuda.free(ptr);
    other.free(there);
    ca.shutdown();
    expect([leftovers(0), leftovers(1)]).toEqual([{}, {}]);
  });

  test('neither reuses nor unmaps a freed block while any stream may touch it', async () => {
    const streams = [foreignStream(), foreignStream(), foreignStream({ blocking: true })];
    const ptr = cuda.alloc(4 * MiB);
    for (const { handle } of streams) {
      sim.hold(handle);
      sim.queueFill(handle, ptr, 4 * MiB, 0xee);
    }
    const freed = cuda.freeAsync(ptr);
    await until(() => sim.calls().cuCtxSynchronize > 0 || ca.stats().frees > 0);
    for (const { handle } of streams) {
      const other = ca.alloc(4 * MiB, { stream: new ca.Stream() });
      expect(other.ptr).not.toBe(ptr);
      other.free();
      ca.emptyCache(); // the driver aborts if the block is unmapped
      expect(await stillPending(freed)).toBe(true);
      sim.release(handle);
    }
    await freed;
    ca.emptyCache();
    expect(ca.stats().reservedBytes).toBe(0);
  });

  test('reuses a block whose stream has been destroyed, without growing', () => {
    const { handle, destroy } = foreignStream();
    const ptr = cuda.alloc(4 * MiB);
    sim.hold(handle);
    sim.queueFill(handle, ptr, 4 * MiB, 0xee);
    sim.releaseAfter(handle, 20);
    destroy();
    cuda.free(ptr);
    expect(distinct(sim.peek(ptr, KiB))).toEqual([0xee]);
    const { driverAllocs } = ca.stats();
    expect(cuda.alloc(4 * MiB)).toBe(ptr);
    expect(ca.stats().driverAllocs).toBe(driverAllocs);
    cuda.free(ptr);
  });

  test("does not hand out a buffer's memory before the work on that buffer is done", async () => {
    ca.configure({ limit: '4MiB' });
    const buffer = ca.alloc(4 * MiB);
    sim.hold(0n);
    buffer.fill(0x11);
    buffer.free();
    const lent = cuda.allocAsync(4 * MiB);
    await until(() => ca.stats().retries > 0);
    expect(await stillPending(lent)).toBe(true);
    sim.release(0n);
    expect(distinct(sim.peek(await lent, KiB))).toEqual([0x11]);
    cuda.free(await lent);
  });

  test('keeps a block pending rather than ruin a capture that it can see', () => {
    const [worker, capturing] = [foreignStream(), foreignStream({ blocking: true })];
    const ptr = cuda.alloc(4 * MiB);
    sim.hold(worker.handle);
    sim.queueFill(worker.handle, ptr, 4 * MiB, 0xee);
    sim.beginCapture(capturing.handle);
    cuda.free(ptr);
    const other = cuda.alloc(4 * MiB);
    expect(other).not.toBe(ptr);
    expect(ca.stats().pendingBytes).toBe(4 * MiB);
    expect(sim.endCapture(capturing.handle)).toBe(0);

    sim.release(worker.handle);
    cuda.free(other);
    return until(() => ca.stats().pendingBytes === 0);
  });

  test('keeps a block pending during a capture on a non-blocking stream of ours', async () => {
    const stream = new ca.Stream();
    const ptr = cuda.alloc(4 * MiB);
    sim.beginCapture(stream.handle);
    cuda.free(ptr);
    expect(ca.stats().pendingBytes).toBe(4 * MiB);
    expect(sim.endCapture(stream.handle)).toBe(0);
    await until(() => ca.stats().pendingBytes === 0);
  });

  test("a stream reuses its own block under running work, with no wait to ruin anyone's capture", () => {
    const [{ handle }, capturing] = [foreignStream(), foreignStream()];
    const ptr = cuda.allocOn(handle, 4 * MiB);
    sim.hold(handle);
    sim.queueWriter(handle, ptr, 4 * MiB);
    sim.beginCapture(capturing.handle);
    const waits = sim.hostWaits();
    cuda.free(ptr);
    expect(cuda.allocOn(handle, 4 * MiB)).toBe(ptr);
    cuda.free(ptr);
    expect([sim.hostWaits(), sim.endCapture(capturing.handle)]).toEqual([waits, 0]);
  });

  test("a stream that is given a dead one's handle is not given the block that its work still uses", () => {
    const dead = foreignStream();
    const ptr = cuda.allocOn(dead.handle, 4 * MiB);
    sim.hold(dead.handle);
    sim.queueWriter(dead.handle, ptr, 4 * MiB);
    dead.destroy();
    cuda.free(ptr);
    const { handle } = foreignStream();
    expect(handle).toBe(dead.handle);
    const next = cuda.allocOn(handle, 4 * MiB);
    expect(next).not.toBe(ptr);
    cuda.free(next);
  });

  test("at the limit, a dead stream's block serves another once its work is done", () => {
    ca.configure({ limit: '4MiB' });
    const [dead, other] = [foreignStream(), foreignStream()];
    const ptr = cuda.allocOn(dead.handle, 4 * MiB);
    sim.hold(dead.handle);
    const witness = sim.malloc(KiB);
    sim.queueWriter(dead.handle, ptr, 4 * MiB);
    sim.queueFill(dead.handle, witness, KiB, 0xee);
    sim.releaseAfter(dead.handle, 20);
    dead.destroy();
    cuda.free(ptr);
    const next = cuda.allocOn(other.handle, 4 * MiB);
    expect(distinct(sim.peek(witness, KiB))).toEqual([0xee]);
    cuda.free(next);
    sim.free(witness);
  });

  test('a stream that the driver gives no id is waited for', () => {
    sim.failCall({ name: 'cuStreamGetId', code: 801, times: Infinity });
    const { handle } = foreignStream();
    const ptr = cuda.allocOn(handle, 4 * MiB);
    sim.hold(handle);
    sim.queueFill(handle, ptr, 4 * MiB, 0xee);
    sim.releaseAfter(handle, 20);
    cuda.free(ptr);
    expect(distinct(sim.peek(ptr, KiB))).toEqual([0xee]);
  });

  test('a wait that fails frees nothing until a later one succeeds', () => {
    ca.configure({ limit: '4MiB' });
    const ptr = cuda.alloc(4 * MiB);
    sim.failCall({ name: 'cuCtxSynchronize', code: 999, times: Infinity });
    cuda.free(ptr);
    expect(ca.stats()).toMatchObject({ liveBuffers: 0, pendingBytes: 4 * MiB });
    sim.reset();
    cuda.free(cuda.alloc(4 * MiB));
  });

  test('fails with an exception, and loses nothing', () => {
    ca.configure({ limit: '8MiB' });
    for (const bytes of [9 * MiB, 2n ** 64n - 1n]) expect(() => cuda.alloc(bytes)).toThrow(/bad.alloc/);
    sim.failCall({ name: 'cuStreamQuery', code: 999, times: Infinity });
    expect(() => cuda.alloc(8 * MiB)).toThrow(/bad.alloc/);
    expect(ca.stats()).toMatchObject({ ooms: 2, liveBuffers: 0 });
    sim.reset();

    const ptr = cuda.alloc(8 * MiB);
    sim.poison();
    cuda.free(ptr);
    expect(ca.stats()).toMatchObject({ liveBuffers: 0, pendingBytes: 0 });
    expect(() => cuda.alloc(MiB)).toThrow(/bad.alloc/);
  });
});
