// Every program in examples/ runs on both backends. The training and the server have tests of their own too.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { skipsOpenBlas } from '../support/machine.js';
import { BACKENDS, ROOT, runNode } from '../support/programs.js';
import { checkManyModels } from './many-models.js';
import { startServer } from './start-server.js';

const finishes = (output) => async (file, env) => {
  const { status, stdout, stderr } = await runNode([join('examples', file)], { env });
  expect(status, stderr).toBe(0);
  expect(stdout).toMatch(output);
};

async function serves(_, env) {
  const server = await startServer(env);
  const response = await fetch(`http://127.0.0.1:${server.port}/embed`, { method: 'POST', body: '[7]' });
  const [first] = new Float32Array(await response.arrayBuffer());
  expect({ first, ...(await server.stop()) }).toEqual({ first: 7, status: 0, stderr: '' });
}

/** The tests' onnxruntime-node has no CUDA provider. test/cuda-runtime runs these examples with one. */
const needsProvider = (check) => async (file, env) => {
  if (env === BACKENDS.host) return check(file, env);
  const { status, stderr } = await runNode([join('examples', file)], { env });
  expect([status, stderr]).toEqual([1, expect.stringContaining('CUDA provider is not installed')]);
};

const CHECKS = {
  'child-process.js': needsProvider(finishes(/^the cache( \S+){8}\nIdle.*\nno room( \S+){8}\nIdle/)),
  'many-models.js': needsProvider((file, env) => checkManyModels(join('examples', file), env)),
  'dynamic-batching.js': finishes(/^Finished 60 steps/),
  'onnx-device-tensors.js': finishes(/whose mean is 4.5|CUDA provider is not installed/),
  'onnxruntime.js': finishes(/out of memory.*done.*^Once idle/ms),
  'server.js': serves,
  'transformers.js': finishes(
    /^Embedded in 64 .*^Generated: the cache( \S+){16}$.* [1-9]\d* bytes at most, and 0 after/ms,
  ),
  'train.js': finishes(/^step 160: loss/m),
};

test('every program has a check', () => {
  const programs = readdirSync(join(ROOT, 'examples')).filter((file) => /\.[cm]?[jt]s$/.test(file));
  expect(programs.sort()).toEqual(Object.keys(CHECKS).sort());
});

describe.each(Object.keys(BACKENDS))('on the %s backend', (backend) => {
  test.for(Object.keys(CHECKS))('%s runs', (file, { skip }) => {
    skip(backend === 'host' && file === 'train.js' && skipsOpenBlas(), 'OpenBLAS is not installed');
    return CHECKS[file](file, BACKENDS[backend]);
  });
});
