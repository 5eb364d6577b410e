import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';
import { runNodeSync } from '../support/programs.js';

const require = createRequire(import.meta.url);
const {
  ca,
  sim,
  KiB,
  MiB,
  GiB,
  fresh,
  leftovers,
  thrownBy,
  validate,
  gc,
  until,
  inProcess,
  startWorker,
} = require('../support/lifetimes.js');

beforeEach(() => fresh({ capacity: 4 * GiB }));

describe('a worker', () => {
  test('shares the default pool', async () => {
    const buffer = ca.alloc(64 * MiB);
    const { ptr } = buffer;
    buffer.free();
    const worker = startWorker(() => ca.alloc(64 * MiB).ptr, undefined, { stay: false });
    expect(await worker.result).toBe(ptr);
    expect(sim.usage().bytes).toBe(64 * MiB);
    await worker.exited;
  });

  test.each(['return', 'exit', 'throw'])('gives back buffers, pools and streams when it ends by %s', async (how) => {
    const worker = startWorker(
      (how) => {
        const stream = new ca.Stream();
        globalThis.held = [ca.alloc(64 * MiB, { stream }), new ca.Allocator().alloc(MiB), ca.allocPinned(KiB).bytes];
        if (how === 'exit') process.exit(3);
        if (how === 'throw') throw new Error('on purpose');
      },
      how,
      { stay: false },
    );
    worker.result.catch(() => {});
    expect(await worker.exited).toBe({ return: 0, exit: 3, throw: 1 }[how]);
    ca.emptyCache();
    await until(() => sim.usage().bytes + sim.usage().pinnedBytes + sim.usage().streams === 0);
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
  });

  test("keeps its buffers through another thread's freeAll() and shutdown()", async () => {
    const worker = startWorker(() => {
      const { parentPort } = require('node:worker_threads');
      const buffer = ca.alloc(64 * MiB);
      buffer.write(Uint8Array.of(7));
      parentPort.on('message', () => parentPort.postMessage(buffer.read(new Uint8Array(1))[0]));
    });
    await worker.result;
    expect([ca.liveBuffers(), ca.freeAll()]).toEqual([[], 0]);
    ca.alloc(512 * MiB);
    expect(ca.shutdown()).toBe(64 * MiB);
    expect(sim.usage()).toMatchObject({ bytes: 64 * MiB, contextRefs: 1 });
    worker.postMessage('read');
    expect(await new Promise((resolve) => worker.once('message', resolve))).toBe(7);
    await worker.terminate();
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
  });

  test('carries on while another thread shuts down again and again', async () => {
    const worker = startWorker(() => {
      let intact = 0;
      for (let i = 0; i < 1000; i++) {
        const buffer = ca.alloc((1 + (i % 5)) * MiB);
        buffer.write(Uint32Array.of(i));
        intact += buffer.read(new Uint32Array(1))[0] === i;
        buffer.free();
      }
      return intact;
    });
    const timer = setInterval(() => {
      for (let i = 0; i < 50; i++) ca.shutdown();
    });
    expect(await worker.result.finally(() => clearInterval(timer))).toBe(1000);
    await worker.terminate();
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });

  // In a process of its own, since the way that this fails is an abort.
  test.each(['allocating', 'failing', 'copying'])('may be terminated at any moment while %s', (activity) => {
    const left = inProcess(
      async (activity) => {
        fresh({ capacity: 4 * GiB });
        const churn = async (activity) => {
          const pool = new ca.Allocator({ limit: 64 * MiB, collect: activity !== 'failing', onPressure() {} });
          const stream = new ca.Stream();
          const held = pool.alloc(8 * MiB, { stream });
          const tooLong = new Uint8Array(8 * MiB + 1);
          const steps = {
            allocating: [
              (i) => ca.alloc(1 + i * KiB).free(),
              () => pool.alloc(16 * MiB),
              () => ca.claim(ca.alloc(KiB).transfer()).free(),
              () => ca.scope(() => void ca.allocPinned(KiB).bytes),
              () => [ca.stats(), ca.liveBuffers()],
              () => new ca.Allocator().close(),
            ],
            failing: [
              () => held.write(tooLong),
              () => pool.alloc(60 * MiB),
              () => ca.alloc(1, { device: 9 }),
              () => pool.configure({ virtualMemory: false }),
            ],
            copying: [
              () => held.writeAsync(new Uint8Array(64)),
              () => held.readAsync(new Uint8Array(64)),
              () => ca.emptyCacheAsync(),
            ],
          }[activity];
          require('node:worker_threads').parentPort.postMessage('started');
          for (let i = 0; ; i++) {
            try {
              await steps[i % steps.length](i % 4096);
            } catch (error) {
              if (activity !== 'failing') throw error;
            }
          }
        };
        const lane = async () => {
          for (let round = 0; round < 6; round++) {
            const worker = startWorker(churn, activity);
            await worker.result;
            await new Promise((resolve) => setTimeout(resolve, Math.random() * 20));
            await worker.terminate();
          }
        };
        await Promise.all([lane(), lane()]);
        validate();
        const live = ca.shutdown();
        await until(() => Object.keys(leftovers()).length === 0);
        return live;
      },
      { data: activity },
    );
    expect(left).toBe(0);
  });
});

