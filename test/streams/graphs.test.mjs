// A graph captured with a retaining pool keeps its memory. The simulated driver aborts a replay that does not.
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, runScript, sim, thrownBy, validate } from '../support/harness.js';
import { backgroundLook, collect, distinct, endOtherLibrary, foreignStream, MODES, until } from '../support/streams.js';

afterEach(endOtherLibrary);

const SIZES = [KiB, 4 * MiB, 40 * MiB];

/** A graph that sends `input` through temporaries of every class, into `output`. */
function capture(pool, stream) {
  const [input, output] = [pool.alloc(KiB, { stream }), pool.alloc(KiB, { stream })];
  const graph = sim.captureGraph(stream.handle, () =>
    ca.scope(() => {
      let last = input;
      for (const size of SIZES) {
        const end = pool.alloc(size, { stream }).subarray(-KiB);
        end.copyFrom(last);
        last = end;
      }
      output.copyFrom(last);
    }),
  );
  const replay = (byte) => {
    input.fill(byte);
    sim.launchGraph(graph, stream.handle);
    return distinct(output.read());
  };
  return { graph, replay };
}

describe.each(MODES)('with %s', (_, virtualMemory) => {
  beforeEach(() => fresh({ capacity: 256 * MiB }, { virtualMemory }));
  const retaining = (options) => new ca.Allocator({ retain: true, virtualMemory, ...options });

  describe.each([
    ['a stream of ours', () => new ca.Stream()],
    ['a borrowed stream', () => foreignStream().stream],
  ])('on %s', (_, open) => {
    test("a graph replays after emptyCache(), an idle timeout and another pool's shortage", async () => {
      const pool = retaining({ idleTimeout: 1, maxCached: 0, recycleThreshold: 2 * MiB });
      const { replay } = capture(pool, open());
      const { reservedBytes } = pool.stats();
      expect(replay(1)).toEqual([1]);

      expect([pool.emptyCache(), await pool.emptyCacheAsync(), pool.compact()]).toEqual([0, 0, 0]);
      ca.emptyCache();
      expect(replay(2)).toEqual([2]);
      await backgroundLook();
      expect(replay(3)).toEqual([3]);

      expect(thrownBy(() => ca.alloc(240 * MiB)).code).toBe('ERR_OUT_OF_MEMORY');
      const bystander = ca.alloc(256 * MiB - reservedBytes);
      bystander.subarray(0, 4 * MiB).fill(9);
      expect(replay(4)).toEqual([4]);
      expect(distinct(bystander.subarray(0, 4 * MiB).read())).toEqual([9]);

      pool.configure({ limit: 2 * MiB, headroom: 64 * MiB });
      expect(replay(5)).toEqual([5]);
      expect(pool.stats()).toMatchObject({ reservedBytes, releasableBytes: 0, driverFrees: 0 });
      validate(pool);
    });

    test('close() gives the memory back only behind a replay that is still queued', () => {
      const [pool, stream] = [retaining(), open()];
      const { graph, replay } = capture(pool, stream);
      replay(1);
      ca.emptyCache();
      for (const on of [stream, new ca.Stream()]) {
        sim.hold(on.handle);
        sim.releaseAfter(on.handle, 20);
      }
      sim.launchGraph(graph, stream.handle);
      pool.close();
      expect(sim.usage().bytes).toBe(0);
    });
  });

  test('a replay on another stream of ours holds close() back too', () => {
    const [pool, other] = [retaining(), new ca.Stream()];
    const { graph } = capture(pool, new ca.Stream());
    sim.hold(other.handle);
    sim.launchGraph(graph, other.handle);
    sim.releaseAfter(other.handle, 20);
    pool.close();
    expect(sim.usage().bytes).toBe(0);
  });

  test('so does one on a stream that we have never seen, or have closed', () => {
    const [pool, { stream, handle }] = [retaining(), foreignStream()];
    const { graph } = capture(pool, stream);
    stream.close();
    sim.hold(handle);
    sim.launchGraph(graph, handle);
    sim.releaseAfter(handle, 20);
    pool.close();
    expect(sim.usage().bytes).toBe(0);
  });

  test('close() gives the memory back though its stream was last seen capturing', () => {
    const pool = retaining();
    capture(pool, foreignStream().stream);
    pool.close();
    expect(sim.usage().bytes).toBe(0);
  });

  test('a copy from another device is refused during a capture, which stays valid', () => {
    const stream = new ca.Stream();
    const [target, source] = [ca.alloc(KiB, { stream }), ca.alloc(KiB, { device: 1 })];
    sim.beginCapture(stream.handle);
    expect(thrownBy(() => target.copyFrom(source)).cudaCode).toBe(900);
    expect(sim.endCapture(stream.handle)).toBe(0);
  });

  test("closing a pool during another graph's capture leaves that valid", async () => {
    const [old, stream] = [retaining(), new ca.Stream()];
    capture(old, stream);
    sim.beginCapture(stream.handle);
    old.close();
    expect(sim.endCapture(stream.handle)).toBe(0);
    await until(() => sim.usage().bytes === 0);
  });

  test('during a capture, which rules out a wait for the device, a queued replay still keeps its memory', async () => {
    const [pool, replaying, capturing] = [retaining(), new ca.Stream(), new ca.Stream()];
    const { graph } = capture(pool, new ca.Stream());
    sim.hold(replaying.handle);
    sim.launchGraph(graph, replaying.handle);
    sim.beginCapture(capturing.handle);
    sim.releaseAfter(replaying.handle, 100);
    pool.close();
    expect(sim.endCapture(capturing.handle)).toBe(0);
    await until(() => sim.usage().bytes === 0);
  });

  test("its own shortage leaves a graph's memory alone, and says why", () => {
    const [pool, stream] = [retaining({ limit: 96 * MiB }), new ca.Stream()];
    const buffers = Array.from({ length: 4 }, () => pool.alloc(22 * MiB, { stream }));
    const graph = sim.captureGraph(stream.handle, () => {
      for (const buffer of [buffers[0], buffers[2]]) {
        buffer.fill(1);
        buffer.free();
      }
    });
    expect(thrownBy(() => pool.alloc(40 * MiB, { stream })).advice).toMatch(/retaining allocator cannot give back/);
    sim.launchGraph(graph, stream.handle);
  });

  test('a later capture reuses the temporaries of an earlier one', () => {
    const [pool, stream] = [retaining(), new ca.Stream()];
    const first = capture(pool, stream);
    const { reservedBytes } = pool.stats();
    const second = capture(pool, stream);
    expect([first.replay(1), second.replay(2), pool.stats().reservedBytes]).toEqual([[1], [2], reservedBytes]);
  });

  test('a capture on another stream reuses them too', () => {
    const pool = retaining();
    const first = capture(pool, new ca.Stream());
    const { reservedBytes } = pool.stats();
    const second = capture(pool, new ca.Stream());
    expect([first.replay(1), second.replay(2)]).toEqual([[1], [2]]);
    expect(pool.stats().reservedBytes).toBeLessThanOrEqual(reservedBytes + 2 * MiB);
  });

  test('a capture uses the memory that its warm-up left cached', () => {
    const [pool, stream] = [retaining(), new ca.Stream()];
    ca.scope(() => void [KiB, KiB, ...SIZES].map((size) => pool.alloc(size, { stream })));
    const { reservedBytes } = pool.stats();
    expect([capture(pool, stream).replay(1), pool.stats().reservedBytes]).toEqual([[1], reservedBytes]);
  });

  describe.each([
    ['a stream of ours', () => new ca.Stream()],
    ['a borrowed stream', () => foreignStream().stream],
  ])('on %s', (_, open) => {
    test('an ordinary pool refuses to allocate during a capture, which stays valid', async () => {
      const stream = open();
      ca.alloc(MiB, { stream }).free();
      const growing = ca.alloc(KiB, { stream, maxByteLength: MiB });
      const refused = { code: 'ERR_INVALID_STATE', message: expect.stringContaining('retain: true') };
      sim.beginCapture(stream.handle);
      for (const options of [{}, { maxByteLength: 2 * MiB }, { shareable: true }])
        expect(thrownBy(() => ca.alloc(MiB, { stream, ...options }))).toMatchObject(refused);
      expect(thrownBy(() => growing.resize(MiB))).toMatchObject(refused);
      await expect(ca.allocAsync(MiB, { stream })).rejects.toMatchObject(refused);
      expect(sim.endCapture(stream.handle)).toBe(0);
      expect(ca.alloc(MiB, { stream }).freed).toBe(false);
    });

    test("no later buffer gets a temporary's memory, however it was freed", async () => {
      const [pool, stream, side] = [retaining(), open(), new ca.Stream()];
      const earlier = pool.alloc(4 * MiB, { stream });
      let output;
      const graph = sim.captureGraph(stream.handle, () => {
        const [plain, recorded] = [KiB, 40 * MiB].map((size) => pool.alloc(size, { stream }));
        output = pool.alloc(4 * MiB, { stream });
        recorded.recordStream(side);
        for (const buffer of [earlier, plain, recorded, output]) buffer.fill(0xee);
        for (const buffer of [earlier, plain, recorded]) buffer.free();
      });
      output.free();
      await Promise.all([stream.synchronize(), side.synchronize()]);
      await until(() => pool.stats().pendingBytes === 0);
      const later = [stream, side, undefined].flatMap((on) => SIZES.map((size) => pool.alloc(size, { stream: on })));
      for (const buffer of later) buffer.write(new Uint8Array(KiB).fill(1));
      sim.launchGraph(graph, stream.handle);
      await stream.synchronize();
      expect(later.flatMap((buffer) => distinct(buffer.read(new Uint8Array(KiB))))).toEqual(later.map(() => 1));
      expect(thrownBy(() => pool.alloc(256 * MiB - pool.stats().reservedBytes + 30 * MiB)).code).toBe(
        'ERR_OUT_OF_MEMORY',
      );
      validate(pool);
    });
  });

  test('buffers that come and go after a capture reuse their own memory', () => {
    const [pool, stream] = [retaining(), new ca.Stream()];
    capture(pool, stream);
    pool.alloc(40 * MiB, { stream }).free();
    const { reservedBytes } = pool.stats();
    for (let round = 0; round < 20; round++) pool.alloc(40 * MiB, { stream }).free();
    expect(pool.stats().reservedBytes).toBe(reservedBytes);
  });

  test('a dropped retaining Allocator stays open until shutdown()', async () => {
    const stream = new ca.Stream();
    const graph = (() => capture(retaining(), stream).graph)();
    for (let round = 0; round < 3; round++) await collect().then(backgroundLook);
    sim.launchGraph(graph, stream.handle);
    ca.shutdown();
    expect(sim.usage().bytes).toBe(0);
  });
});

