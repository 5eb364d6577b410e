import { readdirSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, fresh, leftovers, validate } = require('../support/harness.js');
const { readTrace } = require('../../dist/cli/trace/read.js');
const { ALLOC, FREE, eventAt } = require('../../dist/cli/trace/trace.js');

const folder = fileURLToPath(new URL('../../workloads/', import.meta.url));
const files = readdirSync(folder).filter((name) => name.endsWith('.csv.gz'));

test.each(files)('%s replays on a device 1.05 times its peak live bytes', async (file) => {
  const trace = await readTrace(folder + file);
  fresh({ capacity: Math.floor(1.05 * trace.peakLiveBytes) });
  const buffers = [];
  let calls = 0;
  for (let event = 0; event < trace.events; event++) {
    const { op, slot, bytes } = eventAt(trace, event);
    if (op === ALLOC) buffers[slot] = ca.alloc(bytes);
    else if (op === FREE) buffers[slot].free();
    // The driver's count changes only when it is called.
    if (calls === sim.totalCalls()) continue;
    calls = sim.totalCalls();
    const { reservedBytes, pendingBytes } = ca.stats();
    if (pendingBytes === 0) expect(sim.usage().bytes).toBe(reservedBytes);
  }
  validate();
  expect(ca.stats()).toMatchObject({ virtualMemory: true, ooms: 0, peakRequestedBytes: trace.peakLiveBytes });
  ca.freeAll();
  ca.emptyCache();
  expect([ca.stats().reservedBytes, sim.usage().bytes]).toEqual([0, 0]);
  ca.shutdown();
  expect(leftovers()).toEqual({});
});
