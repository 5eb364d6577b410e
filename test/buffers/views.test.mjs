// Views from `subarray`, and `zero`: what the conformance suite cannot check without the simulated driver.
import { createRequire } from 'node:module';
import { beforeEach, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, fresh } = require('../support/harness.js');
const { thrownBy, collectUntil } = require('../support/lifetimes.js');
const { collect, distinct } = require('../support/streams.js');

beforeEach(() => fresh());

test.each([[9], [-9], [0, 9], [5, 4], [-1, 2], [0.5], [Number.NaN]])(
  'subarray(%d, %d) of 8 bytes throws',
  (...range) => {
    expect(() => ca.alloc(8).subarray(...range)).toThrow(RangeError);
  },
);

test('nothing reaches past the end of a view, though its parent has room', async () => {
  const parent = ca.alloc(16, { zero: true });
  const view = parent.subarray(4, 8);
  const other = ca.alloc(5);
  other.fill(1);
  expect(() => view.write(Uint8Array.of(1), 4)).toThrow(RangeError);
  expect(() => view.read(new Uint8Array(5))).toThrow(RangeError);
  expect(() => view.fill(1, 0, 5)).toThrow(RangeError);
  expect(() => view.copyFrom(other)).toThrow(RangeError);
  expect(() => other.copyFrom(view, { byteLength: 5 })).toThrow(RangeError);
  for (const host of [new Uint8Array(5), ca.allocPinned(5)]) {
    await expect(view.writeAsync(host)).rejects.toThrow(RangeError);
    await expect(view.readAsync(host)).rejects.toThrow(RangeError);
  }
  expect([distinct(parent.read()), distinct(other.read())]).toEqual([[0], [1]]);
});

test('a pinned copy and an overlapping one start where the view does', async () => {
  const parent = ca.alloc(6, { zero: true });
  const pinned = ca.allocPinned(3);
  pinned.bytes.set([1, 2, 3]);
  await parent.subarray(1).writeAsync(pinned);
  parent.subarray(2).copyFrom(parent.subarray(1, 4));
  await parent.subarray(3).readAsync(pinned);
  expect([...parent.read(), ...pinned.bytes]).toEqual([0, 1, 1, 2, 3, 0, 2, 3, 0]);
});

test('a view owns nothing, and ends with its parent', () => {
  const parent = ca.alloc(8);
  const view = parent.subarray();
  expect(() => ca.free(view)).toThrow(/^Cannot free a view/);
  expect(() => view.transfer()).toThrow(/^Cannot transfer a view/);
  view[Symbol.dispose]();
  expect([view.freed, ca.liveBuffers().length]).toEqual([false, 1]);
  ca.claim(parent.transfer());
  expect(view.freed).toBe(true);
  expect(thrownBy(() => view.ptr).message).toContain('transfer()');
});

test('a view keeps its parent from the collector', async () => {
  const views = [ca.alloc(8, { zero: true }).subarray(2).subarray(2)];
  await collect();
  expect(views.pop().read()).toEqual(new Uint8Array(4));
  await collectUntil(() => ca.stats().collected === 1);
});

test('a scope spares the parent of a view that it returns or keeps, and no other', () => {
  const views = [];
  ca.scope(() => {
    const { returned } = ca.scope(() => {
      views.push(ca.alloc(8).subarray(1), ca.alloc(8).subarray(1).keep(), ca.alloc(8).subarray(1));
      return { returned: [views[2]] };
    });
    expect([views[0], views[1], ...returned].map(({ freed }) => freed)).toEqual([true, false, false]);
  });
  expect(views.map(({ freed }) => freed)).toEqual([true, false, true]);
});

test("recordStream on a view holds back its parent's memory", () => {
  const stream = new ca.Stream();
  const parent = ca.alloc(MiB);
  sim.hold(stream.handle);
  parent.subarray(8, 16).recordStream(stream);
  parent.free();
  const { pendingBytes } = ca.stats();
  sim.release(stream.handle);
  expect(pendingBytes).toBe(MiB);
});

test('zeros are queued behind the work of a busy stream, which alloc does not wait for', () => {
  const stream = new ca.Stream();
  const used = ca.alloc(MiB, { stream });
  const { ptr } = used;
  sim.hold(stream.handle);
  used.fill(7);
  used.free();
  const buffer = ca.alloc(MiB, { stream, zero: true });
  sim.release(stream.handle);
  expect([buffer.ptr, distinct(buffer.read())]).toEqual([ptr, [0]]);
});