test('the simulated driver notices a graph that has lost its memory', () => {
  const { signal, stderr } = runScript(`const [pool, stream] = [new ca.Allocator(), new ca.Stream()];
    const buffer = pool.alloc(MiB, { stream });
    const graph = sim.captureGraph(stream.handle, () => buffer.fill(1));
    buffer.free();
    pool.emptyCache();
    sim.launchGraph(graph, stream.handle);`);
  expect([signal, stderr]).toEqual(['SIGABRT', expect.stringContaining('simulated driver')]);
});

test('what would end the retention is refused', async () => {
  fresh({ capacity: GiB });
  expect(() => ca.configure({ retain: true })).toThrow(/new Allocator\(\{ retain: true \}\)/);
  expect(() => new ca.Allocator({ retain: 'yes' })).toThrow(/retain to be true or false/);
  const pool = new ca.Allocator();
  pool.configure({ retain: true });
  pool.alloc(MiB).free();
  const refused = { code: 'ERR_INVALID_STATE', message: expect.stringMatching(/retain/) };
  expect(thrownBy(() => pool.configure({ retain: false }))).toMatchObject(refused);
  expect(thrownBy(() => pool.alloc(MiB, { shareable: true }))).toMatchObject(refused);
  await expect(pool.sleep()).rejects.toMatchObject(refused);
  expect(pool.emptyCache()).toBe(0);
});

test('the host backend retains too', () => {
  const pool = new ca.Allocator({ backend: 'host', retain: true });
  pool.alloc(8 * MiB).free();
  expect([pool.emptyCache(), pool.stats().reservedBytes]).toEqual([0, 8 * MiB]);
  pool.close();
});
