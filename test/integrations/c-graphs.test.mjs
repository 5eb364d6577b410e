// The C API's graph pools, captures and limits. test/libtorch runs libtorch itself over them.
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { ca, fresh, leftovers, MiB, sim, thrownBy, validate } from '../support/harness.js';

const { table } = (await import('../support/c-api.js')).default;

const [OK, OUT_OF_MEMORY, INVALID_ARGUMENT, WRONG_BACKEND, , CUDA_ERROR, FAILED] = [0, 1, 2, 3, 4, 5, 6];
const CUDA = 1;
const PATIENCE = { interval: 2, timeout: 5000 };
const NO_LIMIT = 2n ** 64n - 1n;

function must(status) {
  if (status !== OK) throw Object.assign(new Error(table.lastError()), { status });
}

/** What a function writes through its first argument. */
function resultOf(call, ...rest) {
  const result = new BigUint64Array(1);
  must(call(result, ...rest));
  return result[0];
}

const createPool = (device = 0) => resultOf(table.createGraphPool, device);
const graphAlloc = (bytes, pool, stream = 0n) => resultOf(table.graphAlloc, bytes, pool, stream);
const alloc = (bytes, stream = 0n) => resultOf(table.alloc, bytes, CUDA, 0, stream);
const statusOf = (call, ...rest) => call(new BigUint64Array(1), ...rest);

function requested(stats) {
  const values = new BigUint64Array(8);
  must(stats(0, values, values.byteLength));
  return { now: Number(values[1]), peak: Number(values[7]) };
}

let stream;
let side;

function start(options) {
  fresh({ capacity: 128 * MiB }, options);
  sim.retainContext();
  [stream, side] = [sim.createStream(), sim.createStream()];
}

function finish() {
  must(table.emptyCache(null));
  for (const each of [stream, side]) sim.destroyStream(each);
  ca.shutdown();
  sim.releaseContext();
  return vi.waitFor(() => expect(leftovers()).toEqual({}), PATIENCE);
}

