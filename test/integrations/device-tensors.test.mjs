// Sessions whose tensors are buffers, on the CPU provider. test/cuda-runtime has the same on the CUDA provider.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { afterEach, beforeEach, describe, expect, onTestFinished, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, MiB, fresh, runScript, thrownBy, validate } = require('../support/harness.js');
const { collect, distinct, turn, until } = require('../support/streams.js');
const ort = require('onnxruntime-node');
const { attach } = require('cuda-allocator/onnxruntime');
const { keepOnDevice } = require('../../dist/onnxruntime/output-locations.js');
const { WIDTH, buildCache, rowsOf } = require('../../examples/onnx/cache.js');
const { buildEncoder, feedsFor } = require('../../examples/onnx/encoder.js');
const { encodeModel } = require('../../examples/onnx/format.js');

const QUIET = { logSeverityLevel: 4, intraOpNumThreads: 1 };
const PRESENT = { preferredOutputLocation: { present: 'gpu-buffer' } };

const sessions = [];
async function create(model, options) {
  sessions.push(await ort.InferenceSession.create(model, { ...QUIET, ...options }));
  return sessions.at(-1);
}
const load = (model, options, allocator) =>
  create(model, { ...attach(ort, { allocator }), preferredOutputLocation: 'gpu-buffer', ...options });
const releaseSessions = () => Promise.all(sessions.splice(0).map((session) => session.release()));
const encodeOnArena = async (...shape) =>
  (await (await create(buildEncoder())).run(feedsFor(ort, ...shape))).output.data;
const bytesOf = (array) => Buffer.from(array.buffer, array.byteOffset, array.byteLength);
const expectSame = (actual, expected) => expect(bytesOf(actual).equals(bytesOf(expected))).toBe(true);

function upload({ type, dims, data }, pool = ca) {
  const buffer = pool.alloc(data.byteLength);
  buffer.write(data);
  return ort.Tensor.fromGpuBuffer(buffer, { dataType: type, dims });
}

const identity = (type) =>
  encodeModel({
    name: 'identity',
    input: { name: 'x', dims: ['n'], type },
    output: { name: 'y', dims: ['n'], type },
    weights: [],
    nodes: [{ op: 'Identity', inputs: ['x'], output: 'y' }],
  });

function openAllocator(options) {
  const allocator = new ca.Allocator(options);
  onTestFinished(() => allocator.close());
  return allocator;
}

function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'device-tensors-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  return folder;
}

beforeEach(() => fresh({}, { backend: 'host' }));
afterEach(releaseSessions);

test('nothing changes an input under a run, though the rest of its buffer may change', async () => {
  const session = await load(identity(), { preferredOutputLocation: 'cpu' });
  const slab = ca.alloc(1024);
  const [input, other] = [slab.subarray(256, 260), slab.subarray(512, 516)];
  const runOn = (view) => session.run({ x: ort.Tensor.fromGpuBuffer(view, { dataType: 'float32', dims: [1] }) });
  input.write(Float32Array.of(1));
  const first = runOn(input);
  const refused = { code: 'ERR_INVALID_STATE', message: expect.stringContaining('input of a run') };
  const changes = [
    () => input.write(Float32Array.of(2)),
    () => input.write(ca.allocPinned(4)),
    () => slab.fill(2, 259, 300),
    () => input.copyFrom(other),
  ];
  for (const change of changes) expect(thrownBy(change)).toMatchObject(refused);
  const later = [Float32Array.of(2), ca.allocPinned(4)].map((source) => input.writeAsync(source));
  other.write(Float32Array.of(3));
  const second = runOn(other);
  for (const write of later) await expect(write).rejects.toMatchObject(refused);
  expect([(await first).y.data[0], (await second).y.data[0]]).toEqual([1, 3]);
  input.write(Float32Array.of(4));
  expect((await runOn(input)).y.data[0]).toBe(4);
});

test('an input that nobody wrote is zeros', async () => {
  const session = await load(identity(), { preferredOutputLocation: 'cpu' });
  ca.scope(() => ca.alloc(8).fill(7));
  const { y } = await session.run({ x: ort.Tensor.fromGpuBuffer(ca.alloc(8), { dataType: 'float32', dims: [2] }) });
  expect([...y.data]).toEqual([0, 0]);
});

