import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, KiB, MiB, sim, validate } from '../support/harness.js';
import {
  backgroundLook,
  distinct,
  endOtherLibrary,
  filled,
  foreignStream,
  MODES,
  stillPending,
  until,
} from '../support/streams.js';

beforeEach(() => fresh());
afterEach(endOtherLibrary);

function* numbered(count, size = KiB) {
  const batch = new Uint8Array(size); // one array, refilled, as loaders do
  for (let index = 0; index < count; index++) yield batch.fill(index);
}

async function* slowly(batches) {
  for (const batch of batches) yield await new Promise((resolve) => setImmediate(resolve, batch));
}

async function firstBytes(batches, seen = []) {
  for await (const batch of batches) seen.push((await batch.readAsync())[0]);
  return seen;
}

function expectNothingHeld() {
  expect([ca.stats().liveBuffers, ca.pinnedStats().liveBuffers, sim.usage().streams]).toEqual([0, 0, 0]);
  ca.emptyCache();
  expect([ca.stats().reservedBytes, ca.pinnedStats().reservedBytes]).toEqual([0, 0]);
}

describe('a source that has freed a pinned batch', () => {
  /** Notes, as each batch is loaded, whether the upload of the one before is still under way. */
  function* load(count, overlapped, keeps = () => false) {
    let pinned;
    for (let index = 0; index < count; index++) {
      if (!pinned || pinned.freed) pinned = ca.allocPinned(KiB);
      pinned.write(filled(KiB, index));
      yield pinned;
      if (keeps(index)) continue;
      pinned.free();
      overlapped.push(ca.pinnedStats().pendingBytes > 0);
    }
  }

  test('is from then on resumed while its batches are uploaded', async () => {
    sim.configure({ copyMicros: 300_000 });
    const overlapped = [];
    for await (const _ of ca.prefetch(load(3, overlapped)));
    expect(overlapped).toEqual([false, true, true]);
  });

  test('is refused if it then refills one', async () => {
    sim.configure({ copyMicros: 300_000 });
    const batches = ca.prefetch(load(3, [], (index) => index > 0));
    await expect(Array.from({ length: 3 }, () => batches.next()).at(-1)).rejects.toThrow(/Free every batch, or none/);
  });
});

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(() => fresh({ randomDelayMicros: 300 }, { backend }));

  test.each([
    ['an iterable', () => numbered(20)],
    ['an async iterable', () => slowly(numbered(20))],
  ])('yields the batches of %s in order', async (_, source) => {
    expect(await firstBytes(ca.prefetch(source()))).toEqual([...Array(20).keys()]);
    expectNothingHeld();
  });

  test('ends at once for an empty source', async () => {
    expect(await firstBytes(ca.prefetch([]))).toEqual([]);
    expectNothingHeld();
  });

  test('yields a record for a record', async () => {
    const batch = { images: Float32Array.of(1.5, 2), labels: Int32Array.of(7), none: new Uint8Array(0) };
    const seen = [];
    for await (const { images, labels, none } of ca.prefetch([batch])) {
      seen.push(...images.read(new Float32Array(2)), ...labels.read(new Int32Array(1)), none.byteLength);
    }
    expect(seen).toEqual([1.5, 2, 7, 0]);
    expectNothingHeld();
  });

  test.each([
    ['itself', (pinned) => pinned],
    ['a view of it', (pinned) => pinned.bytes.subarray(8)],
  ])('a source may refill one pinned buffer, and yield %s', async (_, batchOf) => {
    sim.configure({ copyMicros: 2000 });
    function* load() {
      const pinned = ca.allocPinned(KiB);
      for (let index = 1; index <= 8; index++) {
        pinned.bytes.fill(index);
        yield batchOf(pinned);
      }
    }
    expect(await firstBytes(ca.prefetch(load()))).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
  });

  test('takes pinned buffers, which the source may free once it is resumed', async () => {
    function* load() {
      for (let index = 0; index < 10; index++) {
        const pinned = ca.allocPinned(KiB);
        pinned.bytes.fill(index);
        yield pinned;
        pinned.free();
      }
    }
    expect(await firstBytes(ca.prefetch(load()))).toEqual([...Array(10).keys()]);
    expect(ca.pinnedStats().allocs).toBe(20); // ten by load(), and ten to stage this test's reads
  });

  test('frees each batch when the loop moves on, unless it is kept', async () => {
    const seen = [];
    for await (const batch of ca.prefetch(numbered(6), { depth: 1 })) {
      expect(seen.filter((earlier) => !earlier.freed)).toEqual(seen.slice(1, 2));
      if (seen.push(batch) === 2) batch.keep();
      if (seen.length === 4) batch.free();
    }
    expect(seen.map((batch) => batch.freed)).toEqual([true, false, true, true, true, true]);
    expect(distinct(seen[1].read())).toEqual([1]);
  });

  test('a scope in the loop does not take the batches that are ahead', async () => {
    const batches = ca.prefetch(numbered(5));
    const seen = [];
    for (let step = 0; step < 5; step++) await ca.scope(async () => seen.push((await batches.next()).value.read()[0]));
    await batches.return();
    expect(seen).toEqual([0, 1, 2, 3, 4]);
  });

  test.each(['break', 'throw'])('%s frees everything and closes the source', async (how) => {
    const source = numbered(100);
    const loop = async () => {
      for await (const _ of ca.prefetch(source)) {
        await until(() => ca.stats().liveBuffers === 3);
        if (how === 'throw') throw new Error('stop');
        break;
      }
    };
    expect(await loop().catch((error) => error.message)).toBe(how === 'throw' ? 'stop' : undefined);
    expect(source.next().done).toBe(true);
    expectNothingHeld();
  });

  test('break does not wait for a load that never ends', async () => {
    async function* stuck() {
      yield filled(KiB, 1);
      await new Promise(() => {});
    }
    for await (const _ of ca.prefetch(stuck())) {
      await backgroundLook();
      break;
    }
    expectNothingHeld();
  });

  test("the source's error comes after the batches before it", async () => {
    function* failing() {
      yield* numbered(2);
      throw new Error('no more');
    }
    const seen = [];
    await expect(firstBytes(ca.prefetch(failing()), seen)).rejects.toThrow('no more');
    expect(seen).toEqual([0, 1]);
    expectNothingHeld();
  });

  test('a batch that does not fit rejects, and frees the parts that did', async () => {
    ca.configure({ limit: 4 * MiB });
    const batches = ca.prefetch([{ small: filled(KiB, 1), large: filled(6 * MiB, 1) }]);
    await expect(batches.next()).rejects.toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    expectNothingHeld();
  });
});

