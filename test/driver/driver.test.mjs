// What the package asks of the driver, and what it does when the driver is missing or broken.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import path from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { hasDriver } from '../support/machine.js';
import { runNodeSync } from '../support/programs.js';

const { ca, sim, KiB, MiB, GiB, fresh, leftovers, thrownBy, runScript } = createRequire(import.meta.url)(
  '../support/harness.js',
);

beforeEach(() => fresh());

// The driver is loaded once, so each start-up needs a process.
function startUp(env) {
  const source = `
    const ca = require('cuda-allocator');
    const attempt = (options) => {
      try {
        const pool = new ca.Allocator(options);
        pool.alloc(1).fill(1);
        return pool.stats();
      } catch (error) {
        return { ...error, message: error.message };
      }
    };
    const [auto, again, cuda, host] = [{}, {}, { backend: 'cuda' }, { backend: 'host' }].map(attempt);
    console.log(JSON.stringify({ auto, again, cuda, host }));`;
  const { status, stdout, stderr } = runNodeSync(['-e', source], { env: { LD_LIBRARY_PATH: sim.directory, ...env } });
  expect(status, stderr).toBe(0);
  return { ...JSON.parse(stdout), warnings: stderr.match(/CUDA_ALLOCATOR_HOST_FALLBACK/g)?.length ?? 0 };
}

const unavailable = (reason) => ({ code: 'ERR_CUDA_UNAVAILABLE', message: expect.stringMatching(reason) });
const HOST = { backend: 'host', fallbackReason: null };

function expectFallback(outcome, reason) {
  const auto = { backend: 'host', fallbackReason: expect.stringMatching(reason) };
  expect(outcome).toMatchObject({ auto, again: auto, cuda: unavailable(reason), host: HOST, warnings: 1 });
}

function expectRefusal(outcome, reason) {
  const error = unavailable(reason);
  expect(outcome).toMatchObject({ auto: error, again: error, cuda: error, host: HOST, warnings: 0 });
}

test('a working driver is found by its name, with no warning', () => {
  expect(startUp({})).toMatchObject({ auto: { backend: 'cuda', fallbackReason: null }, host: HOST, warnings: 0 });
});

test('with no driver, auto uses host memory and warns once', ({ skip }) => {
  skip(hasDriver(), 'this machine has a driver');
  expectFallback(startUp({ LD_LIBRARY_PATH: '' }), /libcuda/);
});

test.each([{ SIM_DEVICES: '0' }, { SIM_INIT_ERROR: '100' }])('with no device (%o), so it does too', (env) => {
  expectFallback(startUp(env), /no.device/i);
});

test.each([
  ["the toolkit's stub", { SIM_INIT_ERROR: '34' }, /STUB_LIBRARY/],
  ['a driver that does not match its kernel module', { SIM_INIT_ERROR: '803' }, /SYSTEM_DRIVER_MISMATCH/],
  ['a driver that fails to start', { SIM_INIT_ERROR: '999' }, /cuInit.*999/],
  ['a driver that is too old', { SIM_DRIVER_VERSION: '11010' }, /older than CUDA 11.2/],
])('%s is an error, not a fallback', (_, env, reason) => {
  expectRefusal(startUp(env), reason);
});

