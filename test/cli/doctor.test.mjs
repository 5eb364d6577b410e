import { copyFileSync, existsSync, mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { hasDriver } from '../support/machine.js';
import { runCli, runNodeSync } from '../support/programs.js';
import sim from '../support/sim.js';

const TRACE = 'test/fixtures/traces/trace-v1.csv';
const folder = mkdtempSync(join(tmpdir(), 'doctor-'));
afterAll(() => rmSync(folder, { recursive: true }));

const onSim = (env) => ({ LD_LIBRARY_PATH: sim.directory, CUDA_ALLOCATOR_BACKEND: '', ...env });
const node = (args, env) => runNodeSync(args, { env: onSim(env) });

/** `setup` runs first, in the command's process, with `sim` and `RawDriver` in scope. */
function cli(args, { env, setup } = {}) {
  const script = `const sim = require('./test/support/sim.js'), { RawDriver } = require('./dist/cli/raw-driver.js');
    ${setup}; require(process.argv[1]);`;
  return runCli(args, { flags: setup ? ['-e', script] : [], env: onSim(env) });
}

const failing = (name, code, more = {}) => `sim.failCall(${JSON.stringify({ name, code, times: 1e9, ...more })})`;

describe('doctor', () => {
  it('names the binary, the driver, the devices and the source of each setting', () => {
    const env = { SIM_DEVICES: '2', SIM_DRIVER_VERSION: '12040', CUDA_ALLOCATOR_LIMIT: '80%' };
    const { status, json } = cli(['doctor', '--json'], { env });
    expect(status).toBe(0);
    expect(json).toMatchObject({
      binary: expect.stringMatching(/\.node$/),
      driver: { state: 'ready', cudaVersion: '12.4', library: join(sim.directory, 'libcuda.so.1'), remedy: null },
      devices: [0, 1].map((device) => ({ device, simulated: true, virtualMemory: true, problem: null })),
      backend: 'cuda',
      selfTest: null,
    });
    expect(json.settings).toContainEqual({
      name: 'limit',
      value: '80%',
      source: 'CUDA_ALLOCATOR_LIMIT',
      problem: null,
    });
    expect(json.settings).toContainEqual({ name: 'maxCached', value: 'off', source: 'default', problem: null });
  });

  it.each([
    [{ SIM_INIT_ERROR: '34' }, 1, /a stub library.*Remedy.*stubs/s],
    [{ SIM_INIT_ERROR: '100', CUDA_VISIBLE_DEVICES: '7' }, 0, /no device.*Remedy: CUDA_VISIBLE_DEVICES is '7'.*host/s],
    [{ SIM_INIT_ERROR: '100', CUDA_ALLOCATOR_BACKEND: 'cuda' }, 1, /no device.*will fail/s],
    [{ SIM_INIT_ERROR: '803' }, 1, /version mismatch\n {2}CUDA: 13\.0.*Remedy.*Reboot/s],
    [{ SIM_DRIVER_VERSION: '11000' }, 1, /version mismatch.*Remedy: Upgrade/s],
    [{ SIM_INIT_ERROR: '802' }, 1, /not working.*fabricmanager/s],
    [{ SIM_VIRTUAL_MEMORY: '0', CUDA_ALLOCATOR_VIRTUAL_MEMORY: 'true' }, 1, /does not support virtual.*will fail/s],
    [
      { CUDA_ALLOCATOR_LIMIT: 'lots', CUDA_ALLOCATOR_LIMT: '1' },
      1,
      /Simulated.*'lots'.*Did you mean CUDA_ALLOCATOR_LIMIT/s,
    ],
  ])('explains %j', (env, status, text) => {
    expect(cli(['doctor'], { env })).toMatchObject({ status, stdout: expect.stringMatching(text), stderr: '' });
  });

  it('says that there is no driver, and that the self-test needs one', ({ skip }) => {
    skip(hasDriver(), 'this machine has a driver');
    const { status, json } = cli(['doctor', '--self-test', '--json'], { env: { LD_LIBRARY_PATH: '' } });
    expect(status).toBe(1);
    expect(json).toMatchObject({
      driver: { state: 'no-driver', remedy: expect.stringContaining('Install') },
      backend: 'host',
      selfTest: { passed: false, checks: [] },
    });
  });

  it.each(['cuMemAddressReserve', 'cuMemSetAccess'])('names %s when virtual memory fails there', (name) => {
    const { status, stdout } = cli(['doctor'], { setup: failing(name, 801) });
    expect(status).toBe(0);
    expect(stdout).toContain(`Virtual memory: does not work, as ${name} failed`);
  });

  it('refuses a device that does not exist', () => {
    expect(cli(['doctor', '--device', '1'])).toMatchObject({ status: 2, stderr: expect.stringContaining('--device') });
  });
});

describe('the self-test', () => {
  function selfTest(options) {
    const { status, json } = cli(['doctor', '--self-test', '--json'], options);
    const having = (wanted) => json.selfTest.checks.filter(({ result }) => result === wanted);
    return { status, passed: having('passed'), failed: having('failed'), skipped: having('skipped') };
  }
  // One mode is enough to show a failure, and takes half the time.
  const SEGMENTS_ONLY = { SIM_VIRTUAL_MEMORY: '0', SIM_DEVICES: '2' };

  it('passes in both modes, and says what it ran on', () => {
    const { status, stdout } = cli(['doctor', '--self-test'], { env: { SIM_DEVICES: '2' } });
    expect(status).toBe(0);
    expect(stdout).toMatch(/Self-test on device 0.*simulated driver/);
    expect(stdout.match(/^ {2}passed/gm)).toHaveLength(27);
  });

  it('checks a stitched buffer on a driver whose mapping waits for the GPU', () => {
    const { stdout } = node(['scripts/gpu-check/steps/self-test.js', 'stitched buffer'], { SIM_SET_ACCESS_WAITS: '1' });
    expect(JSON.parse(stdout)).toMatchObject({ answer: 'virtual memory: passed', result: 'ok' });
  });

  it('counts the corrupted words of a payload', () => {
    const setup = `const { checkPattern } = RawDriver.prototype;
      RawDriver.prototype.checkPattern = function (stream, buffer, ...rest) {
        if (buffer.byteLength === 2 ** 21) sim.queueFill(stream, buffer.ptr + 4096n, 5 * 4, 0xee);
        checkPattern.call(this, stream, buffer, ...rest);
      }`;
    const { status, failed, skipped } = selfTest({ setup, env: SEGMENTS_ONLY });
    expect(status).toBe(1);
    expect(failed).toMatchObject([{ name: 'splits', reason: 'the kernel found 5 wrong words' }]);
    expect(skipped.map(({ virtualMemory }) => virtualMemory)).toEqual(Array(15).fill(true));
  });

  it('notices a kernel that checks nothing, and free memory that does not rise', () => {
    const setup = 'RawDriver.prototype.checkPattern = () => {}; RawDriver.prototype.freeBytes = () => 2 ** 30';
    expect(selfTest({ setup, env: SEGMENTS_ONLY }).failed).toMatchObject([
      { name: 'kernels', reason: expect.stringContaining('0 of 3') },
      { name: 'emptyCache', reason: expect.stringContaining('rose by 0 B') },
      { name: 'headroom', reason: expect.stringContaining('took 64 MiB') },
    ]);
  });

  it.each([
    ['cuModuleLoadData', 222, 'kernels', /cuModuleLoadData.*UNSUPPORTED_PTX_VERSION/],
    ['cuLaunchKernel', 700, 'kernels', /cuLaunchKernel.*ILLEGAL_ADDRESS/],
    ['cuStreamWaitEvent', 999, 'streams', /cuStreamWaitEvent/],
  ])('fails when %s returns %i', (call, code, name, reason) => {
    const { status, failed } = selfTest({ setup: failing(call, code), env: SEGMENTS_ONLY });
    expect(status).toBe(1);
    expect(failed[0]).toMatchObject({ name, reason: expect.stringMatching(reason) });
  });
});

describe("bench's baselines", () => {
  it('time both allocators, and each virtual-memory call at the sizes that fit', () => {
    const setup = `const { measureBaselines } = require('./dist/cli/baselines.js'), { RawDriver } = require('./dist/cli/raw-driver.js');
      const sim = require('./test/support/sim.js'), driver = new RawDriver(0);
      console.log(JSON.stringify({ ...measureBaselines(driver, true), usage: sim.usage(), calls: sim.calls() }))`;
    const { allocators, virtualMemoryCalls, usage, calls } = JSON.parse(
      node(['-e', setup], { SIM_CAPACITY: '64MiB' }).stdout,
    );
    expect(allocators).toEqual(
      ['cuMemAlloc', 'cuMemAllocAsync'].map((name) => ({ name, nsPerPair: expect.any(Number) })),
    );
    expect(virtualMemoryCalls.map(({ handleBytes }) => handleBytes / 2 ** 20)).toEqual([2, 16]);
    for (const call of [...Object.keys(virtualMemoryCalls[0].ns), 'cuMemAllocAsync', 'cuMemPoolSetAttribute']) {
      expect(calls[call], call).toBeGreaterThan(0);
    }
    expect(usage).toMatchObject({ bytes: 0, handles: 0, ranges: 0 });
  });
});

describe('CUDA_ALLOCATOR_RECORD', () => {
  it.each([['replay'], ['report', '--output', join(folder, 'page.html')]])(
    'does not make %s overwrite its trace',
    (...args) => {
      const file = join(folder, `${args[0]}.csv`);
      copyFileSync(TRACE, file);
      expect(cli([...args, file], { env: { CUDA_ALLOCATOR_RECORD: file } }).status).toBe(0);
      expect(readFileSync(file, 'utf8')).toBe(readFileSync(TRACE, 'utf8'));
    },
  );

  it('is listed by doctor, which records nothing', () => {
    const file = join(folder, 'doctor.csv');
    const { json } = cli(['doctor', '--json'], { env: { CUDA_ALLOCATOR_RECORD: file } });
    expect(json.settings.at(-1)).toMatchObject({ name: 'record', value: file, source: 'CUDA_ALLOCATOR_RECORD' });
    expect(existsSync(file)).toBe(false);
  });
});
