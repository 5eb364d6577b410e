import { expect, test } from 'vitest';
import { runCli, SIM } from '../support/programs.js';

function pipeline(env, ...flags) {
  const args = ['bench', 'pipeline', '--steps', '30', '--batch', '64KiB', ...flags];
  return runCli(args, { env: { LD_LIBRARY_PATH: SIM, ...env } });
}

test('the naive loop calls the driver at every step, and the prefetching one not after its warm-up', () => {
  const { status, json } = pipeline({ SIM_COPY_MICROS: '500' }, '--json');
  expect(status).toBe(0);
  const { simulated, naive, prefetch } = json;
  expect(simulated).toBe(true);
  expect([naive.driverAllocs, prefetch.driverAllocs]).toEqual([60, 0]);
  for (const { gpuBusy } of [naive, prefetch]) expect(gpuBusy > 0 && gpuBusy <= 1).toBe(true);
});

test('every simulated figure is labelled', () => {
  const rows = pipeline({})
    .stdout.split('\n')
    .filter((line) => line.includes('%'));
  expect(rows).toEqual([expect.stringContaining('(simulated)'), expect.stringContaining('(simulated)')]);
});

test('without a GPU it says that it needs one', () => {
  const { status, stderr } = pipeline({ SIM_INIT_ERROR: '100' });
  expect(status).toBe(1);
  expect(stderr).toMatch(/needs a GPU/);
});