test('a driver file that cannot be loaded is an error, not a fallback', () => {
  const folder = mkdtempSync(path.join(tmpdir(), 'driver-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(path.join(folder, 'libcuda.so.1'), 'not a library');
  expectRefusal(startUp({ LD_LIBRARY_PATH: folder }), /libcuda/);
});

test('the oldest supported driver works', () => {
  expect(startUp({ SIM_DRIVER_VERSION: '11020' }).auto).toMatchObject({ backend: 'cuda', virtualMemory: true });
});

test('only allocating creates a context, and only on that device', () => {
  ca.configure({ limit: '50%', device: 1 });
  new ca.Allocator({ device: 1 }).summary();
  for (const look of [ca.stats, ca.summary, ca.resetPeakStats, ca.emptyCache]) look(1);
  expect(ca.devices()).toMatchObject([0, 1].map((device) => ({ device, totalBytes: 16 * GiB, freeBytes: null })));
  expect([leftovers(0), leftovers(1)]).toEqual([{}, {}]);

  const buffer = ca.alloc(MiB, { device: 1 });
  buffer.fill(1);
  ca.summary();
  ca.stats(0);
  ca.emptyCache();
  expect(buffer.device).toBe(1);
  expect(ca.devices().map(({ freeBytes }) => freeBytes)).toEqual([null, 16 * GiB - ca.stats(1).reservedBytes]);
  expect(sim.calls().cuDevicePrimaryCtxRetain).toBe(1);
  expect(leftovers(0)).toEqual({});
});

test('the host backend never calls the driver', () => {
  ca.configure({ backend: 'host' });
  const before = sim.totalCalls();
  ca.alloc(MiB).read();
  expect(ca.devices()).toMatchObject([{ backend: 'host' }]);
  expect(sim.totalCalls()).toBe(before);
});

test.each([true, false])('a hit and its free make no driver call, with virtualMemory %s', (virtualMemory) => {
  ca.configure({ virtualMemory, splitThreshold: '256MiB' });
  const round = () => {
    for (const buffer of [0, 1, 300 * KiB, 5 * MiB, 70 * MiB, GiB].map((size) => ca.alloc(size))) buffer.free();
  };
  for (let warming = 0; warming < 3; warming++) round();
  const [calls, { cacheHits }] = [sim.totalCalls(), ca.stats()];
  for (let repeat = 0; repeat < 100; repeat++) round();
  expect([sim.totalCalls(), ca.stats().cacheHits]).toEqual([calls, cacheHits + 600]);
});

test.each([64 * KiB, 16 * MiB])('a granularity of %i is respected', (granularity) => {
  fresh({ granularity });
  for (const size of [1, 3 * MiB, 33 * MiB]) ca.alloc(size).write(Uint8Array.of(1), size - 1);
  expect(ca.stats()).toMatchObject({ virtualMemory: true, reservedBytes: sim.usage().bytes });
});

test("a driver's error carries its code and name", () => {
  const buffer = ca.alloc(KiB);
  sim.failCall({ name: 'cuMemsetD8Async', code: 1 });
  expect(thrownBy(() => buffer.fill(1))).toMatchObject({
    code: 'ERR_CUDA',
    cudaCode: 1,
    cudaName: 'CUDA_ERROR_INVALID_VALUE',
    message: expect.stringContaining('cuMemsetD8Async'),
  });
});

test.each([
  [102, 'DEVICE_NOT_LICENSED'],
  [220, 'NVLINK_UNCORRECTABLE'],
  [221, 'JIT_COMPILER_NOT_FOUND'],
  [805, 'MPS_CONNECTION_FAILED'],
  [905, 'STREAM_CAPTURE_ISOLATION'],
])('error %i is named %s', (code, name) => {
  sim.failCall({ name: 'cuDevicePrimaryCtxRetain', code });
  expect(thrownBy(() => ca.alloc(KiB))).toMatchObject({ cudaCode: code, cudaName: `CUDA_ERROR_${name}` });
});

test("creating and releasing a context leave another device's capture valid", () => {
  sim.retainContext(0);
  const stream = sim.createStream();
  onTestFinished(() => {
    sim.destroyStream(stream);
    sim.releaseContext(0);
  });
  sim.beginCapture(stream);
  const pool = new ca.Allocator({ device: 1 });
  pool.alloc(MiB);
  pool.close();
  expect([leftovers(1), sim.captureMode(), sim.endCapture(stream)]).toEqual([{}, 'global', 0]);
});

describe('after a fatal error', () => {
  // A call that reports one may still have taken effect, and a dead handle is undefined behaviour.
  test('no handle or stream is given back twice', () => {
    ca.alloc(64 * MiB, { stream: new ca.Stream() });
    const { handles } = sim.usage();
    sim.poison();
    ca.shutdown();
    expect(sim.calls()).toMatchObject({ cuMemRelease: handles, cuStreamDestroy_v2: 1 });
  });

  test('a driver that unmaps nothing without a context is not asked for ever', () => {
    const { stdout, stderr } = runScript(`
      ca.alloc(MiB);
      sim.poison();
      sim.failCall({ name: 'cuMemUnmap', nth: 2, code: 201, times: Infinity });
      for (const name of ['cuMemRelease', 'cuMemAddressFree']) sim.failCall({ name, code: 201, times: Infinity });
      ca.shutdown();
      console.log(String(sim.usage().contextRefs));`);
    expect(stdout, stderr).toBe('0\n');
  });

  test('every device reports it, even after shutdown()', () => {
    ca.alloc(MiB);
    ca.alloc(MiB, { device: 1 });
    sim.poison();
    expect(ca.shutdown()).toBe(0);
    for (const device of [0, 1]) {
      expect(sim.usage(device).contextRefs).toBe(0);
      expect(thrownBy(() => ca.alloc(MiB, { device }))).toMatchObject({ code: 'ERR_CUDA', cudaCode: 700 });
    }
  });
});

test("the oldest supported driver's NVML reports this process's memory", () => {
  sim.configure({ driverVersion: 11020, otherProcessBytes: GiB });
  ca.alloc(MiB);
  expect(ca.devices()[0].processBytes).toBe(sim.usage().bytes);
});

test('NVML is tried until it starts, and then stays started', () => {
  const { stdout, stderr } = runScript(`
    ca.alloc(MiB);
    const readings = [9, 0, 9].map((initError) => {
      sim.configure({ nvml: { initError, utilization: 37 } });
      const [{ utilization, processBytes }] = ca.devices();
      return [utilization, processBytes > 0];
    });
    console.log(JSON.stringify(readings));`);
  expect(stdout, stderr).toBe('[[null,false],[37,true],[37,true]]\n');
});

test('write returns only once the bytes have arrived, although the driver returns sooner', () => {
  fresh({ copyMicros: 200_000 });
  const buffer = ca.alloc(4);
  buffer.write(Uint8Array.of(1, 2, 3, 4));
  expect([...sim.peek(buffer.ptr, 4)]).toEqual([1, 2, 3, 4]);
});
