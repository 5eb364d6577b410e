// Two GPUs. The simulated driver aborts when a device touches memory that it has no access to.
import { beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, leftovers, MiB, runScript, sim, thrownBy } from '../support/harness.js';
import { distinct, MODES, stillPending, until } from '../support/streams.js';

/** Has device 1 write to both ends of a buffer, and returns what they then hold. */
function writeFromPeer(buffer, byte) {
  const stream = new ca.Stream({ device: 1 });
  const ends = [buffer.subarray(0, 16), buffer.subarray(-16)];
  for (const end of ends) sim.queueFill(stream.handle, end.ptr, 16, byte, 1);
  sim.synchronize(stream.handle, 1);
  stream.close();
  return distinct(ends.flatMap((end) => [...end.read()]));
}

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ capacity: GiB }, { virtualMemory }));

  test.each([
    ['can', undefined],
    ['cannot', []],
  ])('a copy between devices that %s be peers is one call, and the host does not wait', async (_, peerPairs) => {
    sim.configure({ peerPairs });
    const [from, to] = [new ca.Stream(), new ca.Stream({ device: 1 })];
    const [source, target] = [ca.alloc(256 * MiB, { stream: from }), ca.alloc(256 * MiB, { stream: to })];
    const [waits, crossed] = [sim.hostWaits(), sim.transferredBytes()];
    sim.hold(from.handle);
    source.fill(7, 0, 16);
    target.copyFrom(source);
    source.fill(8, 0, 16); // must not overtake the copy
    expect([sim.calls().cuMemcpyPeerAsync, sim.hostWaits(), sim.transferredBytes()]).toEqual([1, waits, crossed]);
    const done = to.synchronize();
    expect(await stillPending(done)).toBe(true);
    sim.release(from.handle);
    await done;
    expect(distinct(target.read(new Uint8Array(16)))).toEqual([7]);
  });

  test('the source of a copy between default streams is not reused or released before the copy has run', () => {
    const [source, target] = [ca.alloc(4 * MiB), ca.alloc(4 * MiB, { device: 1 })];
    source.fill(7);
    sim.hold(0n, 1);
    target.copyFrom(source);
    source.free();
    ca.scope(() => ca.alloc(4 * MiB).fill(8));
    sim.releaseAfter(0n, 20, 1);
    ca.emptyCache();
    expect(distinct(target.read())).toEqual([7]);
  });

  test.each([[[1]], [[0, 1]], ['all']])('peers: %j lets the other device write to every kind of buffer', (peers) => {
    ca.configure({ peers, splitThreshold: 128 * MiB });
    const resized = ca.alloc(KiB, { maxByteLength: 64 * MiB });
    resized.resize(64 * MiB);
    const buffers = [KiB, 8 * MiB, 70 * MiB, 128 * MiB].map((size) => ca.alloc(size));
    for (const buffer of [...buffers, resized, ca.alloc(KiB, { shareable: true })])
      expect(writeFromPeer(buffer, 5)).toEqual([5]);
    ca.shutdown();
    expect([leftovers(0), leftovers(1)]).toEqual([{}, {}]);
  });

  test('without peers it cannot', () => {
    const { signal } = runScript(`ca.configure({ virtualMemory: ${virtualMemory} });
      sim.queueFill(new ca.Stream({ device: 1 }).handle, ca.alloc(16).keep().ptr, 16, 1, 1);`);
    expect(signal).toBe('SIGABRT');
  });

  test("a buffer that a peer's stream is recorded on is not released under its work", async () => {
    ca.configure({ peers: [1], maxCached: 0 });
    const [buffer, stream] = [ca.alloc(8 * MiB), new ca.Stream({ device: 1 })];
    sim.hold(stream.handle, 1);
    sim.queueFill(stream.handle, buffer.ptr, 8 * MiB, 1, 1);
    buffer.recordStream(stream);
    buffer.free();
    expect(ca.stats().pendingBytes).toBeGreaterThanOrEqual(8 * MiB);
    sim.release(stream.handle, 1);
    await until(() => ca.stats().reservedBytes === 0);
  });
});

