// A pinned buffer's memory lives as long as any view of it.
import { once } from 'node:events';
import { createServer, get } from 'node:http';
import { promisify } from 'node:util';
import { gunzipSync, gzip } from 'node:zlib';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { ca, fresh, KiB, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { collect, distinct, filled, turn } from '../support/streams.js';

const allAre = (bytes, byte) => Buffer.from(bytes).equals(filled(bytes.length, byte));

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(async () => {
    await collect(); // an earlier test's views may have died in one of V8's own collections, and await their finalizers
    fresh({}, { backend });
  });

  test.each([
    ['free()', (pinned) => pinned.free()],
    ['dispose', (pinned) => pinned[Symbol.dispose]()],
    ['freeAll()', () => ca.freeAll()],
    ['shutdown()', () => ca.shutdown()],
  ])('after %s a view keeps its bytes, and the memory goes when the view does', async (_, end) => {
    const pinned = ca.allocPinned(MiB);
    const views = [(() => pinned.bytes.fill(1).subarray(8))()];
    end(pinned);
    expect(ca.pinnedStats()).toMatchObject({ liveBuffers: 0, frees: 1, allocatedBytes: 0, pendingBytes: MiB });
    for (const use of [() => pinned.bytes, () => pinned.free()]) expect(thrownBy(use).code).toBe('ERR_BUFFER_FREED');
    await collect();
    ca.scope(() => ca.allocPinned(MiB).write(filled(MiB, 2)), { emptyCache: true });
    (() => expect(allAre(views.pop(), 1)).toBe(true))();
    ca.emptyCache();
    expect(ca.pinnedStats()).toMatchObject({ frees: 2, collected: 0, reservedBytes: 0 });
    validate('pinned');
  });

  test("a slow client gets its own reply, and none of the next client's", async () => {
    let served = 0;
    const server = createServer((_, response) =>
      ca.scope(() => void response.end(ca.allocPinned(16 * MiB).bytes.fill(++served))),
    );
    onTestFinished(() => server.close());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const request = () =>
      new Promise((resolve) => get({ host: '127.0.0.1', port: server.address().port, agent: false }, resolve));
    const bodyOf = async (response) => Buffer.concat(await response.toArray());
    const slow = await request();
    await collect();
    const [second, first] = [await bodyOf(await request()), await bodyOf(slow)];
    expect([first.length, allAre(first, 1), allAre(second, 2)]).toEqual([16 * MiB, true, true]);
  });

  test('a compression that is pending reads the bytes that it was given', async () => {
    const compressing = ca.scope(() => [promisify(gzip)(ca.allocPinned(8 * MiB).bytes.fill(1))]);
    ca.scope(() => void ca.allocPinned(8 * MiB).bytes.fill(2), { emptyCache: true });
    expect(allAre(gunzipSync(await compressing[0]), 1)).toBe(true);
  });

  test.each([
    ['never yields', true, () => {}],
    ['yields', true, turn],
    ['never yields, with collect off', false, () => {}],
  ])('a loop over bytes that %s holds a bounded amount', async (_, collecting, pause) => {
    ca.configure({ collect: collecting });
    for (let round = 0; round < 200; round++) {
      ca.scope(() => void ca.allocPinned(4 * MiB).bytes.fill(round, 0, 8));
      if (pause === turn) await pause();
    }
    // Of 800 MiB. A full collection may wait for 256, and both that and a young one are looked at every 64.
    expect(ca.pinnedStats().peakReservedBytes).toBeLessThanOrEqual(400 * MiB);
  });

  test('an async scope with emptyCache ends each round with nothing held', async () => {
    const round = async () => {
      ca.allocPinned(8 * MiB).bytes[0] = 1;
      await turn();
    };
    for (let count = 0; count < 6; count++) {
      await ca.scope(round, { emptyCache: true });
      expect(ca.pinnedStats().reservedBytes).toBe(0);
    }
  });

  test('views that are gone give way at the limit, and those that remain are named', () => {
    ca.configure({ pinnedLimit: 16 * MiB, collect: false });
    const viewOfFreed = () => ca.scope(() => ca.allocPinned(6 * MiB).bytes);
    for (let round = 0; round < 10; round++) viewOfFreed();
    const views = [viewOfFreed(), viewOfFreed()];
    expect(thrownBy(viewOfFreed).advice).toMatch(/Views of `bytes` still hold 12 MiB/);
    views.length = 0;
  });

  test('write and read copy ranges without a view', () => {
    const pinned = ca.allocPinned(16);
    pinned.write(Float32Array.of(1, 2), 4);
    expect([...pinned.read(new Float32Array(3), 4)]).toEqual([1, 2, 0]);
    expect(pinned.read(undefined, 10)).toHaveLength(6);
    for (const call of [
      () => pinned.write(filled(8, 1), 9),
      () => pinned.read(filled(17, 0)),
      () => pinned.read(undefined, 17),
    ])
      expect(call).toThrow(RangeError);
    for (const call of [() => pinned.write('text'), () => pinned.write(pinned), () => pinned.read(null)])
      expect(call).toThrow(TypeError);
    pinned.free();
    expect([thrownBy(() => pinned.read()).code, ca.pinnedStats().pendingBytes]).toEqual(['ERR_BUFFER_FREED', 0]);
  });
});

test("a pinned buffer's write and read wait for the copies that are queued", async () => {
  fresh();
  const [pinned, buffer] = [ca.allocPinned(KiB), ca.alloc(KiB)];
  const whileHeld = (start) => {
    sim.hold(0n);
    const copy = start();
    sim.releaseAfter(0n, 20);
    return copy;
  };
  pinned.write(filled(KiB, 1));
  const upload = whileHeld(() => buffer.writeAsync(pinned));
  pinned.write(filled(KiB, 2));
  const download = whileHeld(() => buffer.readAsync(pinned));
  expect(distinct(pinned.read())).toEqual([1]);
  await Promise.all([upload, download]);
});
