import { mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir, totalmem } from 'node:os';
import { join, relative } from 'node:path';
import { afterAll, afterEach, describe, expect, it, vi } from 'vitest';
import { BACKENDS, outputOf, ROOT, runCli, runSync, SIM } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { smallestCapacity, smallestSurviving } = require('../../dist/cli/capacity.js');
const { measurePlacement } = require('../../dist/cli/placement.js');
const { withProgress } = require('../../dist/cli/progress.js');
const { timeTrace } = require('../../dist/cli/timing.js');
const { WORKLOADS, workloadFile } = require('../../dist/cli/workloads.js');
const { VARIABLE_OPTIONS } = require('../../dist/pools/options.js');
const { flatten } = require('../../scripts/peers/traces.js');
const { readTrace } = require('../../dist/cli/trace/read.js');

const MiB = 2 ** 20;
const GiB = 2 ** 30;
const V1 = join(ROOT, 'test/fixtures/traces/trace-v1.csv');
const onSim = (capacity) => ({ LD_LIBRARY_PATH: SIM, SIM_CAPACITY: `${capacity}`, CUDA_ALLOCATOR_BACKEND: 'auto' });

const folder = mkdtempSync(join(tmpdir(), 'cli-'));
afterAll(() => rmSync(folder, { recursive: true }));
vi.setConfig({ testTimeout: 60_000 });

function traceOf(name, ...rows) {
  writeFileSync(join(folder, name), ['op,id,bytes,stream', ...rows, ''].join('\n'));
  return join(folder, name);
}

/** On segments with no threshold, the 5 GiB is cut from the freed 10, which leaves no room for the 6. */
const STRANDING = traceOf('stranding.csv', `a,0,${10 * GiB},0`, 'f,0,,', `a,1,${5 * GiB},0`, `a,2,${6 * GiB},0`);
const SEGMENTS = ['--virtual-memory', 'false', '--split-threshold', 'off', '--recycle-threshold', 'off'];

const cli = (args, env) => runCli(args, { env: { ...BACKENDS.host, ...env } });

describe('the command', () => {
  it('lists its commands and gives its version', () => {
    expect(cli(['--help'])).toMatchObject({ status: 0, stdout: expect.stringMatching(/bench.*replay/s) });
    expect(cli(['--version']).stdout.trim()).toBe(require('../../package.json').version);
    expect(cli([])).toMatchObject({ status: 2, stderr: expect.stringContaining('Usage:') });
  });

  it('has a replay flag for every option that can be written down', () => {
    const { stdout } = cli(['replay', '--help']);
    for (const name of VARIABLE_OPTIONS) {
      expect(stdout).toContain(`--${name.replace(/[A-Z]/g, '-$&').toLowerCase()} `);
    }
  });

  it.each([
    [['replya'], /unknown command 'replya'.*replay/],
    [['replay'], /missing required argument 'file'/],
    [['replay', V1, V1], /too many arguments/],
    [['bench', 'swap', 'now'], /too many arguments/],
    [['report', V1, '-o', '--versus'], /--output.*needs a value/],
    [['replay', V1, '--split-treshold', '1GiB'], /unknown option '--split-treshold.*--split-threshold/],
    [['replay', V1, '--capacity'], /--capacity <SIZE>' argument missing/],
    [['replay', V1, '--capacity', 'lots'], /--capacity.*lots/],
    [['replay', V1, '--split-threshold', '256'], /--split-threshold.*2 MiB/],
    [['replay', V1, '--virtual-memory', 'maybe'], /--virtual-memory.*maybe/],
    [['replay', V1, '--device', '-1'], /--device.*-1/],
    [['bench', 'speach'], /neither a file nor one of the workloads speech/],
  ])('refuses %j in one line', (args, message) => {
    const { status, stdout, stderr } = cli(args);
    expect({ status, stdout }).toEqual({ status: 2, stdout: '' });
    expect(stderr.trimEnd().split('\n')).toEqual([expect.stringMatching(message)]);
  });
});

describe('replay', () => {
  it('plays streams, empty buffers and failed requests', () => {
    const { status, stderr, json } = cli(['replay', V1, '--json']);
    expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
    expect(json).toMatchObject({ backend: 'host', events: 11, iterations: 2, peakRequestedBytes: 1191186432 });
    expect(json).toMatchObject({ failure: null, warnings: [], simulated: false });
    expect(json.peakReservedBytes).toBeGreaterThanOrEqual(json.peakRequestedBytes);
  });

  it("plays a trace larger than the machine's memory", () => {
    const { json } = cli(['replay', traceOf('huge.csv', `a,0,${totalmem()},0`, `a,1,${GiB},0`), '--json']);
    expect(json).toMatchObject({ failure: null, peakRequestedBytes: totalmem() + GiB });
  });

  it('fails at the line that runs out of memory, and shows why', () => {
    const { status, stderr, json } = cli(['replay', STRANDING, '--capacity', '12GiB', ...SEGMENTS, '--json']);
    expect(status).toBe(1);
    expect(json.failure).toMatchObject({ line: 5, eventsPlayed: 3, requestedBytes: 6 * GiB });
    expect(stderr).toContain(`${STRANDING}:5: ${json.failure.message}`);
  });

  it.each([
    ['--split-threshold', '512MiB'],
    ['--recycle-threshold', '256MiB'],
    ['--virtual-memory', 'true'],
  ])('fits the same trace with %s %s', (...flag) => {
    const { status, stdout } = cli(['replay', STRANDING, '--capacity', '12GiB', ...SEGMENTS, ...flag]);
    expect(stdout).toMatch(/Result +completed/);
    expect(status).toBe(0);
  });

  it('keeps a limit, from a flag or the environment, within the capacity', () => {
    const statusWith = (flags, env) => cli(['replay', STRANDING, ...flags], env).status;
    expect(statusWith(['--capacity', '1000GiB', '--limit', '1%'])).toBe(1);
    expect(statusWith(['--capacity', '1000GiB', '--limit', '2%'])).toBe(0);
    expect(statusWith(['--capacity', '10GiB', '--limit', '20GiB'])).toBe(1);
    expect(statusWith([], { CUDA_ALLOCATOR_LIMIT: '10GiB' })).toBe(1);
  });

  it('reports a bad trace with its file and line', () => {
    const file = traceOf('bad.csv', 'a,0,1,0', 'a,1,,0');
    expect(cli(['replay', file])).toMatchObject({ status: 1, stderr: `cuda-allocator: ${file}:3: bytes is missing\n` });
  });

  it('warns on standard error, and still completes', () => {
    const { status, stderr, json } = cli(['replay', traceOf('late.csv', 'f,9,,', 'a,0,1,0'), '--json']);
    expect(status).toBe(0);
    expect(json.warnings).toEqual([expect.stringContaining('mid-run')]);
    expect(stderr).toBe(`cuda-allocator: warning: ${json.warnings[0]}\n`);
  });

  it('picks a backend without a process warning', () => {
    const { stdout, stderr } = cli(['replay', V1, '--backend', 'auto'], { CUDA_VISIBLE_DEVICES: '' });
    expect(stdout).toMatch(/Backend +host/);
    expect(stderr).toBe('');
  });

  it('says when the driver is simulated, and when the GPU is too small', () => {
    expect(cli(['replay', V1], onSim(2 * GiB))).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/cuda.*simulated driver/),
    });
    expect(cli(['replay', V1], onSim(GiB))).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('--backend host'),
    });
  });
});

