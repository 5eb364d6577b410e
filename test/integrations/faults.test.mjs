// A graph pool's life in the C API, once for every driver call that it makes, with that call failing.
import { describe, expect, test, vi } from 'vitest';
import { STATUS, table } from '../support/c-api.js';
import { alloc, createPool, graphAlloc, must, PATIENCE, requested, start } from '../support/c-graphs.js';
import { ca, leftovers, MiB, sim, validate } from '../support/harness.js';

const { OUT_OF_MEMORY, INVALID_ARGUMENT, CUDA_ERROR } = STATUS;
const FAULTS = { outOfMemory: 2, unknown: 999, illegalAddress: 700 };

let stream;
let side;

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
    [stream, side] = start({ virtualMemory });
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