test('four workers allocate at once without overlap, and everything returns when they are terminated', async () => {
  const arrived = new Int32Array(new SharedArrayBuffer(8));
  const allocate = (arrived) => {
    Atomics.add(arrived, 0, 1);
    while (Atomics.load(arrived, 0) < 4) Atomics.wait(arrived, 1, 0, 0.1);
    const held = [];
    globalThis.held = held;
    for (let i = 0; i < 5000; i++) {
      held[i % 100]?.free();
      held[i % 100] = ca.alloc(1 + ((i * 104_729) % (4 * MiB)));
    }
    return held.map(({ address, byteLength }) => [address, address + byteLength]);
  };
  const workers = Array.from({ length: 4 }, () => startWorker(allocate, arrived));
  const ranges = (await Promise.all(workers.map((worker) => worker.result))).flat().sort(([a], [b]) => a - b);
  expect(ranges).toHaveLength(400);
  expect(ranges.filter(([start], i) => i > 0 && start < ranges[i - 1][1])).toEqual([]);
  validate();
  await Promise.all(workers.map((worker) => worker.terminate()));
  ca.emptyCache();
  expect(sim.usage().bytes).toBe(0);
});

test("a terminated worker's blocks return only after its copy in flight ends", async () => {
  fresh({ capacity: GiB });
  const worker = startWorker(async () => {
    const { parentPort } = require('node:worker_threads');
    const stream = new ca.Stream();
    const [buffer, pinned] = [ca.alloc(64 * MiB, { stream }), ca.allocPinned(MiB)];
    parentPort.once('message', () => {
      buffer.writeAsync(pinned);
      buffer.readAsync(new Uint8Array(KiB));
      parentPort.postMessage('copying');
    });
    return [stream.handle, buffer.ptr];
  });
  const [stream, ptr] = await worker.result;
  sim.hold(stream);
  worker.postMessage('copy');
  await new Promise((resolve) => worker.once('message', resolve));
  await worker.terminate();
  const other = ca.alloc(64 * MiB);
  expect(other.ptr).not.toBe(ptr);
  other.free();
  expect(sim.usage().pinnedBytes).toBeGreaterThan(0);
  sim.release(stream);
  ca.emptyCache();
  await until(() => sim.usage().bytes + sim.usage().pinnedBytes === 0);
  ca.shutdown();
  expect(leftovers()).toEqual({});
});

test('workers can load the addon one after another, under a main thread that never does', () => {
  const inWorker = `
    const ca = require(${JSON.stringify(require.resolve('../../dist/index.js'))});
    const { parentPort, workerData: last } = require('node:worker_threads');
    const inherited = ca.stats().liveBuffers;
    globalThis.held = ca.alloc('600MiB');
    held.writeAsync(new Uint8Array(8)).then(() => parentPort.postMessage([inherited, last ? ca.shutdown() : null]));`;
  const script = `
    const sim = require(${JSON.stringify(require.resolve('../support/sim.js'))});
    const { once } = require('node:events');
    const { Worker } = require('node:worker_threads');
    sim.configure({ capacity: 2 ** 30 });
    (async () => {
      const seen = [];
      for (let i = 0; i < 4; i++) {
        const worker = new Worker(${JSON.stringify(inWorker)}, { eval: true, workerData: i === 3 });
        seen.push([...(await once(worker, 'message'))[0], sim.usage().contextRefs]);
        await worker.terminate();
      }
      console.log(JSON.stringify({ seen, bytes: sim.usage().bytes }));
    })();`;
  const { status, stdout, stderr } = runNodeSync(['-e', script]);
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(JSON.parse(stdout)).toEqual({
    seen: [
      [0, null, 1],
      [0, null, 1],
      [0, null, 1],
      [0, 0, 0],
    ],
    bytes: 0,
  });
});

