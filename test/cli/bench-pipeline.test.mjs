import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';
import sim from '../support/sim.js';

function pipeline(env, ...flags) {
  const command = ['dist/cli/main.js', 'bench', 'pipeline', '--steps', '30', '--batch', '64KiB', ...flags];
  return spawnSync(process.execPath, command, {
    encoding: 'utf8',
    env: { ...process.env, LD_LIBRARY_PATH: sim.directory, ...env },
  });
}

test('the naive loop calls the driver at every step, and the prefetching one not after its warm-up', () => {
  const { status, stdout } = pipeline({ SIM_COPY_MICROS: '500' }, '--json');
  expect(status).toBe(0);
  const { simulated, naive, prefetch } = JSON.parse(stdout);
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
