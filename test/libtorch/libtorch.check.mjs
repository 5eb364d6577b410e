// The real libtorch over the simulated runtime and driver. install.sh builds what it needs.
import { join } from 'node:path';
import { describe, test } from 'vitest';
import { ROOT, runNode, SIM } from '../support/programs.js';
import { scenarios } from './scenarios.js';

const env = { LD_LIBRARY_PATH: `${join(ROOT, 'out/libtorch')}:${SIM}` };
const run = (name, allocator) => runNode(['test/libtorch/scenarios.js', name, allocator], { env });

describe.concurrent.each(Object.entries(scenarios))('%s', (name, { allocator = 'header', bare }) => {
  test('passes', async ({ expect }) => {
    expect(await run(name, allocator)).toEqual({ status: 0, signal: null, stdout: '', stderr: '' });
  });

  if (!bare) return;
  test('fails with a plain pluggable allocator', async ({ expect }) => {
    const { status, stderr } = await run(name, 'bare');
    expect(stderr).toMatch(bare);
    expect(status).not.toBe(0);
  });
});
