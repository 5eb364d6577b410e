// A resize that does not fit, and the pool that a resizable buffer grows in.
import { createRequire } from 'node:module';
import { beforeEach, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, MiB, fresh, thrownBy } = require('../support/lifetimes.js');
const { collect } = require('../support/streams.js');

const GROWING = { maxByteLength: '1GiB' };

beforeEach(() => fresh());

test.each([
  ['its own', (buffer) => buffer],
  ['a claimed', (buffer) => ca.claim(buffer.transfer())],
])('%s buffer that is short asks onPressure, and otherwise stays as it was', (_, pass) => {
  ca.configure({ limit: '16MiB' });
  const buffer = pass(ca.alloc(2 * MiB, GROWING));
  const other = ca.alloc(10 * MiB);
  expect(thrownBy(() => buffer.resize(12 * MiB))).toMatchObject({
    code: 'ERR_OUT_OF_MEMORY',
    requestedBytes: 10 * MiB,
  });
  expect(buffer.byteLength).toBe(2 * MiB);
  ca.configure({ onPressure: () => other.free() });
  buffer.resize(12 * MiB);
  expect(ca.stats().requestedBytes).toBe(12 * MiB);
});

test("a claimed buffer that is short reports its Allocator's figures", () => {
  const pool = new ca.Allocator({ limit: '8MiB' });
  const buffer = ca.claim(pool.alloc(MiB, GROWING).transfer());
  expect(thrownBy(() => buffer.resize(9 * MiB)).stats.limitBytes).toBe(8 * MiB);
  pool.close();
});

test('onPressure may free the buffer that is growing', () => {
  const buffer = ca.alloc(MiB, GROWING);
  ca.configure({ limit: '16MiB', onPressure: () => buffer.free() });
  expect(thrownBy(() => buffer.resize(17 * MiB)).code).toBe('ERR_BUFFER_FREED');
});

test('a buffer can still grow when its Allocator has been dropped', async () => {
  const buffer = new ca.Allocator().alloc(MiB, GROWING);
  await collect();
  buffer.resize(9 * MiB);
  expect(buffer.read().length).toBe(9 * MiB);
});