describe('with a driver that works', () => {
  beforeEach(() => start());
  afterEach(finish);

  test('bad arguments are refused', () => {
    const released = createPool();
    must(table.releaseGraphPool(released));
    const refused = [
      ...[0n, released, released + 1n].flatMap((id) => [
        statusOf(table.graphAlloc, 1, id, 0n),
        table.releaseGraphPool(id),
      ]),
      table.createGraphPool(null, 0),
      table.graphAlloc(null, 1, released, 0n),
      table.stats(0, null, 8),
      table.sizeOf(0n, null),
      table.sizeOf(256n, new BigUint64Array(1)),
      ...[-1, 2].flatMap((device) => [
        statusOf(table.createGraphPool, device),
        table.setLimit(device, 1),
        table.resetPeaks(device),
        table.allowPeer(device, 0),
        table.allowPeer(0, device),
        table.beginCapture(device, stream),
        table.endCapture(device, stream),
      ]),
      table.beginCapture(0, 4096n),
      table.endCapture(0, 2n),
    ];
    expect(refused).toEqual(refused.map(() => INVALID_ARGUMENT));
    ca.configure({ backend: 'host' });
    expect(statusOf(table.createGraphPool, 0)).toBe(WRONG_BACKEND);
  });

  test('the default pool refuses to allocate during a capture, which stays valid', () => {
    sim.beginCapture(stream);
    expect(statusOf(table.alloc, 1, CUDA, 0, stream)).toBe(FAILED);
    expect([table.lastError(), sim.endCapture(stream)]).toEqual([expect.stringContaining('graph_alloc'), 0]);
  });

  test('a stream that joined a capture may be destroyed before that is announced as ended', () => {
    const [pool, brief] = [createPool(), sim.createStream()];
    must(table.beginCapture(0, stream));
    sim.beginCapture(brief);
    const pointer = graphAlloc(MiB, pool, brief);
    expect(sim.endCapture(brief)).toBe(0);
    sim.destroyStream(brief);
    must(table.freeWithoutStream(pointer));
    must(table.endCapture(0, stream));
    must(table.releaseGraphPool(pool));
    expect(sim.usage().bytes).toBe(0);
  });

  test("a release waits for a peer's work too", () => {
    ca.configure({ device: 0, peers: [1] });
    const pool = createPool();
    const pointer = graphAlloc(8 * MiB, pool);
    must(table.free(pointer));
    sim.retainContext(1);
    sim.hold(0n, 1);
    sim.queueFill(0n, pointer, 8, 1, 1);
    sim.releaseAfter(0n, 100, 1);
    must(table.releaseGraphPool(pool)); // the driver aborts if it unmaps under that fill
    expect(sim.usage().bytes).toBe(0);
    sim.releaseContext(1);
  });

  test('stats counts graph pools', () => {
    const pool = createPool();
    const pointers = [alloc(1024), graphAlloc(512, pool)];
    table.free(graphAlloc(512, pool));
    expect([ca.stats().requestedBytes, requested(table.stats)]).toEqual([1024, { now: 1536, peak: 2048 }]);
    must(table.resetPeaks(0));
    const size = new BigUint64Array(1);
    must(table.sizeOf(pointers[1], size));
    expect([size[0], requested(table.stats).peak]).toEqual([512n, 1536]);
    must(table.releaseGraphPool(pool));
    for (const pointer of pointers) must(table.free(pointer));
    expect(requested(table.stats).now).toBe(0);
  });

  test("a device's pools share its limit", () => {
    must(table.setLimit(0, 64 * MiB));
    expect([ca.stats(0).limitBytes, ca.stats(1).limitBytes]).toEqual([64 * MiB, 128 * MiB]);
    const [first, second] = [createPool(), createPool()];
    must(table.free(graphAlloc(40 * MiB, first)));
    expect(statusOf(table.graphAlloc, 40 * MiB, second, 0n)).toBe(OUT_OF_MEMORY);
    expect(statusOf(table.alloc, 40 * MiB, CUDA, 0, 0n)).toBe(OUT_OF_MEMORY);
    expect(table.lastError()).toMatch(/\d+ in graph pools/);
    must(table.setLimit(0, NO_LIMIT));
    must(table.free(graphAlloc(40 * MiB, second)));
    for (const pool of [first, second]) must(table.releaseGraphPool(pool));
    expect(sim.usage().bytes).toBe(0);
  });

  test("JavaScript's buffers share it too, and the advice allows for that", () => {
    ca.configure({ limit: 64 * MiB });
    const pool = createPool();
    must(table.free(graphAlloc(40 * MiB, pool)));
    const { advice } = thrownBy(() => ca.alloc(40 * MiB));
    expect(advice).toMatch(/Raise limit to 80 MiB/);
    must(table.releaseGraphPool(pool));
    ca.alloc(64 * MiB).free();
  });

  test('a release waits for work on a stream that the pool has never heard of', () => {
    const pool = createPool();
    const pointer = graphAlloc(8 * MiB, pool);
    must(table.free(pointer));
    sim.hold(side);
    sim.queueFill(side, pointer, 8, 1);
    sim.releaseAfter(side, 200);
    must(table.releaseGraphPool(pool));
    expect(sim.usage().bytes).toBe(0);
  });

  test('a pool released during a capture goes back at its end', () => {
    const pool = createPool();
    must(table.free(graphAlloc(8 * MiB, pool)));
    must(table.beginCapture(0, stream));
    sim.beginCapture(stream);
    must(table.releaseGraphPool(pool));
    expect([resultOf(table.emptyCache), sim.endCapture(stream)]).toEqual([0n, 0]);
    must(table.endCapture(0, stream));
    expect(sim.usage().bytes).toBe(0);
  });

  test('memory that outlives its pool is freed with no wait, and its stream may then be destroyed', () => {
    const [pool, brief] = [createPool(), sim.createStream()];
    const pointer = graphAlloc(8 * MiB, pool, brief);
    must(table.releaseGraphPool(pool));
    sim.hold(side);
    sim.queueFill(side, pointer, 8, 1);
    const waits = sim.hostWaits();
    must(table.free(pointer));
    expect(sim.hostWaits()).toBe(waits);
    sim.destroyStream(brief);
    sim.releaseAfter(side, 20);
    expect(resultOf(table.emptyCache)).toBeGreaterThanOrEqual(8 * MiB);
  });

  test('a peer is allowed only where enabling peer access is enough', () => {
    expect([table.allowPeer(0, 0), table.allowPeer(0, 1)]).toEqual([OK, FAILED]);
    expect(table.lastError()).toMatch(/Set the peers option/);
    ca.configure({ peers: [1] });
    expect([table.allowPeer(0, 1), table.allowPeer(1, 0)]).toEqual([OK, FAILED]);
    ca.configure({ peers: [], virtualMemory: false });
    expect(table.allowPeer(0, 1)).toBe(OK);
  });
});

