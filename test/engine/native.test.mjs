// The engine without Node: test/native has the programs, which abort at the first thing that is wrong.
import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { outputOf, runNodeSync, run as runProgram } from '../support/programs.js';

const run = async (program, ...words) =>
  outputOf(await runProgram(`out/test/native/${program}`, words, { timeout: 110_000 })).trim();

test('eight threads share a pool without losing a byte', { timeout: 120_000 }, async () => {
  expect(await run('stress', '2000', '1')).toBe('ok');
});

test("the fuzzer's kept inputs pass", async () => {
  const inputs = readdirSync('test/fixtures/fuzz').map((name) => `test/fixtures/fuzz/${name}`);
  expect(Number(await run('fuzz', ...inputs))).toBe(inputs.length);
});

test('a short soak corrupts nothing and leaves nothing', { timeout: 120_000 }, () => {
  expect(outputOf(runNodeSync(['test/soak/run.js', '2e5'], { timeout: 110_000 }))).toMatch(/\nok\n$/);
});

// Much of these sweeps' time is pauses between retries, so they run side by side.
// scripts/sanitize/memory.sh runs this one for a call that fails for no stated reason.
test.concurrent.each([
  ['driver call runs out of memory', '2'],
  ['driver call kills the context', '700'],
  ['host allocation fails', 'host'],
])(
  'whichever %s in compact(), sleep() or wake(), no byte is lost and nothing leaks',
  { timeout: 120_000 },
  async (_, fault) => {
    expect(Number(await run('relocation_faults', fault))).toBeGreaterThan(30);
  },
);

test.concurrent.each([
  ['driver call runs out of memory', '2', 2000],
  ['driver call fails for no stated reason', '999', 2000],
  ['driver call kills the context', '700', 2000],
  ['host allocation fails', 'host', 300],
])('whichever %s, the pool stays whole and leaves nothing behind', { timeout: 120_000 }, async (_, fault, atLeast) => {
  expect(Number(await run('faults', fault, '64'))).toBeGreaterThan(atLeast);
});
