// The policy's counts are deterministic, so they can be held to PyTorch's. `npm run bench:peers` prints its figures.
import { mkdtempSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { outputOf, runSync } from '../support/programs.js';

const { findTraces, flatten } = createRequire(import.meta.url)('../../scripts/peers/traces.js');

// PyTorch's figures with expandable_segments:True, over the bundled workloads.
const PYTORCH = { smallestDevice: 1.0136, reserved: 1.0886, ampleOperations: 4764, tightOperations: 8576 };

const results = { ours: {}, segments: {}, 'segments:0:0': {} };
const all = (field, config = 'ours') => Object.values(results[config]).map((result) => result[field]);
const sum = (values) => values.reduce((total, value) => total + value);
const mean = (values) => Math.exp(sum(values.map(Math.log)) / values.length);

beforeAll(async () => {
  const folder = mkdtempSync(join(tmpdir(), 'placement-'));
  for (const file of findTraces(['workloads'])) {
    const { name, path } = await flatten(file, folder);
    for (const config of Object.keys(results)) {
      results[config][name] = JSON.parse(outputOf(runSync('out/peer_ours', [config, 'memory', path])));
    }
  }
  rmSync(folder, { recursive: true });
}, 60_000);

test('every workload fits in 3% more than its peak, and on the whole in less than PyTorch needs', () => {
  expect(all('smallestDevice')).toHaveLength(5);
  expect(Math.max(...all('smallestDevice'))).toBeLessThanOrEqual(1.03);
  expect(mean(all('smallestDevice'))).toBeLessThanOrEqual(PYTORCH.smallestDevice);
});

test('on an ample device it reserves less than PyTorch, with fewer handle operations', () => {
  expect(mean(all('reserved'))).toBeLessThanOrEqual(PYTORCH.reserved);
  expect(sum(all('ampleOperations'))).toBeLessThanOrEqual(PYTORCH.ampleOperations);
});

test('on a device 10% over the peak it completes, with fewer handle operations than PyTorch', () => {
  expect(all('tightOperations')).not.toContain(null);
  expect(sum(all('tightOperations'))).toBeLessThanOrEqual(PYTORCH.tightOperations);
});

test('a steady workload makes no driver call after its fifth iteration', () => {
  expect(results.ours.resnet.callsAfterFive).toBe(0);
  expect(results.ours.speech.callsAfterFive).toBeGreaterThan(0);
});

test('without virtual memory, the default split threshold lets the workloads fit in less', () => {
  expect(mean(all('smallestDevice', 'segments'))).toBeLessThan(mean(all('smallestDevice', 'segments:0:0')));
});