test('a view is an input, wherever it starts', async () => {
  const session = await load(identity(), { preferredOutputLocation: 'cpu' });
  const slab = ca.alloc(16);
  slab.write(Float32Array.of(1, 2, 3, 4));
  const runOn = (view) => session.run({ x: ort.Tensor.fromGpuBuffer(view, { dataType: 'float32', dims: [2] }) });
  expect([...(await runOn(slab.subarray(4, 12))).y.data]).toEqual([2, 3]);
  slab.write(Float32Array.of(5, 6), 2);
  expect([...(await runOn(slab.subarray(2, 10))).y.data]).toEqual([5, 6]);
  await expect(runOn(slab.subarray(4, 8))).rejects.toThrow('8 bytes or more');
});

test('an input cannot be resized until its run has settled', async () => {
  const session = await load(identity(), { preferredOutputLocation: 'cpu' });
  const buffer = ca.alloc(8, { maxByteLength: 16, zero: true });
  const running = session.run({ x: ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims: [2] }) });
  expect(() => buffer.resize(0)).toThrow('Await the run, then resize it');
  expect([...(await running).y.data]).toEqual([0, 0]);
  buffer.resize(0);
});

describe('outputs', () => {
  test('a cache that is fed back stays a buffer, and each step is right', async () => {
    const session = await load(buildCache(), PRESENT);
    let past = rowsOf(ort, 0, 0);
    for (let step = 1; step <= 9; step++) {
      const { mean, present } = await session.run({ token: rowsOf(ort, 1, step), past });
      expect([mean.location, present.location, present.dims]).toEqual(['cpu', 'gpu-buffer', [step, WIDTH]]);
      expect(distinct(mean.data)).toEqual([(step + 1) / 2]);
      past.dispose();
      past = present;
    }
    expect(past).toBeInstanceOf(ort.Tensor);
    expect(past.gpuBuffer).toBeInstanceOf(ca.DeviceBuffer);
    expect(past.gpuBuffer.byteLength).toBe(9 * WIDTH * 4);
    await releaseSessions();
    expect(ca.stats().liveBuffers).toBe(1);
    expect(distinct(await past.getData(true))).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9]);
    expect(ca.stats().liveBuffers).toBe(0);
  });

  test('the collector frees dropped outputs and a dropped session', async () => {
    await (async () => {
      const options = { ...attach(ort), ...QUIET, preferredOutputLocation: 'gpu-buffer' };
      await (await ort.InferenceSession.create(buildEncoder(), options)).run(feedsFor(ort, 1, 8));
    })();
    expect(ca.stats().liveBuffers).toBeGreaterThan(1);
    await collect();
    await until(() => ca.stats().liveBuffers === 0);
  });

  test.each([
    ['float16', Uint16Array.of(0x3c00, 0x4000)],
    ['int64', BigInt64Array.of(-1n, 2n ** 60n)],
    ['bool', Uint8Array.of(1, 0, 1)],
    ['float32', new Float32Array(0)],
  ])('%s goes in and comes out, in either place', async (type, data) => {
    const x = new ort.Tensor(type, data, [data.length]);
    for (const preferredOutputLocation of ['cpu', 'gpu-buffer']) {
      const session = await load(identity(type), { preferredOutputLocation });
      for (const input of [x, upload(x)]) {
        const { y } = await session.run({ x: input });
        expect([y.location, y.type]).toEqual([preferredOutputLocation, type]);
        expect(await y.getData()).toEqual(x.data);
      }
    }
  });

  test('names and metadata are those of onnxruntime-node, and fetches pick outputs', async () => {
    const [ours, theirs] = [await load(buildCache()), await create(buildCache())];
    for (const key of ['inputNames', 'outputNames', 'inputMetadata', 'outputMetadata'])
      expect(ours[key]).toEqual(theirs[key]);
    const feeds = { token: rowsOf(ort, 1, 1), past: rowsOf(ort, 1, 1) };
    expect(Object.keys(await ours.run(feeds, ['present'], { tag: 'one' }))).toEqual(['present']);
  });

  test('a rule can choose the outputs, and skips a type that cannot stay', async () => {
    const session = await load(buildCache(), {
      preferredOutputLocation: { ...keepOnDevice((name) => name === 'present') },
    });
    const { mean, present } = await session.run({ token: rowsOf(ort, 1, 1), past: rowsOf(ort, 0, 0) });
    expect([mean.location, present.location]).toEqual(['cpu', 'gpu-buffer']);
    const doubles = await load(identity('float64'), { preferredOutputLocation: keepOnDevice(() => true) });
    expect((await doubles.run({ x: new ort.Tensor(Float64Array.of(7)) })).y.data).toEqual(Float64Array.of(7));
  });
});