describe('bench', () => {
  it('finds what each setting needs, whatever the environment sets', () => {
    const { status, json } = cli(['bench', STRANDING, '--json'], { CUDA_ALLOCATOR_MAX_CACHED: '0' });
    expect(status).toBe(0);
    const { results } = json.workloads[0];
    const smallest = results.map(({ setting, smallestDeviceBytes }) => [
      setting,
      Math.round(smallestDeviceBytes / GiB),
    ]);
    expect(smallest).toEqual([
      ['no cache', 11],
      ['segments', 16],
      ['segments, recycle 256 MiB', 11],
      ['segments, split 512 MiB', 11],
      ['default', 11],
    ]);
    expect(results[0]).toMatchObject({ onCard: { driverCalls: 4, peakReservedBytes: 11 * GiB }, skipped: null });
    expect(results[1]).toMatchObject({ onCard: { driverCalls: 2, peakReservedBytes: 16 * GiB }, skipped: null });
    // Two allocations of 10 and 6 GiB, at 90 µs and 0.1 µs a MiB each. Half of the first stays idle.
    expect(json).toMatchObject({ passes: 12, workloads: [{ cardBytes: 16 * GiB, streams: 1 }] });
    expect(results[1]).toMatchObject({ onTightDevice: null, idleBytes: 5 * GiB });
    expect(results[1].onCard.modelledDriverMs).toBeCloseTo((2 * 90 + 0.1 * 16 * 1024) / 1000, 4);
    expect(json.patterns.map(({ name, nsPerPair }) => [name, nsPerPair > 0])).toEqual([
      ['bare pair', true],
      ['with a stream, and ptr read', true],
      ['the same, in scopes of 20', true],
      ['on a stream whose handle was read', true],
      ['pinned pair', true],
    ]);
    // Only a device's streams can be busy.
    expect(json.manyStreams.map(({ busy }) => busy)).toEqual(
      json.backend === 'cuda' ? [false, true, false, true] : [false, false],
    );
    for (const { peakReservedBytes, peakRequestedBytes } of json.manyStreams)
      expect(peakReservedBytes / peakRequestedBytes).toSatisfy((ratio) => ratio >= 1 && ratio < 3);
    expect(json.hotLoop.results.map(({ setting }) => setting)).toEqual(results.map(({ setting }) => setting));
  });

  it('does not time a workload that the GPU cannot hold, and says what ran where', () => {
    const { status, stdout } = cli(['bench', 'resnet'], onSim(GiB));
    expect(status).toBe(0);
    expect(stdout).toMatch(/^Backend: cuda.*simulated driver/);
    expect(stdout).toMatch(/default +skipped +10\.\d+ GiB \(1\.\d{3}×\)/);
    expect(stdout).toMatch(/Not timed.*free/);
    expect(stdout).toContain('computed on the host backend');
    expect(stdout).toContain('Driver times are modelled');
  });

  it('gets from the host backend the figures that the simulated driver counts, on one stream', async () => {
    const file = workloadFile('resnet');
    const trace = await readTrace(file);
    const { path } = await flatten(file, folder);
    const driver = JSON.parse(outputOf(runSync('out/peer_ours', ['ours', 'memory', path])));
    const host = measurePlacement(trace, { virtualMemory: true });
    expect(host.smallestDeviceBytes / trace.peakLiveBytes).toBeCloseTo(driver.smallestDevice, 2);
    expect(host.onCard.peakReservedBytes / trace.peakLiveBytes).toBeCloseTo(driver.reserved, 4);
    expect(host.onCard.modelledDriverMs).toBeCloseTo(driver.cardMs, 1);
    expect(host.onTightDevice.modelledDriverMs).toBeCloseTo(driver.tightMs, 0);
    expect(host.idleBytes / MiB).toBeCloseTo(driver.idleMiB, 1);
  });

  it.each(['bench', 'replay', 'tune', 'report'])(
    '%s warns that a GPU may need more, only for several streams',
    (command) => {
      const output = command === 'report' ? ['-o', traceOf('page.html')] : [];
      const onStreams = (first, second) =>
        cli([command, traceOf('streams.csv', `a,0,${MiB},${first}`, 'f,0,,', `a,1,${MiB},${second}`), ...output])
          .stdout;
      expect(onStreams(7, 8)).toContain('The trace has 2 streams, and a GPU may need much more');
      expect(onStreams(7, 7)).toMatch(/^(?!.*GPU may need).*(Backend|Wrote)/s);
    },
  );

  it('marks a time as cold when there is no budget for a warm pass', async () => {
    const trace = await readTrace(V1);
    const options = { backend: 'host', limit: '4GiB' };
    expect(timeTrace(trace, options, 0).warm).toBe(false);
    expect(timeTrace(trace, options, Number.POSITIVE_INFINITY).warm).toBe(true);
  });

  it('finds the smallest device even where a larger one fails', () => {
    const completes = (bytes) => bytes >= 14_000 * MiB || (bytes >= 10_400 * MiB && bytes <= 10_600 * MiB);
    const found = smallestCapacity(10_000 * MiB, 20_000 * MiB, completes);
    expect(completes(found)).toBe(true);
    expect(found).toBeLessThanOrEqual(10_400 * MiB * 1.0025);
  });

  it('searches upwards when a replay fails in what it reserved with more room', () => {
    const found = smallestCapacity(10_000 * MiB, 10_200 * MiB, (bytes) => bytes >= 25_000 * MiB);
    expect(found).toBeGreaterThanOrEqual(25_000 * MiB);
    expect(found).toBeLessThanOrEqual(25_000 * MiB * 1.0025);
  });

  it.each([10_000, 10_010, 10_700, 19_990])('finds that repeated passes need %i MiB', (needed) => {
    const found = smallestSurviving(10_000 * MiB, 20_000 * MiB, 0.0025, (bytes) => bytes >= needed * MiB);
    expect(found).toBeGreaterThanOrEqual(needed * MiB);
    expect(found).toBeLessThanOrEqual(needed * MiB * 1.0025);
  });

  it('ships whole, documented workloads in under 1 MB', async () => {
    const directory = join(ROOT, 'workloads');
    const readme = readFileSync(join(directory, 'README.md'), 'utf8');
    for (const name of WORKLOADS.keys()) {
      const trace = await readTrace(workloadFile(name));
      expect(trace.warnings).toEqual([]);
      expect(trace.marks.at(-1)).toBe(trace.events);
      expect(readme).toContain(relative(directory, workloadFile(name)));
    }
    const bytes = readdirSync(directory, { recursive: true }).reduce(
      (sum, name) => sum + statSync(join(directory, name)).size,
      0,
    );
    expect(bytes).toBeLessThan(1_000_000);
  });
});

describe('progress', () => {
  afterEach(() => {
    vi.restoreAllMocks();
    vi.unstubAllEnvs();
  });

  it('is drawn on a terminal, and cleared even by a failure', async () => {
    const write = vi.fn();
    vi.stubEnv('TERM', 'xterm');
    vi.spyOn(process, 'stderr', 'get').mockReturnValue({ isTTY: true, columns: 80, write });
    const failing = withProgress((show) => {
      show('replaying', 0.5);
      throw new Error('stop');
    });
    await expect(failing).rejects.toThrow('stop');
    expect(write.mock.calls).toEqual([['\r\x1b[K 50% replaying'], ['\r\x1b[K']]);
  });
});
