// What a miss asks of the driver does not grow with the streams or the pending blocks in its pool.
import { afterEach, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, sim, validate } from '../support/harness.js';
import { backgroundLook, endOtherLibrary, foreignStream } from '../support/streams.js';

afterEach(endOtherLibrary);

/** The background polls too, so only this thread's calls count. */
function callsDuring(action) {
  sim.startLog();
  action();
  const thread = sim.threadId();
  return sim.log().filter((call) => call.thread === thread).length;
}

function busyStreamsWithCaches(count) {
  const streams = Array.from({ length: count }, () => new ca.Stream());
  const buffers = streams.map((stream) => ca.alloc(2 * MiB, { stream }));
  for (const stream of streams) sim.hold(stream.handle);
  for (const buffer of buffers) buffer.free();
  return streams;
}

test('one more stream allocates with the same calls among 100 busy streams as among 1,000', () => {
  const [few, many] = [100, 1000].map((count) => {
    fresh();
    const streams = [...busyStreamsWithCaches(count), new ca.Stream()];
    // The first few may be served by the rest of the last handle.
    const allocate = () => callsDuring(() => ca.alloc(2 * MiB, { stream: streams.at(-1) }));
    for (let calls = 0; ; calls = allocate()) if (calls > 0) return calls;
  });
  expect(many).toBe(few);
  expect(many).toBeLessThan(200);
});

test('on a full device too, where it has to wait for some of them', () => {
  const [few, many] = [100, 1000].map((count) => {
    fresh({ capacity: count * 2 * MiB });
    const streams = [...busyStreamsWithCaches(count), new ca.Stream()];
    const calls = callsDuring(() => ca.alloc(2 * MiB, { stream: streams.at(-1) }));
    expect(ca.stats().retries).toBe(1);
    return calls;
  });
  expect(many).toBeLessThanOrEqual(few * 1.5);
  expect(many).toBeLessThan(600);
});

test("a request that needs every busy stream's cache gets it", () => {
  fresh({ capacity: 200 * MiB });
  const streams = busyStreamsWithCaches(100);
  expect(ca.alloc(streams.length * 2 * MiB).byteLength).toBe(200 * MiB);
  validate();
});

test('one idle stream among many busy ones gives up its cache within a few misses', () => {
  fresh();
  const streams = busyStreamsWithCaches(100);
  sim.release(streams[57].handle);
  const { address } = ca.snapshot().segments.flatMap(({ blocks }) => blocks)[57];
  const { cacheMisses } = ca.stats();
  while (ca.alloc(2 * MiB).address !== address) expect(ca.stats().cacheMisses - cacheMisses).toBeLessThan(14);
});

test.each([
  ['on one stream', 1],
  ['on 70 streams', 70],
])('a miss makes the same calls behind 70 pending blocks as behind 7,000, %s', (_, streamCount) => {
  const [few, many] = [70, 7000].map((count) => {
    fresh();
    const streams = Array.from({ length: streamCount }, () => new ca.Stream());
    const buffers = Array.from({ length: count }, () => ca.alloc(256));
    for (const stream of streams) sim.hold(stream.handle);
    for (const [index, buffer] of buffers.entries()) {
      buffer.recordStream(streams[index % streamCount]);
      buffer.free();
    }
    expect(ca.stats().pendingBytes).toBe(count * 256);
    return callsDuring(() => ca.alloc(2 * MiB));
  });
  // Its own stream may or may not be among the eight that it asks in rotation.
  const callsToAskOneStream = 5;
  expect(many).toBeLessThanOrEqual(few + callsToAskOneStream);
  expect(many).toBeLessThan(80);
});

test('memory that an idle timeout could not release does not make the pool release what is freed later', async () => {
  fresh({ capacity: GiB });
  const { stream } = foreignStream();
  ca.alloc(8 * MiB, { stream });
  ca.freeAll();
  ca.configure({ idleTimeout: 1 });
  while (ca.stats().pendingBytes === 0) await backgroundLook();
  ca.configure({ idleTimeout: Infinity });

  const side = new ca.Stream();
  const step = async () => {
    const buffer = ca.alloc(4 * MiB + KiB);
    buffer.recordStream(side);
    buffer.free();
    await backgroundLook();
  };
  await step();
  const before = sim.handleOperations();
  for (let count = 0; count < 10; count++) await step();
  expect(sim.handleOperations()).toBe(before);
});
