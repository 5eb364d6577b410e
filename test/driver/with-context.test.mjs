import { once } from 'node:events';
import { createRequire } from 'node:module';
import { beforeEach, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, fresh, inProcess, leftovers, startWorker, thrownBy, until } = require('../support/lifetimes.js');

beforeEach(() => fresh());

test('calls nest, and each restores the context before it', () => {
  const stacks = ca.withContext(() => [ca.withContext(sim.contextStack, { device: 1 }), sim.contextStack()]);
  expect([...stacks, sim.contextStack()]).toEqual([[0, 1], [0], []]);
});

test.each([new Error('own'), 'text', undefined])('a throw of %s passes through, and restores the context', (value) => {
  const throwing = () => {
    throw value;
  };
  expect(thrownBy(() => ca.withContext(throwing))).toBe(value);
  expect(sim.contextStack()).toEqual([]);
});

test("the function runs in the thread's own capture mode", () => {
  expect(ca.withContext(sim.captureMode)).toBe('global');
});

test('the context lives until shutdown(), or until the function that called that returns', () => {
  ca.withContext(() => {});
  expect(leftovers()).toEqual({ contextRefs: 1 });
  expect(ca.withContext(() => [ca.shutdown(), leftovers()])).toEqual([0, { contextRefs: 1 }]);
  expect(leftovers()).toEqual({});
});

test('a worker that is terminated inside leaves nothing behind', async () => {
  const worker = startWorker(() =>
    ca.withContext(() => {
      require('node:worker_threads').parentPort.postMessage('inside');
      for (;;);
    }),
  );
  await once(worker, 'message');
  await worker.terminate();
  ca.shutdown();
  await until(() => sim.usage().contextRefs === 0);
  expect(leftovers()).toEqual({});
});

test('an async function has the context until it awaits, and draws one warning', () => {
  const seen = inProcess(async () => {
    const codes = [];
    process.removeAllListeners('warning').on('warning', ({ code }) => codes.push(code));
    const stacks = async () => [sim.contextStack(), await turn().then(sim.contextStack)];
    return [await ca.withContext(stacks), await ca.withContext(stacks), codes];
  });
  expect(seen).toEqual([[[0], []], [[0], []], ['CUDA_ALLOCATOR_ASYNC_CONTEXT']]);
});

test('bad arguments throw before the function runs or a context exists', () => {
  expect(() => ca.withContext(1)).toThrow(TypeError);
  expect(() => ca.withContext(expect.unreachable, { devise: 0 })).toThrow(/Did you mean 'device'/);
  expect(() => ca.withContext(expect.unreachable, { device: 2 })).toThrow(RangeError);
  expect(leftovers()).toEqual({});
});

test('the host backend touches no context', () => {
  fresh({}, { backend: 'host' });
  expect([ca.withContext(sim.contextStack), leftovers()]).toEqual([[], {}]);
});

test('the compute capability needs no context', () => {
  expect([ca.devices()[1].computeCapability, leftovers(1)]).toEqual([{ major: 8, minor: 0 }, {}]);
});
