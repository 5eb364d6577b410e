// What programs do with the package, for any runtime. The arguments are the backend to expect, and `collects` if the
// runtime can force a collection. The file is also its own worker and its own child process.
import assert from 'node:assert/strict';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import * as ca from 'cuda-allocator';

const self = fileURLToPath(import.meta.url);
const [backend, collects] = process.argv.slice(2);
const bytesOf = (buffer) => [...buffer.read(new Uint8Array(3))];

const steps = {
  copies() {
    const [source, target] = [ca.alloc('3MiB'), ca.alloc('3MiB')];
    assert.deepEqual([source.backend, source.ptr], [backend, BigInt(source.address)]);
    source.fill(7);
    source.write(Uint8Array.of(1, 2));
    target.copyFrom(source);
    assert.deepEqual(bytesOf(target), [1, 2, 7]);
    source.free();
    target.free();
    assert.throws(() => target.read(), { code: 'ERR_BUFFER_FREED' });
  },

  async scopes() {
    let temporary;
    const result = await ca.scope(async () => {
      await new Promise((resolve) => setTimeout(resolve));
      temporary = ca.alloc(64);
      return ca.alloc(64);
    });
    assert.deepEqual([temporary.freed, result.freed], [true, false]);
    result.free();
  },

  async streams() {
    const stream = new ca.Stream();
    const [buffer, pinned] = [ca.alloc(3, { stream }), ca.allocPinned(3)];
    const { bytes } = pinned;
    await buffer.writeAsync(Uint8Array.of(4, 5, 6));
    await buffer.readAsync(pinned);
    assert.deepEqual([...bytes], [4, 5, 6]);
    pinned.free();
    assert.deepEqual([pinned.freed, ...bytes], [true, 4, 5, 6]);
    buffer.free();

    const seen = [];
    for await (const batch of ca.prefetch([Uint8Array.of(1), Uint8Array.of(2)], { stream })) seen.push(batch.read()[0]);
    assert.deepEqual(seen, [1, 2]);
    await stream.synchronize();
    stream.close();
  },

  async 'running out of memory'() {
    const pool = new ca.Allocator({ limit: '64MiB' });
    const held = pool.alloc('48MiB');
    assert.throws(() => pool.alloc('48MiB'), { code: 'ERR_OUT_OF_MEMORY', requestedBytes: 48 * 2 ** 20 });
    assert.equal(pool.stats().forcedCollections > 0, collects === 'collects');
    const waiting = pool.allocAsync('48MiB');
    setTimeout(() => held.free(), 10);
    (await waiting).free();
    pool.close();
  },

  'dropped buffers'() {
    if (collects !== 'collects') return;
    const pool = new ca.Allocator({ limit: '64MiB' });
    for (let round = 0; round < 100; round++) pool.alloc('4MiB');
    assert.ok(pool.stats().collected >= 100 - 16);
    pool.close();
  },

  async 'a worker'() {
    const buffer = ca.alloc(3);
    buffer.fill(8);
    const worker = new Worker(self, { workerData: buffer.transfer() });
    assert.deepEqual(await Promise.all([once(worker, 'message'), once(worker, 'exit')]), [[[8, 8, 8]], [0]]);
  },

  async 'another process'() {
    const buffer = ca.alloc(3, { shareable: true });
    buffer.write(Uint8Array.of(1, 2, 3));
    const child = fork(self, ['open', JSON.stringify(buffer.share())]);
    assert.deepEqual(await once(child, 'exit'), [0, null]);
    assert.deepEqual(bytesOf(buffer), [3, 2, 1]);
    buffer.free();
  },
};

if (!isMainThread) {
  const buffer = ca.claim(workerData);
  parentPort.postMessage(bytesOf(buffer));
  buffer.free();
} else if (process.argv[2] === 'open') {
  const buffer = ca.openShared(JSON.parse(process.argv[3]));
  buffer.write(buffer.read().reverse());
  buffer.free();
} else {
  for (const step of Object.values(steps)) await step();
  assert.equal(ca.stats().liveBuffers, 0);
  console.log(`ok: an everyday program on the ${backend} backend`);
}