test('refuses bad arguments and bad batches', async () => {
  for (const source of [5, null, 'text', new Uint8Array(4)]) expect(() => ca.prefetch(source)).toThrow(TypeError);
  for (const options of [{ stream: 0 }, { dept: 1 }]) expect(() => ca.prefetch([], options)).toThrow(TypeError);
  expect(() => ca.prefetch([], { depth: 0 })).toThrow(RangeError);
  for (const batch of [1, null, {}, { x: [1] }]) await expect(ca.prefetch([batch]).next()).rejects.toThrow(TypeError);
  expectNothingHeld();
});

test.each([1, 3])('at depth %i it uploads ahead of a busy consumer, and no further', async (depth) => {
  const stream = new ca.Stream();
  sim.hold(stream.handle);
  const batches = ca.prefetch(numbered(50), { depth, stream });
  const taken = [];
  for (let index = 0; index <= depth; index++) taken.push((await batches.next()).value.keep());
  expect(taken.map((batch) => sim.peek(batch.ptr, 1)[0])).toEqual([...taken.keys()]);
  const next = batches.next();
  expect(await stillPending(next)).toBe(true);
  expect(ca.stats().allocs).toBe(depth + 1);
  sim.release(stream.handle);
  expect((await next).value.read()[0]).toBe(depth + 1);
  await batches.return();
});

test("a kept batch belongs to the consumer's stream, and to the default one only once that is closed", async () => {
  const stream = new ca.Stream();
  const kept = [];
  for await (const batch of ca.prefetch(numbered(1), { stream })) kept.push(batch.keep());
  sim.hold(0);
  kept.pop().free();
  await until(() => ca.stats().pendingBytes === 0);

  const batches = ca.prefetch(numbered(1), { stream });
  const { value } = await batches.next();
  stream.close();
  value.free();
  await backgroundLook();
  expect(ca.stats().pendingBytes).toBe(KiB);
  await batches.return();
});

describe.each(MODES)('with %s', (_, virtualMemory) => {
  test.each([
    ['the default stream', () => undefined],
    ['a stream on another device', () => new ca.Stream({ device: 1 })],
    ["another library's stream", () => foreignStream().stream],
  ])('in steady state on %s it makes no driver allocation and no host wait', async (_, open) => {
    const [size, steps, depth] = [2 * MiB, 40, 2];
    fresh({ copyMicros: 300, randomDelayMicros: 200 }, { virtualMemory });
    const stream = open();
    const [handle, device] = [stream?.handle ?? 0, stream?.device ?? 0];
    const seen = ca.alloc(steps, { device, stream });
    // How many batches are in flight varies from run to run, so the caches start with the most that can be.
    const idle = new ca.Stream({ device });
    const warm = Array.from({ length: depth + 1 }, () => [ca.alloc(size, { stream: idle }), ca.allocPinned(size)]);
    for (const buffer of warm.flat()) buffer.free();
    const driverWork = () => [sim.handleOperations(), ca.stats(device).driverAllocs, ca.pinnedStats().driverAllocs];
    const before = driverWork();

    let step = 0n;
    for await (const batch of ca.prefetch(numbered(steps, size), { depth, stream })) {
      const scratch = ca.alloc(KiB, { stream });
      sim.queueKernel(handle, 500, device);
      sim.queueCopy(handle, seen.ptr + step++, batch.ptr + BigInt(size - 1), 1, device);
      scratch.free();
    }
    expect(driverWork()).toEqual(before);
    expect(sim.hostWaits()).toBe(0);
    expect([...seen.read()]).toEqual([...Array(steps).keys()]);
    validate(device);
  });
});
