// Bytes that nobody wrote are zero through every call of ours, until the address is read.
import { beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, KiB, MiB, sim } from '../support/harness.js';
import { distinct, filled } from '../support/streams.js';

const SIZE = 4 * KiB;

/** A buffer whose memory has just held another user's bytes. */
function reused(options) {
  ca.scope(() => ca.alloc(SIZE, options).fill(0xee));
  return ca.alloc(SIZE, options);
}

function reusedPinned() {
  ca.scope(() => ca.allocPinned(SIZE).write(filled(SIZE, 0xee)));
  return ca.allocPinned(SIZE);
}

const zerosWith = (start, end, byte) => new Uint8Array(SIZE).fill(byte, start, end);

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(() => fresh({}, { backend }));

  test.each([
    ['read', (buffer) => buffer.read()],
    ['readAsync', (buffer) => buffer.readAsync()],
    ['a view', (buffer) => buffer.subarray(100).read()],
    ['a read into pinned memory', (buffer) => buffer.read(reusedPinned()).read()],
    ['an async read into pinned memory', async (buffer) => (await buffer.readAsync(reusedPinned())).read()],
    ['a claim', (buffer) => ca.claim(buffer.transfer()).read()],
    [
      'a copy',
      (buffer) => {
        const target = ca.alloc(SIZE, { stream: new ca.Stream() });
        target.copyFrom(buffer);
        return target.read();
      },
    ],
  ])('%s gives zeros', async (_, read) => {
    expect(distinct(await read(reused()))).toEqual([0]);
  });

  test.each([
    ['write', (buffer) => buffer.write(filled(8, 1), 100)],
    ['writeAsync', (buffer) => buffer.writeAsync(filled(8, 1), 100)],
    ['fill', (buffer) => buffer.fill(1, 100, 108)],
    ['a view', (buffer) => buffer.subarray(100, 108).fill(1)],
    [
      'copyFrom',
      (buffer) => {
        const source = ca.alloc(8);
        source.fill(1);
        buffer.copyFrom(source, { offset: 100 });
      },
    ],
  ])('a short %s leaves zeros on both sides', async (_, write) => {
    for (const options of [undefined, { stream: new ca.Stream() }]) {
      const buffer = reused(options);
      await write(buffer);
      expect(buffer.read()).toEqual(zerosWith(100, 108, 1));
    }
  });

  test('what resize adds is zero, even where it once cut bytes off', () => {
    const buffer = ca.alloc(SIZE, { maxByteLength: MiB });
    buffer.fill(1);
    buffer.resize(8);
    buffer.resize(SIZE);
    expect(buffer.read()).toEqual(zerosWith(0, 8, 1));
  });

  test('a shared buffer is zeros to its opener, whose writes the owner then keeps', () => {
    const owner = ca.alloc(SIZE, { shareable: true });
    const opened = ca.openShared(owner.share());
    expect(distinct(opened.read())).toEqual([0]);
    opened.write(filled(8, 1), 100);
    expect(owner.read()).toEqual(zerosWith(100, 108, 1));
  });

  test('pinned memory is zeros, to its view, its own read and an upload', async () => {
    const target = ca.alloc(SIZE);
    target.fill(1);
    await target.writeAsync(reusedPinned());
    const partial = reusedPinned();
    partial.write(filled(8, 1), 100);
    expect([reusedPinned().read(), target.read(), reusedPinned().bytes].map(distinct)).toEqual([[0], [0], [0]]);
    expect(partial.bytes).toEqual(zerosWith(100, 108, 1));
  });

  test('pinned memory does not show what was staged through it', async () => {
    const pool = new ca.Allocator();
    await pool.alloc(SIZE).writeAsync(filled(SIZE, 0xee));
    pool.close();
    expect(distinct(ca.allocPinned(SIZE).bytes)).toEqual([0]);
  });
});

describe('on the simulated driver', () => {
  beforeEach(() => fresh());

  test.each([
    ['the newest buffer', (buffer) => buffer.ptr],
    ['an older one', (buffer) => ca.alloc(1) && buffer.ptr],
    ['a view', (buffer) => buffer.subarray(0, 8).ptr],
  ])("a kernel's bytes are kept, once the address of %s was read", (_, addressOf) => {
    const buffer = reused();
    sim.queueFill(0n, addressOf(buffer), SIZE, 5);
    expect(distinct(ca.claim(buffer.transfer()).read())).toEqual([5]);
  });

  test('a hit, and a slab that is written in order, queue no fill', () => {
    const slab = ca.alloc(MiB);
    for (let at = 0; at < MiB; at += 64 * KiB) slab.subarray(at, at + 64 * KiB).write(filled(64 * KiB, 3));
    expect([distinct(slab.read()), sim.calls().cuMemsetD8Async]).toEqual([[3], undefined]);
  });

  test('a write that fails uncovers nothing', () => {
    const buffer = reused();
    sim.failCall({ name: 'cuMemcpyHtoD_v2', code: 999 });
    expect(() => buffer.write(filled(SIZE, 1))).toThrow(/cuMemcpyHtoD/);
    expect(distinct(buffer.read())).toEqual([0]);
  });
});