describe('transfer() and claim()', () => {
  const claimAndHold = (token) => {
    globalThis.held = ca.claim(token);
    return { ...ca.liveBuffers()[0], ptr: globalThis.held.ptr, byte: globalThis.held.read(new Uint8Array(1))[0] };
  };

  test('hand over the same memory, once', async () => {
    const buffer = ca.alloc(64 * MiB, { label: 'batch' });
    const { ptr } = buffer;
    buffer.write(Uint8Array.of(42));
    const token = buffer.transfer();
    expect(thrownBy(() => buffer.ptr).code).toBe('ERR_BUFFER_FREED');
    const worker = startWorker(claimAndHold, token);
    expect(await worker.result).toEqual({ ptr, byteLength: 64 * MiB, device: 0, label: 'batch', byte: 42 });
    expect(sim.usage().bytes).toBe(64 * MiB);
    expect(thrownBy(() => ca.claim(token)).code).toBe('ERR_BUFFER_FREED');
    await worker.terminate();
    ca.emptyCache();
    expect(sim.usage().bytes).toBe(0);
  });

  test('a token never claimed shows in the stats until the main thread shuts down', async () => {
    const worker = startWorker(() => ({ token: ca.alloc(64 * MiB).transfer(), left: ca.shutdown() }));
    const { token, left } = await worker.result;
    await worker.terminate();
    gc();
    ca.emptyCache();
    expect([left, sim.usage().bytes, ca.stats().liveBuffers]).toEqual([64 * MiB, 64 * MiB, 1]);
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
    expect(thrownBy(() => ca.claim(token)).code).toBe('ERR_BUFFER_FREED');
  });

  test("a private pool's buffer outlives its pool and its worker", async () => {
    const worker = startWorker(() => {
      const pool = new ca.Allocator();
      const buffer = pool.alloc(64 * MiB, { stream: new ca.Stream() });
      buffer.write(Uint8Array.of(42));
      pool.alloc(256 * MiB);
      return buffer.transfer();
    });
    const token = await worker.result;
    await worker.terminate();
    await until(() => sim.usage().bytes === 64 * MiB);
    const buffer = ca.claim(token);
    expect(buffer.read(new Uint8Array(1))[0]).toBe(42);
    buffer.free();
    await until(() => sim.usage().bytes + sim.usage().ranges + sim.usage().streams === 0);
  });

  test("a worker that ends holding a private pool's buffer returns it, and leaves the pool open", async () => {
    const pool = new ca.Allocator();
    const worker = startWorker(claimAndHold, pool.alloc(64 * MiB).transfer());
    await worker.result;
    await worker.terminate();
    pool.alloc(64 * MiB).free();
    expect(sim.usage().bytes).toBe(64 * MiB);
    pool.close();
    expect(leftovers()).toEqual({});
  });

  test('a buffer claimed before its thread has allocated follows a later change of collect', async () => {
    const worker = startWorker(
      (token) => {
        ca.configure({ collect: false });
        (() => void ca.claim(token))();
        ca.configure({ collect: true });
        ca.alloc(3 * GiB).free();
        return ca.stats().collected;
      },
      ca.alloc(3 * GiB).transfer(),
      { stay: false },
    );
    expect(await worker.result).toBe(1);
    await worker.exited;
  });

  test.each([undefined, null, 7, {}, { transferId: -1 }, { transferId: '1' }])('%j is not a token', (token) => {
    expect(() => ca.claim(token)).toThrow(TypeError);
  });
});
