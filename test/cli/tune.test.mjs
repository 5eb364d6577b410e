import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, describe, expect, it, vi } from 'vitest';
import { BACKENDS, runCli, runNodeSync, SIM } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { Budget } = require('../../dist/cli/tune/budget.js');
const { choose } = require('../../dist/cli/tune/choice.js');
const { formatReport } = require('../../dist/cli/tune/report.js');
const { search } = require('../../dist/cli/tune/search.js');
const { Trial } = require('../../dist/cli/tune/trial.js');
const { readTrace } = require('../../dist/cli/trace/read.js');

const MiB = 2 ** 20;
const GiB = 2 ** 30;
const SEGMENTS = ['--virtual-memory', 'false'];

const folder = mkdtempSync(join(tmpdir(), 'tune-'));
afterAll(() => rmSync(folder, { recursive: true }));
afterEach(() => vi.restoreAllMocks());
vi.setConfig({ testTimeout: 60_000 });

function traceOf(name, ...rows) {
  writeFileSync(join(folder, name), ['op,id,bytes,stream', ...rows, ''].join('\n'));
  return join(folder, name);
}

/** On segments, the 50 MiB is cut from the freed 100, which leaves no room for the 60 in 128. */
const OPENING = [`a,0,${100 * MiB},0`, 'f,0,,', `a,1,${50 * MiB},0`];
const STRANDING = traceOf('stranding.csv', ...OPENING, `a,2,${60 * MiB},0`);

const cli = (args, env) => runCli(args, { env: { ...BACKENDS.host, ...env } });
const tune = (args, env) => cli(['tune', ...args], env);

describe('tune', () => {
  it('recommends a setting that fits where the defaults do not', () => {
    const { status, json } = tune([STRANDING, '--capacity', '128MiB', ...SEGMENTS, '--json']);
    expect(status).toBe(0);
    expect(json).toMatchObject({ endsInFailure: false, shortfallBytes: null });
    expect(json.results.some(({ options }) => options.virtualMemory)).toBe(false);
    expect(json.results.find(({ isDefault }) => isDefault)).toMatchObject({
      options: { splitThreshold: '512MiB', recycleThreshold: 'off' },
      fits: false,
      smallestDeviceBytes: 160 * MiB,
      driverCalls: null,
    });
    expect(json.recommendation).toMatchObject({ fits: true, smallestDeviceBytes: 110 * MiB });
    const replay = cli(['replay', STRANDING, '--capacity', '128MiB'], json.recommendation.environment);
    expect(replay.status).toBe(0);
  });

  it('names a setting that beat the defaults in memory and in driver calls', () => {
    const { stdout } = tune([STRANDING, '--capacity', '400MiB', '--json']);
    const report = JSON.parse(stdout);
    const { smallestDeviceBytes, driverCalls, options } = report.recommendation;
    const rival = (calls) => ({
      ...report.recommendation,
      options: { ...options, virtualMemory: false },
      smallestDeviceBytes: smallestDeviceBytes - MiB,
      driverCalls: calls,
    });
    const verdict = (calls) => formatReport({ ...report, results: [rival(calls), report.recommendation] });
    expect(verdict(driverCalls - 1)).toMatch(/defaults are enough.*segments with split off.*less memory and fewer/s);
    expect(verdict(driverCalls + 1)).not.toMatch(/less memory|best/);
  });

  it('says that the defaults are enough, whatever the environment holds', () => {
    const before = readFileSync(STRANDING, 'utf8');
    const { status, stdout } = tune([STRANDING], {
      CUDA_ALLOCATOR_RECORD: STRANDING,
      CUDA_ALLOCATOR_RECYCLE_THRESHOLD: '2MiB',
      CUDA_ALLOCATOR_VIRTUAL_MEMORY: 'false',
    });
    expect(status).toBe(0);
    expect(stdout).toMatch(
      /^> +virtual memory \(defaults\) +off +off.*segments.*The defaults are enough.*virtualMemory: 'auto'/ms,
    );
    expect(readFileSync(STRANDING, 'utf8')).toBe(before);
  });

  it('says that nothing fits, and by how much', () => {
    const { status, stdout } = tune([STRANDING, '--capacity', '100MiB']);
    expect(status).toBe(1);
    expect(stdout).toContain('Nothing fits in 100 MiB: the best setting needs 110 MiB, which is 10 MiB more.');
    expect(stdout).not.toContain('configure(');
  });

  it('prefers headroom when the trace ends at a failure, though the defaults fit', () => {
    const died = traceOf('died.csv', ...OPENING, `x,,${60 * MiB},0`, 'f,1,,');
    const flags = ['--capacity', '170MiB', ...SEGMENTS, '--json'];
    expect(tune([STRANDING, ...flags]).json.recommendation.isDefault).toBe(true);
    expect(tune([died, ...flags]).json).toMatchObject({
      endsInFailure: true,
      recommendation: { isDefault: false, smallestDeviceBytes: 110 * MiB },
    });
  });

  it('does not recommend a setting that completes once and fails when repeated', () => {
    // The first pass ends with one cached block of 120 MiB. The second cuts the 30 from its middle, so the 90 fails.
    const request = (id, mebibytes) => `a,${id},${mebibytes * MiB},0`;
    const pass = [request(0, 40), request(1, 30), 'f,0,,', request(2, 90), 'f,1,,', 'f,2,,', request(3, 120), 'f,3,,'];
    const [once, twelve] = [1, 12].map((passes) => traceOf(`${passes}.csv`, ...Array(passes).fill(pass).flat()));
    const flags = ['--capacity', '128MiB', ...SEGMENTS];
    expect(cli(['replay', once, ...flags]).status).toBe(0);
    expect(cli(['replay', twelve, ...flags]).status).toBe(1);

    const { json } = tune([once, ...flags, '--json']);
    expect(json.results.find(({ isDefault }) => isDefault).fits).toBe(false);
    expect(cli(['replay', twelve, '--capacity', '128MiB'], json.recommendation.environment).status).toBe(0);
  });

  it('promises no room on a trace that cannot show its peak, and every command warns', () => {
    const file = join(folder, 'late.json');
    const segments = [{ blocks: [{ address: 0, size: MiB, state: 'active_allocated' }] }];
    writeFileSync(
      file,
      JSON.stringify({ segments, device_traces: [[{ action: 'free_completed', addr: MiB, size: 8 }]] }),
    );
    const reason = 'too short to show the peak';
    const { stdout } = tune([file, '--capacity', '1GiB']);
    expect(stdout).toMatch(new RegExp(`may need more.*${reason}`, 's'));
    expect(stdout).not.toContain('to spare');
    expect(tune([STRANDING, '--capacity', '1GiB']).stdout).toContain('to spare');
    for (const command of ['tune', 'replay']) {
      expect(cli([command, file, '--json'])).toMatchObject({
        stderr: expect.stringContaining(reason),
        json: { mayUnderstateNeed: true, warnings: [expect.stringContaining(reason)] },
      });
    }
    const page = join(folder, 'late.html');
    expect(cli(['report', file, '-o', page]).stderr).toContain(reason);
    expect(readFileSync(page, 'utf8')).toContain(reason);
  });

  it('refuses bad arguments', () => {
    expect(tune([])).toMatchObject({ status: 2, stderr: expect.stringContaining("argument 'file'") });
    expect(tune([STRANDING, '--capacity', 'big'])).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('--capacity'),
    });
  });
});