describe('inputs', () => {
  test.each(['cpu', undefined])(
    'prefetch feeds a session whose preferredOutputLocation is %s',
    async (preferredOutputLocation) => {
      const session = await load(buildCache(), { preferredOutputLocation });
      const means = [];
      for await (const buffer of ca.prefetch([2, 4, 6].map((value) => rowsOf(ort, 1, value).data))) {
        const token = ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims: [1, WIDTH] });
        means.push(...distinct((await session.run({ token, past: rowsOf(ort, 1, 0) })).mean.data));
      }
      expect(means).toEqual([1, 2, 3]);
    },
  );

  test('a bad one is refused, and the session goes on', async () => {
    const session = await load(identity('float32'));
    const of = (buffer, dims = [4]) => ({ x: ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims }) });
    const freed = ca.alloc(16);
    freed.free();
    const elsewhere = openAllocator({ backend: 'cuda' });
    await expect(session.run(of(freed))).rejects.toMatchObject({ code: 'ERR_BUFFER_FREED' });
    await expect(session.run(of({}))).rejects.toThrow("the gpuBuffer of input 'x'");
    await expect(session.run(of(ca.alloc(15)))).rejects.toThrow('16 bytes or more');
    expect((await session.run(of(elsewhere.alloc(16)))).y.dims).toEqual([4]); // through the host
    await expect(session.run(of(ca.alloc(16), [2, 2]))).rejects.toThrow(/rank/);
    await expect(session.run({ x: 5 })).rejects.toThrow("input 'x' to be a Tensor");
    const lying = Object.defineProperty(ca.alloc(4), 'byteLength', { value: MiB });
    await expect(session.run(of(lying, [1000]))).rejects.toThrow(/within the buffer's 4 bytes/);
    expect((await session.run(of(ca.alloc(16)))).y.dims).toEqual([4]);
  });
});

describe('options', () => {
  test.each([
    [{ epContextDataRead: {} }, 'epContextDataRead'],
    [{ extra: { session: { use_env_allocators: '0' } } }, 'use_env_allocators'],
    [{ graphOptimizationLevel: 'most' }, 'graphOptimizationLevel'],
    [{ externalData: ['weights.bin'] }, 'externalData[0].path'],
    [{ preferredOutputLocation: 'ml-tensor' }, 'ml-tensor'],
    [{ preferredOutputLocation: { presnt: 'gpu-buffer' } }, "Did you mean 'present'?"],
  ])('%j is refused by name', async (options, name) => {
    await expect(load(buildCache(), options)).rejects.toThrow(name);
    expect(ca.stats().liveBuffers).toBe(0);
  });

  test('what onnxruntime-node ignores is ignored', async () => {
    const ignored = {
      enableGraphCapture: true,
      someFutureOption: 1,
      executionProviders: [{ name: 'cpu', useArena: 1 }],
    };
    const session = await load(identity('float32'), ignored);
    const options = { terminate: false, extra: { disable_synchronize_execution_providers: '1' } };
    const { y } = await session.run({ x: new ort.Tensor(Float32Array.of(3)) }, options);
    expect([...(await y.getData())]).toEqual([3]);
  });

  test('a tensor in fetches is filled, if it has the type and shape', async () => {
    const session = await load(identity('float32'));
    const [x, target] = [Float32Array.of(1, 2), new Float32Array(2)].map((data) => new ort.Tensor(data));
    expect((await session.run({ x }, { y: target })).y).toBe(target);
    expect([...target.data]).toEqual([1, 2]);
    await expect(session.run({ x }, { y: new ort.Tensor(new Float32Array(3)) })).rejects.toThrow('float32 [2]');
  });

  test('types that cannot stay on the device are refused, and so is a file that is no model', async () => {
    for (const type of ['float64', 'string'])
      await expect(load(identity(type))).rejects.toThrow("cannot keep 'y' on the device");
    await expect(load(Buffer.from('no model'))).rejects.toThrow(/protobuf/i);
  });

  test('a model comes from a path or bytes, with its external data, and can be profiled', async () => {
    const folder = temporaryFolder();
    const path = join(folder, 'modèle.onnx');
    const extra = { session: { optimized_model_external_initializers_file_name: 'weights.bin' } };
    await load(buildEncoder(), { optimizedModelFilePath: path, graphOptimizationLevel: 'basic', extra });
    await expect(load(readFileSync(path))).rejects.toThrow(/weights.bin|external/i);

    const externalData = [{ path: 'weights.bin', data: readFileSync(join(folder, 'weights.bin')) }];
    const profiled = await load(path, { enableProfiling: true, profileFilePrefix: join(folder, 'profile') });
    const fixed = await load(readFileSync(path), { externalData, freeDimensionOverrides: { batch: 2 } });
    expect(fixed.inputMetadata[0].shape).toEqual([2, 'tokens', 64]);
    for (const session of [profiled, fixed])
      expectSame(await (await session.run(feedsFor(ort, 2, 9))).output.getData(), await encodeOnArena(2, 9));
    profiled.endProfiling();
    await profiled.release();
    const profile = readdirSync(folder).find((name) => name.startsWith('profile'));
    expect(JSON.parse(readFileSync(join(folder, profile))).map(({ name }) => name)).toContain('model_run');
  });

  test('device picks a GPU, and a missing CUDA provider is explained', async () => {
    fresh();
    const options = attach(ort, { device: 1 });
    expect(options.executionProviders.at(-1)).toEqual({ name: 'cuda', deviceId: 1 });
    for (const more of [{}, PRESENT]) {
      await expect(create(buildCache(), { ...options, ...more })).rejects.toMatchObject({
        code: 'ERR_CUDA_UNAVAILABLE',
        message: expect.stringMatching(/only for Linux x64.*backend is 'host'/),
      });
    }
    const allocator = openAllocator();
    expect(() => attach(ort, { allocator, device: 1 })).toThrow("the allocator's, 0");
    expect(() => attach(ort, { device: -1 })).toThrow(RangeError);
  });
});

