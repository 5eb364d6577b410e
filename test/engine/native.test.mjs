// The engine without Node: test/native has the programs, which abort at the first thing that is wrong.
import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { outputOf, runNative, runNodeSync } from '../support/programs.js';

test('eight threads share a pool without losing a byte', { timeout: 120_000 }, async () => {
  expect(await runNative('stress', '2000', '1')).toBe('ok');
});

test("the fuzzer's kept inputs pass", async () => {
  const inputs = readdirSync('test/fixtures/fuzz').map((name) => `test/fixtures/fuzz/${name}`);
  expect(Number(await runNative('fuzz', ...inputs))).toBe(inputs.length);
});

test('a short soak corrupts nothing and leaves nothing', { timeout: 120_000 }, () => {
  expect(outputOf(runNodeSync(['test/soak/run.js', '2e5'], { timeout: 110_000 }))).toMatch(/\nok\n$/);
});