describe('the search', () => {
  it.each([0, 1])('handles a trace of one request for %i bytes', async (bytes) => {
    const trace = await readTrace(traceOf('tiny.csv', `a,0,${bytes},0`), {});
    const { measured } = search(trace, [true, false], undefined, () => {});
    expect(choose(measured, true)).toMatchObject({ isDefault: true, smallestDeviceBytes: 2 * MiB });
  });

  it('abandons a replay at the deadline, and draws nothing from it', async () => {
    const rows = Array.from({ length: 2000 }, (_, id) => `a,${id},256,0`);
    const trace = await readTrace(traceOf('long.csv', ...rows), {});
    vi.spyOn(performance, 'now').mockReturnValue(30_000).mockReturnValueOnce(0).mockReturnValueOnce(0);
    const budget = new Budget(trace, () => {});
    expect(budget.replay({}, GiB, 1)).toBeUndefined();
    expect(budget.spent).toBeGreaterThan(0);
    expect(search(trace, [true], GiB, () => {})).toEqual({ measured: [], settingsReplayed: 0, finished: false });
  });

  it('does not take a lucky smaller device for a fit', () => {
    const replay = (_, limit) =>
      limit === 110 * MiB || limit >= 140 * MiB
        ? { peakReservedBytes: Math.min(limit, 200 * MiB), driverCalls: 1 }
        : 'out of memory';
    const trial = new Trial({}, 100 * MiB, 120 * MiB, { replay, spent: 0, ranOut: false });
    expect(trial.completes(110 * MiB)).toBe(true);
    trial.measure(GiB);
    expect(trial.atTarget).toBe('out of memory');
    expect(trial.smallestDeviceBytes).toBe(140 * MiB);
  });
});

describe('the walk-through, on the simulated driver', () => {
  it('runs out of memory on segments, is recorded and tuned, and then fits', () => {
    const example = (env) =>
      runNodeSync(['examples/dynamic-batching.js'], {
        env: { LD_LIBRARY_PATH: SIM, SIM_CAPACITY: `${GiB}`, CUDA_ALLOCATOR_BACKEND: 'cuda', ...env },
      });
    const file = join(folder, 'batching.csv');
    const failed = example({ CUDA_ALLOCATOR_VIRTUAL_MEMORY: 'false', CUDA_ALLOCATOR_RECORD: file });
    expect(failed).toMatchObject({ status: 1, stderr: expect.stringMatching(/Out of memory.*on cuda device 0/) });

    const { status, stdout } = tune([file, '--capacity', '1GiB', ...SEGMENTS]);
    expect(status).toBe(0);
    expect(stdout).toMatch(/\(defaults\).*does not fit.*may understate the need.*configure\(\{ virtualMemory: false/s);

    const printed = Object.fromEntries(
      [...stdout.matchAll(/(CUDA_ALLOCATOR_\w+)=(\S+)/g)].map((found) => found.slice(1)),
    );
    expect(printed.CUDA_ALLOCATOR_VIRTUAL_MEMORY).toBe('false');
    expect(example(printed)).toMatchObject({ status: 0, stdout: expect.stringContaining('Finished 60 steps') });
  });
});
