// The policy's counts are deterministic, so they can be held to PyTorch's. `npm run bench:peers` prints its figures.
import { mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { outputOf, runSync } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { overall } = require('../../scripts/peers/memory.js');
const { findTraces, flatten } = require('../../scripts/peers/traces.js');

// PyTorch's figures with expandable_segments:True, over the five large workloads.
const PYTORCH = { smallestDevice: 1.0199, reserved: 1.0943, cardMs: 215, tightMs: 363, idleMiB: 480 };

/** Runs one of test/peers/measure.cpp's experiments on each trace in a folder. Returns the results by name. */
async function measure(config, experiment, traces) {
  const folder = mkdtempSync(join(tmpdir(), 'placement-'));
  try {
    const flat = await Promise.all(findTraces([traces]).map((file) => flatten(file, folder)));
    const run = (path) => JSON.parse(outputOf(runSync('out/peer_ours', [config, experiment, path])));
    return Object.fromEntries(flat.map(({ name, path }) => [name, run(path)]));
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const total = (results, field) => overall(Object.values(results), field);

let ours;
let models;
beforeAll(async () => {
  const { 'ocr-detect': detector, 'four-models': server, ...large } = await measure('ours', 'memory', 'workloads');
  [ours, models] = [large, { detector, server }];
}, 60_000);

test.each(Object.keys(PYTORCH))("over the large workloads, %s is no more than PyTorch's", (field) => {
  expect(Object.keys(ours)).toHaveLength(5);
  expect(total(ours, field)).toBeGreaterThan(0);
  expect(total(ours, field)).toBeLessThanOrEqual(PYTORCH[field]);
});

test("the large workloads reserve 2.5% over their peak at most, and ONNX Runtime's 15%", () => {
  expect(total(ours, 'reserved')).toBeLessThanOrEqual(1.025);
  expect(total(models, 'reserved')).toBeLessThanOrEqual(1.15);
  expect(total(models, 'smallestDevice')).toBeLessThanOrEqual(1.04);
});

test('every workload completes on a device 10% over its peak', () => {
  expect(Object.values(ours).map(({ tightMs }) => tightMs)).not.toContain(null);
});

test('after compact(), less is idle than PyTorch leaves', () => {
  expect(total(ours, 'idleCompactedMiB')).toBeGreaterThan(0);
  expect(total(ours, 'idleCompactedMiB')).toBeLessThan(PYTORCH.idleMiB);
});

test('every workload completes 12 passes in 3% more than its peak', () => {
  expect(Math.max(...Object.values(ours).map(({ smallestDevice }) => smallestDevice))).toBeLessThanOrEqual(1.03);
});

test('survivors keep at most a quarter more than their own size', async () => {
  const held = Object.values(await measure('ours', 'held', 'workloads/survivors'));
  expect(held.map(({ liveMiB }) => liveMiB)).toEqual([700, 4800, 800]);
  for (const { liveMiB, heldMiB } of held) expect(heldMiB).toBeLessThanOrEqual(1.25 * liveMiB);
});

test('a steady workload makes no driver call after its fifth iteration', () => {
  expect(ours.resnet.callsAfterFive).toBe(0);
  expect(ours.speech.callsAfterFive).toBeGreaterThan(0);
});

test('without virtual memory, the default split threshold lets the workloads fit in less', async () => {
  const smallest = async (config) => total(await measure(config, 'memory', 'workloads'), 'smallestDevice');
  expect(await smallest('segments')).toBeLessThan(await smallest('segments:0:0'));
}, 60_000);