describe('at the limit', () => {
  test('a load or a run fails with the usual error, which is published once, and the session goes on', async () => {
    const published = [];
    const listen = ({ error }) => published.push(error);
    subscribe('cuda-allocator:out-of-memory', listen);
    onTestFinished(() => unsubscribe('cuda-allocator:out-of-memory', listen));
    const allocator = openAllocator({ backend: 'host', limit: '8MiB' });
    const session = await load(buildEncoder(), {}, allocator);
    const error = await session.run(feedsFor(ort, 1, 2000)).catch((thrown) => thrown);
    expect(error.code).toBe('ERR_OUT_OF_MEMORY');
    expect(error.message).toMatch(/^Out of memory: could not allocate 15.* MiB on host device 0/);
    expect(published).toEqual([error]);
    expectSame(await (await session.run(feedsFor(ort, 1, 5))).output.getData(), await encodeOnArena(1, 5));

    await releaseSessions();
    allocator.freeAll();
    allocator.configure({ limit: '64KiB' });
    await expect(load(buildEncoder(), {}, allocator)).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
  });

  test('outputs that are dropped make room', async () => {
    const session = await load(identity('float32'), {}, openAllocator({ backend: 'host', limit: '16MiB' }));
    const x = new ort.Tensor(new Float32Array(MiB / 2));
    for (let run = 0; run < 40; run++) expect((await session.run({ x })).y.size).toBe(MiB / 2);
  });

  test('onPressure can make room', async () => {
    const allocator = openAllocator({ backend: 'host', limit: '16MiB', onPressure: () => hog.free() });
    const session = await load(identity('float32'), {}, allocator);
    const hog = allocator.alloc('14MiB');
    const { y } = await session.run({ x: new ort.Tensor(new Float32Array(MiB).fill(3)) });
    expect([hog.freed, distinct(await y.getData())]).toEqual([true, [3]]);
  });
});

