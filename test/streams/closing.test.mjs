// A stream that closes while its buffers are still in use.
import { createRequire } from 'node:module';
import { afterEach, beforeEach, expect, test } from 'vitest';
import { distinct, endOtherLibrary, foreignStream } from '../support/streams.js';

const require = createRequire(import.meta.url);
// Required, not imported, so that these names keep their spelling in the functions that workers run.
const { ca, fresh, KiB, leftovers, MiB, sim, startWorker, thrownBy, until } = require('../support/lifetimes.js');

beforeEach(() => fresh());
afterEach(endOtherLibrary);

test.each(['its own', 'a borrowed'])(
  'fills keep their order when a worker closes %s stream in the middle of one',
  async (kind) => {
    const borrowed = kind === 'a borrowed' ? foreignStream().handle : undefined;
    const go = new Int32Array(new SharedArrayBuffer(4));
    const worker = startWorker(
      ({ borrowed, go }) => {
        const stream = borrowed ? ca.Stream.from(borrowed) : new ca.Stream();
        parentPort.postMessage({ token: ca.alloc(KiB, { stream }).transfer() });
        Atomics.wait(go, 0, 0);
        Atomics.wait(go, 0, 1, 30);
        stream.close();
      },
      { borrowed, go },
    );
    const { token } = await worker.result;
    const buffer = ca.claim(token);
    // The first fill takes long enough for the close to arrive, and then for the stream's owner to queue a slow kernel.
    const owner = startWorker(
      ({ borrowed, go, simFile }) => {
        const sim = require(simFile);
        parentPort.postMessage('ready');
        Atomics.wait(go, 0, 0);
        Atomics.wait(go, 0, 1, 80);
        if (borrowed) sim.queueKernel(borrowed, 300_000);
      },
      { borrowed, go, simFile: require.resolve('../support/sim.js') },
    );
    await owner.result;
    sim.configure({ memoryCallMicros: 200_000 });
    Atomics.store(go, 0, 1);
    Atomics.notify(go, 0);
    buffer.fill(1);
    sim.configure({ memoryCallMicros: 0 });
    buffer.fill(2);
    expect(distinct(buffer.read())).toEqual([2]);
    if (borrowed) sim.synchronize(borrowed);
    expect(distinct(buffer.read())).toEqual([2]);
    await Promise.all([worker.terminate(), owner.terminate()]);
  },
);

function closedDuringCapture() {
  const { handle, stream, destroy } = foreignStream();
  const buffer = ca.alloc(4 * MiB, { stream });
  buffer.fill(7);
  sim.beginCapture(handle);
  stream.close();
  return { handle, buffer, destroy };
}

test('a borrowed stream that is closed during its capture leaves its buffer usable once that ends', () => {
  const { handle, buffer, destroy } = closedDuringCapture();
  expect(thrownBy(() => buffer.read())).toMatchObject({ code: 'ERR_CUDA', cudaCode: 900 });
  expect(ca.emptyCache()).toBe(0);
  expect(sim.endCapture(handle)).toBe(0);
  destroy();
  expect(distinct(buffer.read(new Uint8Array(KiB)))).toEqual([7]);
  buffer.free();
  expect(ca.emptyCache()).toBe(4 * MiB);
});

test('its memory, freed during the capture, returns after it and not before', () => {
  const { handle, buffer, destroy } = closedDuringCapture();
  buffer.free();
  expect(ca.emptyCache()).toBe(0);
  expect(sim.endCapture(handle)).toBe(0);
  destroy();
  expect(ca.emptyCache()).toBe(4 * MiB);
  endOtherLibrary();
  expect(leftovers()).toEqual({});
});

test('the capture stays valid if nothing of ours outlives the close', async () => {
  const { handle, stream } = foreignStream();
  const buffer = ca.alloc(0, { stream });
  sim.beginCapture(handle);
  stream.close();
  buffer.free();
  ca.emptyCache();
  expect(sim.usage().streams).toBe(2);
  expect(sim.endCapture(handle)).toBe(0);
  await until(() => sim.usage().streams === 1);
});

test('memory returns from a stream that a worker left in mid-capture', async () => {
  const { handle } = foreignStream();
  const worker = startWorker((handle) => {
    globalThis.stream = ca.Stream.from(handle);
    globalThis.buffer = ca.alloc(4 * MiB, { stream });
    const { parentPort } = require('node:worker_threads');
    parentPort.on('message', () => parentPort.postMessage(ca.Stream.from(handle).closed));
  }, handle);
  await worker.result;
  sim.beginCapture(handle);
  worker.postMessage('look');
  await new Promise((resolve) => worker.once('message', resolve));
  await worker.terminate();
  expect(sim.endCapture(handle)).toBe(0);
  expect(ca.emptyCache()).toBe(4 * MiB);
});
