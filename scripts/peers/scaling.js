// How the time of one operation grows with the size of the pool, on the simulated driver. Prints large over small.
const sim = require('../../test/support/sim.js');
const { Allocator, Stream } = require('../../dist/index.js');

const MiB = 2 ** 20;

/** @type {(action: () => void) => number} */
function medianTime(action) {
  const times = Array.from({ length: 201 }, () => {
    const start = performance.now();
    action();
    return performance.now() - start;
  });
  return times.sort((a, b) => a - b)[100];
}

/** Each one is larger than any cached block. @type {(pool: Allocator) => number} */
const timeMisses = (pool) => medianTime(() => pool.alloc(256 * MiB));

/** @type {Record<string, { count: number, measure: (pool: Allocator, count: number) => number }>} */
const MEASURES = {
  lanes: {
    count: 10_000,
    measure(pool, count) {
      const streams = Array.from({ length: count }, () => new Stream());
      for (const stream of streams) pool.alloc(256, { stream });
      const time = timeMisses(pool);
      for (const stream of streams) stream.close();
      return time;
    },
  },
  busyLanes: {
    count: 10_000,
    measure(pool, count) {
      const streams = Array.from({ length: count }, () => new Stream());
      // With this much live, the pool is within its demand, so the misses leave the caches where they are.
      pool.alloc(1024 * MiB);
      const buffers = streams.map((stream) => pool.alloc(256, { stream }));
      for (const stream of streams) sim.hold(stream.handle);
      for (const buffer of buffers) buffer.free();
      const time = timeMisses(pool);
      for (const stream of streams) sim.release(stream.handle);
      for (const stream of streams) stream.close();
      return time;
    },
  },
  pending: {
    count: 7000,
    measure(pool, count) {
      const busy = new Stream();
      const buffers = Array.from({ length: count }, () => pool.alloc(256));
      sim.hold(busy.handle);
      for (const buffer of buffers) {
        buffer.recordStream(busy);
        buffer.free();
      }
      const time = timeMisses(pool);
      sim.release(busy.handle);
      return time;
    },
  },
  stats: {
    count: 200_000,
    measure(pool, count) {
      const buffers = Array.from({ length: 2 * count }, () => pool.alloc(256));
      for (let index = 0; index < buffers.length; index += 2) buffers[index].free();
      return medianTime(() => pool.stats());
    },
  },
};

/** @type {(count: number) => number} */
function run(count) {
  const pool = new Allocator({ collect: false });
  const time = MEASURES[process.argv[2]].measure(pool, count);
  pool.close();
  return time;
}

sim.configure({ capacity: 2 ** 40 });
const { count } = MEASURES[process.argv[2]];
run(count / 100); // warms up
console.log(run(count) / run(count / 100));
