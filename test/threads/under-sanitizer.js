// What scripts/sanitize/threads.sh runs in Node: every path on which the addon's own threads meet JavaScript's. Three
// threads at once wait in one pool's queue, await copies, call the C API and run sessions, on too little memory.
const assert = require('node:assert/strict');
const { once } = require('node:events');
const { isMainThread, threadId, Worker } = require('node:worker_threads');
const sim = require('../support/sim.js');
const ca = require('cuda-allocator');
const { binaryPath } = require('cuda-allocator/addon');
const { attach } = require('cuda-allocator/onnxruntime');
const ort = require('onnxruntime-node');
const { buildEncoder, feedsFor } = require('../../examples/onnx/encoder.js');
const { table } = require('../support/c-api.js');
const { seededRandom } = require('../support/random.js');

const MiB = 2 ** 20;
const ROUNDS = 30;
const below = seededRandom(threadId + 1);
const repeat = async (count, step) => {
  for (let round = 0; round < count; round++) await step(round);
};

async function waitAndCopy(stream, byte) {
  const signal = below(4) === 0 ? AbortSignal.timeout(below(3)) : undefined;
  const buffer = await ca.allocAsync((4 + below(12)) * MiB, { stream, signal }).catch((error) => {
    assert.equal(error.name, 'TimeoutError');
  });
  if (!buffer) return;
  await buffer.writeAsync(new Uint8Array(64).fill(byte));
  const reading = buffer.readAsync(new Uint8Array(64));
  buffer.free();
  assert.deepEqual(await reading, new Uint8Array(64).fill(byte));
  if (below(8) === 0) await ca.emptyCacheAsync();
}

async function callNatively(stream) {
  const [OK, OUT_OF_MEMORY, CUDA] = [0, 1, 1];
  const [pointer, pool] = [new BigUint64Array(1), new BigUint64Array(1)];
  const status = table.alloc(pointer, 1 + below(MiB), CUDA, 0, stream.handle);
  if (status !== OUT_OF_MEMORY) {
    assert.equal(status, OK, table.lastError());
    assert.equal(table.recordStream(pointer[0], 0, 0), OK);
    assert.equal(table.free(pointer[0]), OK);
  }
  assert.equal(table.createGraphPool(pool, 1), OK);
  assert.deepEqual([table.graphAlloc(pointer, MiB, pool[0], 0), table.free(pointer[0])], [OK, OK]);
  assert.equal(table.stats(1, new BigUint64Array(32), 256), OK);
  assert.equal(table.releaseGraphPool(pool[0]), OK);
  await stream.synchronize();
}

async function sleepAndWake() {
  const pool = new ca.Allocator({ device: 1 });
  const buffer = pool.alloc(64, { zero: true });
  await Promise.all([pool.sleep(), pool.wake()]);
  assert.deepEqual(buffer.read(), new Uint8Array(64));
  pool.close();
}

async function runSession(options) {
  const own = { preferredOutputLocation: 'gpu-buffer', intraOpNumThreads: 1 };
  const session = await ort.InferenceSession.create(buildEncoder(), { ...options, ...own });
  const runs = [8, 30, 8].map((tokens) => session.run(feedsFor(ort, 1, tokens)));
  for (const outputs of await Promise.all(runs)) for (const tensor of Object.values(outputs)) tensor.dispose();
  await session.release();
}

function work(options) {
  const streams = [new ca.Stream(), new ca.Stream(), new ca.Stream()];
  return Promise.all([
    ...streams.slice(1).map((stream) => repeat(ROUNDS, (round) => waitAndCopy(stream, round))),
    repeat(ROUNDS, () => callNatively(streams[0])),
    repeat(3, sleepAndWake),
    repeat(3, () => runSession(attach(ort, options))),
  ]);
}

async function main() {
  sim.configure({ devices: 2, randomDelayMicros: 100 });
  ca.configure({ device: 0, limit: 32 * MiB, headroom: MiB, idleTimeout: 2 });
  const allocator = new ca.Allocator({ backend: 'host' });
  assert.ok(binaryPath().startsWith(process.env.CUDA_ALLOCATOR_PREBUILD), 'another build was loaded');
  const options = attach(ort, { allocator });
  const workers = [1, 2].map(() => once(new Worker(__filename, { workerData: options }), 'exit'));
  const [, ...exits] = await Promise.all([work(options), ...workers]);
  assert.deepEqual(exits, [[0], [0]]);
  assert.ok(ca.stats().retries > 0 && allocator.stats().allocs > 0, 'nothing was short, or no session used the pool');
  console.log('ok');
}

// Node exits with 0 when only a promise that never resolves is left, so a thread counts as failed until it ends.
process.exitCode = 1;
(isMainThread ? main() : work(require('node:worker_threads').workerData)).then(() => {
  process.exitCode = 0;
});
