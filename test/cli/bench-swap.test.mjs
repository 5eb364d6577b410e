import { expect, test } from 'vitest';
import { runCli, SIM } from '../support/programs.js';

const swap = (env, ...flags) =>
  runCli(['bench', 'swap', '--size', '32MiB', '--rounds', '1', ...flags], { env: { LD_LIBRARY_PATH: SIM, ...env } });

test('every figure covers a copy of all the bytes over the link', () => {
  const { status, json } = swap({ SIM_PINNED_BYTES_PER_SECOND: '1GiB' }, '--json');
  expect([status, json.simulated]).toEqual([0, true]);
  for (const name of ['downloadMs', 'uploadMs', 'firstSleepMs', 'sleepMs', 'wakeMs'])
    expect(json[name], name).toBeGreaterThan(31);
});

test('the table says that it is simulated', () => {
  expect(swap({}).stdout).toMatch(/simulated.*^sleep .*×$.*^wake .*×$/ims);
});

test('without a GPU it says that it needs one', () => {
  expect(swap({ SIM_INIT_ERROR: '100' })).toMatchObject({ status: 1, stderr: expect.stringMatching(/needs a GPU/) });
});
