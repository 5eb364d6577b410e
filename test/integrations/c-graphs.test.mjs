// The C API's graph pools, captures and limits. test/libtorch runs libtorch itself over them.
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { CUDA, STATUS, table } from '../support/c-api.js';
import { alloc, createPool, graphAlloc, must, PATIENCE, requested, resultOf, start } from '../support/c-graphs.js';
import { ca, leftovers, MiB, sim, thrownBy } from '../support/harness.js';

const { OK, OUT_OF_MEMORY, INVALID_ARGUMENT, WRONG_BACKEND, FAILED } = STATUS;
const NO_LIMIT = 2n ** 64n - 1n;

const statusOf = (call, ...rest) => call(new BigUint64Array(1), ...rest);

let stream;
let side;

function finish() {
  must(table.emptyCache(null));
  for (const each of [stream, side]) sim.destroyStream(each);
  ca.shutdown();
  sim.releaseContext();
  return vi.waitFor(() => expect(leftovers()).toEqual({}), PATIENCE);
}

describe('with a driver that works', () => {
  beforeEach(() => {
    [stream, side] = start();
  });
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
