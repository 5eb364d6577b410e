// Each of the engine's driver calls and host allocations fails in turn. test/native has the programs.
import { expect, test } from 'vitest';
import { runNative } from '../support/programs.js';

// Much of these sweeps' time is pauses between retries, so they run side by side.
test.concurrent.each([
  ['driver call runs out of memory', '2'],
  ['driver call fails for no stated reason', '999'],
  ['driver call kills the context', '700'],
  ['host allocation fails', 'host'],
])(
  'whichever %s in compact(), sleep() or wake(), no byte is lost and nothing leaks',
  { timeout: 120_000 },
  async (_, fault) => {
    expect(Number(await runNative('relocation_faults', fault))).toBeGreaterThan(30);
  },
);

test.concurrent.each([
  ['driver call runs out of memory', '2', 2000],
  ['driver call fails for no stated reason', '999', 2000],
  ['driver call kills the context', '700', 2000],
  ['host allocation fails', 'host', 300],
])('whichever %s, the pool stays whole and leaves nothing behind', { timeout: 120_000 }, async (_, fault, atLeast) => {
  expect(Number(await runNative('faults', fault, '64'))).toBeGreaterThan(atLeast);
});