describe('during a run', () => {
  const SHAPE = [2, 900];

  // The second run is queued behind the first, so it has not read its input when `disturb` is called.
  async function expectUndisturbed(disturb, allocator) {
    const session = await load(buildEncoder(), { preferredOutputLocation: 'cpu' }, allocator);
    const expected = await encodeOnArena(...SHAPE);
    const input = upload(feedsFor(ort, ...SHAPE).input, allocator);
    const runs = [session.run({ input }), session.run({ input })];
    await disturb({ session, buffer: input.gpuBuffer });
    for (const { output } of await Promise.all(runs)) expectSame(output.data, expected);
  }

  test('the event loop turns', () =>
    expectUndisturbed(async ({ session }) => {
      const run = session.run(feedsFor(ort, ...SHAPE));
      expect(
        await Promise.race([
          run,
          turn()
            .then(turn)
            .then(() => 'turned'),
        ]),
      ).toBe('turned');
    }));

  test('an input that is freed is not reused until the run ends', async () => {
    await expectUndisturbed(({ buffer }) => {
      const { address, byteLength } = buffer;
      buffer.free();
      const next = ca.alloc(byteLength);
      next.fill(255);
      expect(next.address).not.toBe(address);
      next.free();
    });
    await releaseSessions();
    expect(ca.stats().liveBuffers).toBe(0);
  });

  test('an input cannot be transferred', () =>
    expectUndisturbed(({ buffer }) => expect(() => buffer.transfer()).toThrow('input of a run')));

  test('an array may be changed', async () => {
    const session = await load(buildEncoder());
    const feeds = feedsFor(ort, ...SHAPE);
    const run = session.run(feeds);
    structuredClone(feeds.input.data.fill(0).buffer, { transfer: [feeds.input.data.buffer] });
    expectSame(await (await run).output.getData(), await encodeOnArena(...SHAPE));
  });

  test('release() lets it finish, and refuses the next', () =>
    expectUndisturbed(async ({ session }) => {
      const released = session.release();
      await expect(session.run(feedsFor(ort, 1, 1))).rejects.toThrow('has been released');
      await released;
    }));

  test('shutdown() and compact() leave it its memory', async () => {
    await expectUndisturbed(() => ca.compact());
    await expectUndisturbed(() => ca.shutdown());
    await releaseSessions();
    validate();
    expect(ca.shutdown()).toBe(0);
  });

  test('close() leaves it its memory', async () => {
    const allocator = new ca.Allocator({ backend: 'host' });
    await expectUndisturbed(() => allocator.close(), allocator);
  });

  test('sleep() waits for it, and later runs wait for wake()', async () => {
    const allocator = openAllocator({ backend: 'host' });
    await expectUndisturbed(async ({ session }) => {
      const run = () => session.run(feedsFor(ort, 1, 5));
      const asleep = allocator.sleep();
      await expect(run()).rejects.toMatchObject({ code: 'ERR_INVALID_STATE' });
      await asleep;
      expect(allocator.stats().reservedBytes).toBe(0);
      await expect(run()).rejects.toThrow('asleep');
      await allocator.wake();
      expectSame((await run()).output.data, await encodeOnArena(1, 5));
    }, allocator);
  });

  const startRuns = (then) => `
    const ort = require('onnxruntime-node');
    const { attach } = require('cuda-allocator/onnxruntime');
    const { buildEncoder, feedsFor } = require('./examples/onnx/encoder.js');
    const options = { ...attach(ort), ...${JSON.stringify(QUIET)}, preferredOutputLocation: 'gpu-buffer' };
    ort.InferenceSession.create(buildEncoder(), options).then(async (session) => {
      const { output: input } = await session.run(feedsFor(ort, 2, 900));
      for (let run = 0; run < 500; run++) session.run({ input });
      ort.InferenceSession.create(buildEncoder(), options);
      setTimeout(() => ${then}, 5);
    });`;

  test.each(['process.exit()', "require('node:worker_threads').parentPort.postMessage(0)"])(
    'a worker that ends gives everything back: %s',
    async (then) => {
      attach(ort);
      const worker = new Worker(startRuns(then), { eval: true });
      worker.on('message', () => worker.terminate());
      await once(worker, 'exit');
      expect(ca.stats().allocs).toBeGreaterThan(0);
      expect(ca.stats().liveBuffers).toBe(0);
    },
  );

  test('an exit handler may release a session', () => {
    const script = `
      const ort = require('onnxruntime-node');
      const options = { ...require('cuda-allocator/onnxruntime').attach(ort), preferredOutputLocation: 'cpu' };
      ort.InferenceSession.create(require('./examples/onnx/cache.js').buildCache(), options)
        .then((session) => process.on('exit', () => session.release()));`;
    expect(runScript(`ca.configure({ backend: 'host' }); ${script}`)).toMatchObject({ status: 0, stderr: '' });
  });

  test('the process can exit', () => {
    expect(runScript(`ca.configure({ backend: 'host' }); ${startRuns('process.exit(7)')}`)).toMatchObject({
      status: 7,
      stderr: '',
    });
  });
});
