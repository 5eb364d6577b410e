// The simulated driver is loaded only by the harness, which neither this process nor its children require.
import { expect, test } from 'vitest';
import { hasGpu } from '../support/machine.js';
import { outputOf, runNodeSync } from '../support/programs.js';

test('the conformance cases pass on a real GPU', { timeout: 300_000 }, ({ skip }) => {
  skip(!hasGpu(), 'this machine has no GPU');
  const stdout = outputOf(runNodeSync(['test/conformance/run.js'], { timeout: 280_000 }));
  expect(stdout).toMatch(/^ok cuda with segments/m);
});
