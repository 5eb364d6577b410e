// The simulated driver is loaded only by the harness, which neither this process nor its children require.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const cwd = fileURLToPath(new URL('../..', import.meta.url));
const env = { ...process.env, CUDA_ALLOCATOR_BACKEND: 'auto' };
const node = (...args) => spawnSync(process.execPath, args, { cwd, env, encoding: 'utf8', timeout: 280_000 });

test('the conformance cases pass on a real GPU', { timeout: 300_000 }, ({ skip }) => {
  const probe = node(
    '-p',
    `try { require('cuda-allocator').devices()[0].backend } catch (error) { error.cudaName ?? error }`,
  );
  skip(['host', 'CUDA_ERROR_STUB_LIBRARY'].includes(probe.stdout.trim()), 'this machine has no GPU');
  const { status, stdout, stderr } = node('test/conformance/run.js');
  expect(status, stdout + stderr).toBe(0);
  expect(stdout).toMatch(/^ok cuda with segments/m);
});
