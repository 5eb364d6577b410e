import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, GiB, fresh, leftovers, runScript, thrownBy, validate } = require('../support/harness.js');
const { collect, turn } = require('../support/streams.js');
const { checkMarks, mark } = require('../support/survivors.js');

const INVALID_STATE = { code: 'ERR_INVALID_STATE' };

function model(options) {
  fresh({ capacity: GiB });
  const pool = new ca.Allocator(options);
  return { pool, buffers: mark([64, 3 * MiB, 9 * MiB + 32].map((size) => pool.alloc(size))) };
}

describe.each(['cuda', 'host'])('on %s', (backend) => {
  test('whatever touches the memory throws, from the call of sleep() until wake() resolves', async () => {
    const { pool, buffers } = model({ backend });
    const [buffer] = buffers;
    const other = new ca.Allocator({ backend }).alloc(64);
    const check = async () => {
      for (const call of [
        () => pool.alloc(1),
        () => pool.compact(),
        () => buffer.read(),
        () => buffer.write(new Uint8Array(1)),
        () => buffer.fill(0),
        () => buffer.copyFrom(other),
        () => other.copyFrom(buffer),
      ])
        expect(thrownBy(call)).toMatchObject(INVALID_STATE);
      await expect(buffer.readAsync()).rejects.toMatchObject(INVALID_STATE);
      await expect(buffer.writeAsync(new Uint8Array(1))).rejects.toMatchObject(INVALID_STATE);
    };
    await Promise.all([pool.sleep(), check()]);
    await check();
    await pool.wake();
    checkMarks(buffers);
  });

  test('buffers can be freed and collected while it sleeps, and their memory does not come back', async () => {
    const { pool, buffers } = model({ backend });
    void pool.alloc(20 * MiB).byteLength;
    const sleeping = pool.sleep();
    buffers[1].free();
    await sleeping;
    buffers[2].free();
    await collect();
    expect(pool.emptyCache()).toBe(0);
    expect(pool.stats()).toMatchObject({ reservedBytes: 0, cachedBytes: 0, liveBuffers: 1, requestedBytes: 64 });
    validate(pool);
    await pool.wake();
    expect(pool.stats().reservedBytes).toBe(2 * MiB);
    checkMarks(buffers);
  });

  test('overlapping calls take effect in order', async () => {
    const { pool, buffers } = model({ backend });
    await Promise.all([pool.wake(), pool.sleep(), pool.sleep(), pool.wake(), pool.sleep()]);
    expect(pool.stats().reservedBytes).toBe(0);
    await Promise.all([pool.wake(), pool.sleep(), pool.wake(), pool.wake()]);
    checkMarks(buffers);
  });
});

test('it waits for a pending copy without blocking the event loop', async () => {
  const { pool } = model();
  const stream = new ca.Stream();
  const buffer = pool.alloc(4, { stream });
  sim.hold(stream.handle);
  const copy = buffer.writeAsync(Uint8Array.of(1, 2, 3, 4));
  const sleeping = pool.sleep();
  for (let turns = 0; turns < 20; turns++) await turn();
  expect(sim.usage().bytes).toBeGreaterThan(0);
  sim.release(stream.handle);
  await Promise.all([copy, sleeping]);
  expect(sim.usage().bytes).toBe(0);
  await pool.wake();
  expect([...buffer.read()]).toEqual([1, 2, 3, 4]);
});

test.each([
  ['the device', () => sim.configure({ otherProcessBytes: GiB - 8 * MiB }), /others held less/],
  ['the limit', (pool) => pool.configure({ limit: 8 * MiB }), /Raise limit/],
  ['the headroom', (pool) => pool.configure({ headroom: GiB - 8 * MiB }), /Lower headroom/],
])('a wake that does not fit %s leaves the pool asleep and whole', async (_, squeeze, advice) => {
  const { pool, buffers } = model();
  await pool.sleep();
  squeeze(pool);
  await expect(pool.wake()).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY', advice: expect.stringMatching(advice) });
  expect(sim.usage().bytes).toBe(0);
  expect(thrownBy(() => buffers[0].read())).toMatchObject(INVALID_STATE);
  sim.configure({ otherProcessBytes: 0 });
  pool.configure({ limit: Infinity, headroom: 0 });
  await pool.wake();
  checkMarks(buffers);
});

test("another pool's cache makes way for a wake", async () => {
  const { pool, buffers } = model();
  await pool.sleep();
  ca.alloc(GiB).free();
  await pool.wake();
  checkMarks(buffers);
});

test.each([{ virtualMemory: false }, { splitThreshold: '4MiB' }])('it is refused with %o', async (options) => {
  const { pool, buffers } = model(options);
  await expect(pool.sleep()).rejects.toMatchObject({ ...INVALID_STATE, message: expect.stringMatching(/virtual/) });
  checkMarks(buffers);
});

test('it is refused during a graph capture, which stays valid', async () => {
  const { pool, buffers } = model();
  const stream = new ca.Stream();
  sim.retainContext();
  sim.beginCapture(stream.handle);
  await expect(pool.sleep()).rejects.toMatchObject({ code: 'ERR_CUDA', cudaCode: 900 });
  expect(sim.endCapture(stream.handle)).toBe(0);
  sim.releaseContext();
  checkMarks(buffers);
});

describe.each([
  ['close()', (pool) => pool.close()],
  ['shutdown()', () => ca.shutdown()],
])('%s leaves nothing', (_, end) => {
  test.each(['sleep', 'wake'])('during %s()', async (call) => {
    const { pool } = model();
    if (call === 'wake') await pool.sleep();
    const running = pool[call]();
    end(pool);
    await expect(running).rejects.toMatchObject({ code: 'ERR_ALLOCATOR_CLOSED' });
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
  });

  test('while asleep', async () => {
    const { pool } = model();
    await pool.sleep();
    end(pool);
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
  });
});

test.each(['await ', ''])('a worker that exits after `%spool.sleep()` leaves nothing', (wait) => {
  const inWorker = `const pool = new (require(${JSON.stringify(require.resolve('../../dist/index.js'))}).Allocator)();
    globalThis.held = pool.alloc('8MiB');
    (async () => { ${wait}pool.sleep(); process.exit(); })();`;
  const { status, stderr } = runScript(`
    new (require('node:worker_threads').Worker)(${JSON.stringify(inWorker)}, { eval: true }).on('exit', () => {
      const poll = setInterval(() => {
        const { bytes, pinnedBytes } = sim.usage();
        if (bytes + pinnedBytes > 0) return;
        ca.shutdown(); // the pinned pool, which is the process's, has the context
        if (Object.keys(leftovers()).length === 0) clearInterval(poll);
      }, 1);
    });`);
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
});

test('a sleep after an interrupted compact() keeps the bytes that were only in the new handles', async () => {
  fresh({ capacity: 80 * GiB });
  const pool = new ca.Allocator();
  pool.alloc(16 * MiB).free();
  const buffers = mark([pool.alloc(2 * MiB)]);
  sim.failCall({ name: 'cuMemSetAccess', nth: 2, code: 2, times: Infinity });
  expect(() => pool.compact()).toThrow(/cuMemSetAccess/);
  sim.reset();
  await pool.sleep();
  await pool.wake();
  checkMarks(buffers);
  validate(pool);
});
