// Pretrained models on the real CUDA provider, and what `doctor` says of that provider.

import { mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { runCli, SIM } = require('../support/programs.js');
const { REAL_MODELS } = require('../support/real-models.js');
const { memoryOf } = require('./real-models.js');

test.each(Object.keys(REAL_MODELS))(
  "%s peaks below the arena's peak without patterns",
  { timeout: 60_000 },
  async (name) => {
    const [ours, arena] = await Promise.all([memoryOf(name, 'pool'), memoryOf(name, 'arena without patterns')]);
    expect(ours.liveBytes).toBeGreaterThan(2 ** 22);
    expect(ours.peakBytes).toBeLessThan(arena.peakBytes);
  },
);

test('doctor loads a model with the provider, or says what that needs', { timeout: 60_000 }, ({ onTestFinished }) => {
  const cwd = mkdtempSync(join(tmpdir(), 'doctor-'));
  onTestFinished(() => rmSync(cwd, { recursive: true }));
  symlinkSync(join(process.env.ORT_WITH_CUDA, '..'), join(cwd, 'node_modules'));
  const doctor = (env) => runCli(['doctor'], { cwd, env }).stdout;
  expect(doctor({})).toMatch(/onnxruntime-node 1\.26\.0: loads a model on the GPU.*Allocations will use the GPU/s);
  const withoutCudaLibraries = { LD_LIBRARY_PATH: SIM, LD_PRELOAD: join(SIM, '../cuda-runtime/libstdc++.so.6') };
  expect(doctor(withoutCudaLibraries)).toMatch(/did not load.*needs CUDA 12 and cuDNN 9.*models will fail to load/s);
});
