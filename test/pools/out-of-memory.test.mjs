import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';

const { ca, sim, MiB, GiB, fresh, thrownBy, validate } = createRequire(import.meta.url)('../support/harness.js');

describe.each([true, false])('with virtualMemory %s', (virtualMemory) => {
  test('the error gives its figures as text and as fields, and the pool carries on', () => {
    fresh({ capacity: 8 * GiB, otherProcessBytes: 3 * GiB }, { virtualMemory });
    const weights = ca.alloc('4GiB', { label: 'weights' });
    weights.write(Uint8Array.of(1, 2, 3));
    const error = thrownBy(() => ca.alloc('2GiB'));
    const stranded = sim.usage().bytes - 4 * GiB; // the last handle may run past the buffer
    expect(error).toBeInstanceOf(Error);
    expect(error).toMatchObject({
      code: 'ERR_OUT_OF_MEMORY',
      requestedBytes: 2 * GiB,
      deviceFreeBytes: GiB - stranded,
      deviceTotalBytes: 8 * GiB,
      otherBytes: 3 * GiB,
      strandedBytes: stranded,
      stats: { allocatedBytes: 4 * GiB, reservedBytes: sim.usage().bytes, ooms: 1 },
      holders: [{ name: 'weights', buffers: 1, bytes: 4 * GiB }],
    });
    expect(error.message).toMatch(/allocate 2 GiB on cuda device 0.*live +4 GiB.*others +3 GiB.*iB of 8 GiB/s);
    expect(error.advice).toMatch(/others held less/);
    expect(error.message).toContain(error.advice);
    validate();
    expect(ca.alloc('1GiB').byteLength).toBe(GiB);
    expect([...weights.read(new Uint8Array(3))]).toEqual([1, 2, 3]);
  });

  test.each([
    ['the limit', { limit: '2GiB' }, 2 * GiB, /Raise limit to 3 GiB/],
    ['a request larger than the device', {}, 9 * GiB, /larger than the device/],
    ['the largest size there is', {}, Number.MAX_SAFE_INTEGER, /larger than the device/],
    ['live buffers', {}, 7.5 * GiB, /Live buffers fill/],
  ])('the advice points at %s', (_, options, size, advice) => {
    fresh({ capacity: 8 * GiB }, { virtualMemory, ...options });
    const held = ca.alloc(GiB);
    expect(thrownBy(() => ca.alloc(size)).advice).toMatch(advice);
    held.free();
  });

  test("another pool's cache gives way before alloc fails", () => {
    fresh({ capacity: 8 * GiB }, { virtualMemory });
    const other = new ca.Allocator({ virtualMemory });
    other.alloc('6GiB').free();
    ca.alloc('6GiB').free();
    expect(other.alloc('7GiB').byteLength).toBe(7 * GiB);
    expect(ca.stats().ooms + other.stats().ooms).toBe(0);
  });

  test('a device too full for a context is out of memory, until there is room', () => {
    fresh(
      { capacity: GiB, contextCost: 300 * MiB, otherProcessBytes: 900 * MiB },
      { virtualMemory: virtualMemory && 'auto' },
    );
    const error = thrownBy(() => ca.alloc(MiB));
    expect(error).toMatchObject({ code: 'ERR_OUT_OF_MEMORY', deviceFreeBytes: null });
    expect(error.advice).toMatch(/other processes/i);
    sim.configure({ otherProcessBytes: 0 });
    ca.alloc(MiB);
    expect(ca.stats()).toMatchObject({ virtualMemory, fallbackReason: null, liveBuffers: 1 });
  });

  test('a limit below one page is named as the cause', () => {
    fresh({}, { virtualMemory, limit: '1MiB' });
    expect(thrownBy(() => ca.alloc(1)).advice).toMatch(/Raise limit to 2 MiB/);
  });
});

test('the host backend does not blame a device for a request above its memory', () => {
  fresh({}, { backend: 'host' });
  const error = thrownBy(() => ca.alloc(ca.devices()[0].totalBytes + 1));
  expect(error.message).toMatch(/on host device 0.*Raise limit/s);
});

test('the host backend is as large as its limit', () => {
  fresh({}, { backend: 'host', limit: '64MiB' });
  const held = ca.alloc('48MiB');
  expect(ca.devices()).toMatchObject([{ totalBytes: 64 * MiB, freeBytes: 16 * MiB }]);
  const error = thrownBy(() => ca.alloc('1GiB'));
  expect(error).toMatchObject({ deviceTotalBytes: 64 * MiB, deviceFreeBytes: 16 * MiB, otherBytes: 0 });
  expect(error.advice).toMatch(/Raise limit/);
  held.free();
});

test("another pool's dropped buffers are not offered as the remedy", () => {
  fresh();
  const pool = new ca.Allocator({ limit: '64MiB' });
  const held = pool.alloc('60MiB');
  const error = thrownBy(() => ca.allocPinned('100MiB').ptr && pool.alloc('32MiB'));
  expect(error).toMatchObject({ unreachableBytes: 0, advice: expect.stringMatching(/Raise limit/) });
  held.free();
});

test('our own other pools are told apart from other processes', () => {
  fresh({ capacity: GiB, otherProcessBytes: 10 * MiB }, { virtualMemory: false });
  const held = new ca.Allocator({ virtualMemory: false }).alloc('900MiB');
  expect(thrownBy(() => ca.alloc('500MiB')).advice).toMatch(/other pools hold 900 MiB/);
  expect(ca.summary(0)).toMatch(/other pools +900 MiB.*not ours +10 MiB/s);
  held.free();
});

test.each([
  [{ virtualMemory: false, splitThreshold: '2MiB' }, /no threshold can help/],
  [{ recycleThreshold: '2MiB' }, /no threshold can help/],
  [{ recycleThreshold: '32MiB' }, /no threshold can help/],
])('the advice is not a setting that is already in force: %o', (options, advice) => {
  fresh({}, { limit: '64MiB', ...options });
  const small = Array.from({ length: 128 }, () => ca.alloc('512KiB'));
  for (const buffer of small.filter((_, index) => index % 4 !== 0)) buffer.free();
  expect(thrownBy(() => ca.alloc('8MiB')).advice).toMatch(advice);
  expect(small.filter(({ freed }) => !freed)).toHaveLength(32);
});

describe('an async copy that is short of pinned memory to stage in', () => {
  test('has dropped buffers collected', async () => {
    fresh({}, { pinnedLimit: '64MiB' });
    const buffer = ca.alloc('24MiB');
    for (let round = 0; round < 5; round++) {
      await buffer.writeAsync(ca.allocPinned('24MiB'));
      await buffer.readAsync();
    }
    expect(ca.pinnedStats()).toMatchObject({ ooms: 0, collected: expect.toSatisfy((count) => count >= 3) });
  });

  test('asks onPressure, and notices what that did to its ends', async () => {
    fresh({}, { pinnedLimit: '4MiB' });
    const buffer = ca.alloc('3MiB');
    const source = new Uint8Array(3 * MiB).fill(5);
    const writeWith = (alsoInHook) => {
      const hog = ca.allocPinned('3MiB');
      ca.configure({ onPressure: () => [hog.free(), alsoInHook()] });
      return buffer.writeAsync(source);
    };
    await writeWith(() => {});
    expect(buffer.read().at(-1)).toBe(5);
    await expect(writeWith(() => structuredClone(source, { transfer: [source.buffer] }))).rejects.toThrow(/detached/);
  });
});
