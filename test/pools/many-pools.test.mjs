// Pools that share a device and an address space.
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { native } from '../../dist/binding/native.js';
import { ca, fresh, GiB, KiB, MiB, sim, validate } from '../support/harness.js';
import { endOtherLibrary } from '../support/streams.js';

beforeEach(() => fresh());
afterEach(endOtherLibrary);

test.each([
  ['one buffer', 1],
  ['65 buffers', 65],
])('two Allocators that take turns needing 8.125 GiB of 16, in %s, take only what they lack', (_, count) => {
  const pools = [new ca.Allocator(), new ca.Allocator()];
  const step = () => {
    for (const pool of pools) {
      for (const buffer of Array.from({ length: count }, () => pool.alloc((8.125 * GiB) / count))) buffer.free();
    }
  };
  step();
  for (let round = 0; round < 20; round++) {
    const before = sim.handleOperations();
    step();
    expect(sim.handleOperations() - before).toBeLessThanOrEqual(150);
  }
  for (const pool of pools) validate(pool);
});

test("a pool that is short waits for the work under another pool's cache", () => {
  fresh({ capacity: GiB });
  const [other, stream] = [new ca.Allocator(), new ca.Stream()];
  const buffer = other.alloc(900 * MiB, { stream });
  sim.hold(stream.handle);
  sim.queueFill(stream.handle, buffer.ptr + BigInt(899 * MiB), KiB, 1);
  buffer.free();
  sim.releaseAfter(stream.handle, 30);
  expect(ca.alloc(900 * MiB).byteLength).toBe(900 * MiB);
  expect(other.stats().reservedBytes).toBe(124 * MiB);
});

test("a pool that is short gets another's memory that lies across two streams' caches", () => {
  fresh({ capacity: 4 * MiB });
  const [other, stream] = [new ca.Allocator(), new ca.Stream()];
  const first = other.alloc(MiB);
  other.alloc(MiB, { stream }).free();
  first.free();
  expect(other.stats()).toMatchObject({ reservedBytes: 2 * MiB, releasableBytes: 2 * MiB });
  expect(ca.alloc(4 * MiB).byteLength).toBe(4 * MiB);
});

test('3,000 small Allocators reserve addresses in step with their use', () => {
  fresh({ capacity: 80 * GiB });
  const pools = Array.from({ length: 3000 }, () => new ca.Allocator());
  const buffers = pools.map((pool) => pool.alloc(KiB));
  expect(pools.every((pool) => pool.stats().virtualMemory)).toBe(true);
  expect(sim.addressBytes()).toBeLessThanOrEqual(16 * buffers.length * 2 * MiB);
});

test('3,000 small Allocators on the host leave the address space to WebAssembly', () => {
  const pools = Array.from({ length: 3000 }, () => new ca.Allocator({ backend: 'host', limit: '1TiB' }));
  const buffers = pools.flatMap((pool) => [pool.alloc(KiB), pool.alloc(4 * MiB)]);
  expect(pools.filter((pool) => pool.stats().virtualMemory)).toHaveLength(buffers.length / 2);
  expect(new WebAssembly.Memory({ initial: 1 }).buffer.byteLength).toBe(64 * KiB);
});

test('a pool that starts small can still fill the device with one buffer', () => {
  ca.alloc(4 * MiB).free();
  expect(ca.alloc(16 * GiB).byteLength).toBe(16 * GiB);
  expect(sim.usage().ranges).toBeLessThanOrEqual(3); // one for each class, and an alias
});

test("emptying each of many Allocators looks at the thread's buffers once for each collection, not for each call", () => {
  const pools = Array.from({ length: 200 }, () => new ca.Allocator());
  const buffers = pools.map((pool) => pool.alloc(KiB));
  const sweep = vi.spyOn(native, 'sweep');
  onTestFinished(() => sweep.mockRestore());
  for (const pool of pools) pool.emptyCache();
  expect(sweep.mock.calls.length).toBeLessThan(buffers.length / 10);
});