const FAULTS = { outOfMemory: 2, unknown: 999, illegalAddress: 700 };

/** Makes a call that the fault may fail. The pool takes a stream that the driver disowns for a bad argument. */
function attempt(call) {
  try {
    return call() ?? true;
  } catch (error) {
    const expected = error.cudaCode || [OUT_OF_MEMORY, CUDA_ERROR, INVALID_ARGUMENT].includes(error.status);
    if (!expected || !sim.faultFired()) throw error;
  }
}

/** A graph pool's whole life. After one failure each call must work again, unless the context has died. */
function live(fatal) {
  const insist = (call) => attempt(call) ?? (fatal ? (attempt(call) ?? 0n) : call());
  insist(() => must(table.setLimit(0, 10 * MiB)));
  const pool = insist(createPool);
  const earlier = insist(() => alloc(1000, side));
  insist(() => must(table.beginCapture(0, stream)));
  insist(() => sim.beginCapture(stream));
  const [temporary, output] = [3 * MiB, 1000].map((size) => insist(() => graphAlloc(size, pool, stream)));
  insist(() => must(table.recordStream(earlier, 0, stream)));
  for (const pointer of [temporary, earlier]) must(table.free(pointer));
  insist(() => must(table.emptyCache(null)));
  insist(() => {
    const cudaCode = sim.endCapture(stream);
    if (cudaCode !== 0) throw Object.assign(new Error(`The capture ended with ${cudaCode}`), { cudaCode });
  });
  insist(() => must(table.endCapture(0, stream)));

  // As a replay would, on a stream that the pool has never heard of.
  sim.hold(0n);
  for (const pointer of [temporary, output].filter(Boolean)) insist(() => sim.queueFill(0n, pointer, 8, 7));
  sim.releaseAfter(0n, 3);
  attempt(() => must(table.releaseGraphPool(pool)));
  insist(() => sim.synchronize(0n));
  if (!fatal) expect(sim.peek(output, 1)[0]).toBe(7);
  must(table.free(output));
  attempt(() => must(table.free(alloc(8 * MiB))));
  insist(() => must(table.emptyCache(null)));
  must(table.free(insist(() => alloc(8 * MiB))));
  insist(() => must(table.resetPeaks(0)));
  expect(requested(table.stats)).toEqual({ now: 0, peak: 0 });
  validate();
  insist(() => must(table.emptyCache(null)));
}

describe.each([true, false])('with virtualMemory %s', (virtualMemory) => {
  async function runWith(fault) {
    const fatal = fault.code === FAULTS.illegalAddress;
    start({ virtualMemory });
    sim.startLog();
    sim.failCall(fault);
    live(fatal);
    const outcome = { fired: sim.faultFired(), called: new Set(sim.log().map((call) => call.name)) };
    if (outcome.fired) ca.shutdown();
    // Neither a fault that has yet to fire, nor a dead context, may fail the test's own clean-up.
    sim.reset();
    if (fatal) sim.endCapture(stream);
    for (const each of [stream, side]) sim.destroyStream(each);
    ca.shutdown();
    sim.releaseContext();
    await vi.waitFor(() => {
      // A dead context refuses to free what is its own, and takes that with it.
      const { leakedAtContextRelease = 0, ...left } = leftovers();
      expect([left, fatal ? 0 : leakedAtContextRelease]).toEqual([{}, 0]);
    }, PATIENCE);
    return outcome;
  }

  test.each(Object.entries(FAULTS))('a graph pool loses nothing, whichever driver call gives %s', async (_, code) => {
    const failed = [];
    const { called } = await runWith({ nth: 1e9, code });
    for (const name of called) {
      for (let nth = 1; ; nth++) {
        const { fired } = await runWith({ name, nth, code }).catch((cause) => {
          throw new Error(`With call ${nth} of ${name} failing: ${cause.message}`, { cause });
        });
        if (!fired) break;
        failed.push(name);
      }
    }
    const memory = virtualMemory ? ['cuMemCreate', 'cuMemUnmap'] : ['cuMemAlloc_v2', 'cuMemFree_v2'];
    expect(failed).toEqual(expect.arrayContaining(['cuCtxSynchronize', 'cuStreamIsCapturing', ...memory]));
  });
});
