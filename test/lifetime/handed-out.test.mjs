// Once an address or a stream's handle has left our sight, the collector no longer decides when it ends.
import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const {
  ca,
  sim,
  KiB,
  MiB,
  GiB,
  fresh,
  leftovers,
  runScript,
  thrownBy,
  collectUntil,
} = require('../support/lifetimes.js');
const { collect, distinct, turn } = require('../support/streams.js');

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(() => fresh({ capacity: GiB }, { backend, limit: GiB }));

  test.each([
    ['ptr', (size) => ca.alloc(size).ptr],
    ['address', (size) => BigInt(ca.alloc(size).address)],
    ["a view's ptr", (size) => ca.alloc(size).subarray(0, 8).ptr],
    ['a claimed buffer', (size, buffer = ca.alloc(size)) => [buffer.ptr, ca.claim(buffer.transfer())][0]],
  ])('an address from %s is never reused, until freeAll()', async (_, addressOf) => {
    const address = addressOf(600 * MiB);
    await collect();
    const error = thrownBy(() => ca.alloc(600 * MiB));
    expect(error).toMatchObject({ unreachableBytes: 600 * MiB, advice: expect.stringContaining('freeAll()') });
    expect(ca.freeAll()).toBe(1);
    expect(addressOf(600 * MiB)).toBe(address);
  });

  test('nor is a pinned or a shared one', async () => {
    const [ptr, token] = (() => [ca.allocPinned(KiB).ptr, ca.alloc(KiB, { shareable: true }).share()])();
    await collect();
    expect([ca.allocPinned(KiB).ptr === ptr, ca.openShared(token).byteLength]).toEqual([false, KiB]);
  });

  test('summary() and the error name such a buffer, and not one that is still held', async () => {
    const held = ca.alloc(100 * MiB, { label: 'held' });
    (() => held.ptr + ca.alloc(500 * MiB, { label: 'forgotten' }).ptr)();
    await collect();
    const named = /as their addresses were read:\n +500 MiB +forgotten \(1 buffer\)(?!\n +100 MiB)/;
    for (const text of [ca.summary(), ca.summary(0), thrownBy(() => ca.alloc(600 * MiB)).message])
      expect(text).toMatch(named);
    held.free();
  });

  test('a dropped Allocator gives its memory back, and its addresses go to nobody else', async () => {
    const released = [];
    const useOnce = () => {
      const pool = new ca.Allocator();
      released.push(pool.alloc(64 * MiB).ptr);
    };
    for (let round = 0; round < 3; round++) {
      useOnce();
      await collectUntil(() => !/other pools/.test(ca.summary()));
    }
    expect(new Set([...released, ca.alloc(64 * MiB).ptr]).size).toBe(4);
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });

  test('on segments, it keeps only the buffers whose addresses were read', async () => {
    (() => {
      const pool = new ca.Allocator({ virtualMemory: false });
      return [pool.alloc(64 * MiB, { label: 'read' }).ptr, pool.alloc(32 * MiB)].length;
    })();
    await collectUntil(() => /other pools +64 MiB/.test(ca.summary()));
    expect(ca.summary()).toMatch(/addresses were read:\n +64 MiB +read/);
  });

  test('an address cannot be read while its pool sleeps', async () => {
    const pool = new ca.Allocator();
    const [older, claimed, newest] = [pool.alloc(KiB), ca.claim(pool.alloc(KiB).transfer()), pool.alloc(KiB)];
    const { ptr } = newest;
    const asleep = pool.sleep();
    for (const read of [() => newest.ptr, () => older.address, () => claimed.ptr, () => older.subarray(8).ptr])
      expect(thrownBy(read).code).toBe('ERR_INVALID_STATE');
    await asleep;
    await pool.wake();
    expect(newest.ptr).toBe(ptr);
  });
});

test("requests that keep only a pointer across an await never read one another's data", async () => {
  fresh({ capacity: GiB });
  const use = async (ptr, byte) => {
    sim.queueFill(0n, ptr, 8, byte);
    await turn();
    await collect();
    await turn();
    return sim.peek(ptr, 1)[0];
  };
  const answers = [];
  for (let byte = 0; byte < 8; byte++) {
    answers.push(use(ca.alloc(KiB).ptr, byte));
    await collect();
  }
  expect(await Promise.all(answers)).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
});

test.each([
  ['once', '', 1],
  ["not under collect: 'all'", 'all', 0],
])('dropping such buffers warns %s', (_, setting, warnings) => {
  const script = `(async () => {
    for (let round = 0; round < 3; round++) {
      ca.alloc(1).ptr;
      await require('./test/support/streams.js').collect();
    }
  })()`;
  const { status, stderr } = runScript(script, { env: { CUDA_ALLOCATOR_COLLECT: setting } });
  expect([status, stderr.split('CUDA_ALLOCATOR_NOT_FREED').length - 1]).toEqual([0, warnings]);
});

describe('a stream', () => {
  beforeEach(() => fresh());

  test('whose handle was read outlives its object, where another does not', async () => {
    const handle = (() => [new ca.Stream(), new ca.Stream()][0].handle)();
    await collectUntil(() => sim.usage().streams < 2);
    await collect();
    sim.synchronize(handle); // the driver aborts on a dead stream
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });

  test("that is closed under a live buffer stays ahead of the default stream's later work", () => {
    const stream = new ca.Stream();
    const [{ handle }, buffer] = [stream, ca.alloc(KiB, { stream })];
    const { ptr } = buffer;
    sim.hold(handle);
    sim.queueFill(handle, ptr, KiB, 1);
    stream.close();
    sim.queueFill(0n, ptr, KiB, 2);
    sim.release(handle);
    expect(distinct(buffer.read())).toEqual([2]);
  });

  test('that is closed with no live buffer holds nothing up', () => {
    const stream = new ca.Stream();
    const { handle } = stream;
    sim.hold(handle);
    ca.alloc(KiB, { stream }).free();
    stream.close();
    expect(sim.calls().cuStreamWaitEvent).toBeUndefined();
    sim.release(handle);
  });
});
