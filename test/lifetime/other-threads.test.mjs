// Memory that another thread has dropped, or never claimed.
import { createRequire } from 'node:module';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, MiB, GiB, fresh, thrownBy, startWorker } = require('../support/lifetimes.js');

async function started(action, data) {
  const worker = startWorker(action, data);
  onTestFinished(() => worker.terminate());
  worker.first = await worker.result;
  return worker;
}

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(() => fresh({ capacity: GiB }, { backend, limit: GiB }));

  describe('tokens that nobody claims', () => {
    test('are named by the error and summary(), and freed by freeAll()', () => {
      const tokens = Array.from({ length: 10 }, () => ca.alloc(100 * MiB, { label: 'batch' }).transfer());
      const error = thrownBy(() => ca.alloc(100 * MiB));
      for (const text of [error.message, ca.summary()])
        expect(text).toMatch(/not claimed:\n +1000 MiB +batch \(10 buffers/);
      expect(error).toMatchObject({ unclaimedBytes: 1000 * MiB, advice: expect.not.stringContaining('limit') });
      expect([new ca.Allocator().freeAll(), ca.freeAll(), ca.stats().liveBuffers]).toEqual([0, 10, 0]);
      expect(thrownBy(() => ca.claim(tokens[0])).message).toContain('freeAll()');
    });

    test("are left by another thread's freeAll(), until their sender has ended", async () => {
      const token = ca.alloc(MiB).transfer();
      const worker = await started(() => [ca.freeAll(), ca.alloc(MiB).transfer()][0]);
      ca.claim(token).free();
      expect([worker.first, ca.freeAll()]).toEqual([0, 0]);
      await worker.terminate();
      expect(ca.freeAll()).toBe(1);
    });

    test('are freed when the worker that they were for exits', async () => {
      const [worker, other] = [await started(() => 0), await started(() => 0)];
      const claimed = ca.claim(ca.alloc(MiB).transfer(worker));
      for (let i = 0; i < 20; i++) ca.alloc(MiB).transfer(worker);
      const spared = ca.alloc(MiB).transfer(other);
      await worker.terminate();
      expect([ca.stats().liveBuffers, ca.claim(spared).byteLength, worker.listenerCount('exit')]).toEqual([2, MiB, 0]);
      expect(thrownBy(() => claimed.transfer(worker)).code).toBe('ERR_INVALID_STATE');
      expect(() => claimed.transfer({ threadId: 1 })).toThrow(TypeError);
      expect(claimed.freed).toBe(false);
    });
  });

  describe('a thread that is short', () => {
    const dropMost = () => void ca.alloc(900 * MiB);

    test.each(['alloc', 'allocAsync'])('gets what a worker has dropped, through %s', async (name) => {
      await started(dropMost);
      expect((await ca[name](900 * MiB)).byteLength).toBe(900 * MiB);
      expect(ca.stats()).toMatchObject({ collected: 1, ooms: 0 });
    });

    test('gets what the main thread has dropped', async () => {
      dropMost();
      expect((await started(() => ca.alloc(900 * MiB).byteLength)).first).toBe(900 * MiB);
    });

    test('fails in the end if the other never answers, or holds its buffer', async () => {
      const gate = new Int32Array(new SharedArrayBuffer(4));
      await started((shared) => {
        globalThis.held = ca.alloc(900 * MiB);
        require('node:worker_threads').parentPort.postMessage('blocking');
        Atomics.wait(shared, 0, 0);
      }, gate);
      expect(thrownBy(() => ca.alloc(900 * MiB)).code).toBe('ERR_OUT_OF_MEMORY');
      Atomics.store(gate, 0, 1);
      Atomics.notify(gate, 0);
      expect(thrownBy(() => ca.alloc(900 * MiB)).code).toBe('ERR_OUT_OF_MEMORY');
    });
  });
});