describe('access survives', () => {
  beforeEach(() => fresh({ capacity: 96 * MiB }));

  /** A write from device 1 that is still queued, which only a wait for that device would see through. */
  function writeLate(buffer, byte) {
    const { handle } = new ca.Stream({ device: 1 });
    sim.hold(handle, 1);
    sim.queueFill(handle, buffer.ptr, buffer.byteLength, byte, 1);
    sim.releaseAfter(handle, 20, 1);
  }

  test('an alias', () => {
    const pool = new ca.Allocator({ peers: [1] });
    const buffers = Array.from({ length: 4 }, () => pool.alloc(22 * MiB));
    for (const buffer of [buffers[0], buffers[2]]) buffer.free();
    const created = sim.calls().cuMemCreate;
    const mapped = sim.calls().cuMemMap;
    expect(writeFromPeer(pool.alloc(30 * MiB), 5)).toEqual([5]);
    expect(sim.calls().cuMemMap - mapped).toBeGreaterThan(sim.calls().cuMemCreate - created);
  });

  test.each([
    ['on the device', 'off'],
    ['through the host', 16 * MiB],
  ])("compact() %s, which waits for the peer's work", (_, limit) => {
    const pool = new ca.Allocator({ peers: [1] });
    pool.alloc(16 * MiB).free();
    const survivor = pool.alloc(3 * MiB);
    pool.configure({ limit });
    writeLate(survivor, 4);
    expect(pool.compact()).toBe(12 * MiB);
    expect([distinct(survivor.read()), writeFromPeer(survivor, 5)]).toEqual([[4], [5]]);
  });

  test("sleep() and wake(), which waits for the peer's work", async () => {
    const pool = new ca.Allocator({ peers: [1] });
    const buffer = pool.alloc(3 * MiB);
    writeLate(buffer, 4);
    await pool.sleep();
    await pool.wake();
    expect([distinct(buffer.read()), writeFromPeer(buffer, 5)]).toEqual([[4], [5]]);
  });
});

describe('peers that cannot be', () => {
  beforeEach(() => fresh({ capacity: GiB }));

  test('are named, and change nothing', () => {
    sim.configure({ peerPairs: [] });
    const refusal = /device 0, but the driver says that device 1 cannot/;
    expect(() => new ca.Allocator({ peers: 'all' })).toThrow(refusal);
    expect(() => ca.configure({ peers: [1], device: 0 })).toThrow(refusal);
    ca.stats();
    expect(() => ca.configure({ peers: [1] })).toThrow(refusal);
    expect(ca.alloc(KiB).byteLength).toBe(KiB);
  });

  test.each([
    [[2], /each of peers to be from 0 to 1, received 2/],
    [[-1], /each of peers to be an integer/],
    [1, /a list of devices/],
    ['1', /a list of devices/],
  ])('%j is refused', (peers, message) => {
    expect(() => ca.configure({ peers })).toThrow(message);
    expect(() => new ca.Allocator({ peers })).toThrow(message);
  });

  test('do not matter on the host backend, which is one device', () => {
    ca.configure({ peers: [1] });
    ca.configure({ backend: 'host' });
    expect(ca.alloc(KiB).backend).toBe('host');
  });
});

test('peers can change only while no memory is reserved', () => {
  fresh({ capacity: GiB });
  ca.alloc(KiB).free();
  expect(thrownBy(() => ca.configure({ peers: [1] })).message).toMatch(/^peers cannot change/);
  ca.emptyCache();
  ca.configure({ peers: [1] });
  expect(writeFromPeer(ca.alloc(KiB), 5)).toEqual([5]);
});

test('the variable sets peers', () => {
  const source = 'sim.queueFill(new ca.Stream({ device: 1 }).handle, ca.alloc(16).keep().ptr, 16, 1, 1);';
  expect(runScript(source, { env: { CUDA_ALLOCATOR_PEERS: '0, 1' } }).status).toBe(0);
});
