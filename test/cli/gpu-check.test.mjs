// That the GPU check can fail, and survives its steps. scripts/gpu-check/rehearse.sh runs all of it.
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, it } from 'vitest';
import { BACKENDS, runNode } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { rowsOfEnding, runChild } = require('../../scripts/gpu-check/child.js');
const { Results } = require('../../scripts/gpu-check/results.js');
const { parseRows } = require('../../scripts/gpu-check/rows.js');

const folder = mkdtempSync(join(tmpdir(), 'gpu-check-'));
afterAll(() => rmSync(folder, { recursive: true }));

/** The rows of a step. `setup` runs first, in its process, with `sim` and `RawDriver` in scope. */
async function step([file, ...args], { env, setup = '' }) {
  const script = `const sim = require('./test/support/sim.js'), { RawDriver } = require('./dist/cli/raw-driver.js');
    ${setup}; require(process.argv[1]);`;
  const path = require.resolve(`../../scripts/gpu-check/steps/${file}.js`);
  return parseRows((await runNode(['-e', script, path, ...args], { env: { ...BACKENDS.cuda, ...env } })).stdout);
}

const WAITS = { env: { SIM_SET_ACCESS_WAITS: '1' } };
const LOSES_A_WRITE = {
  setup: `const { keepAdding } = RawDriver.prototype;
    RawDriver.prototype.keepAdding = function (stream, { address, byteLength }, ...rest) {
      keepAdding.call(this, stream, { address, byteLength: byteLength - 4 }, ...rest);
    }`,
};
const failing = (name, code) => ({ setup: `sim.failCall({ name: '${name}', code: ${code} })` });

describe.concurrent('a probe fails', () => {
  it.for([
    ['aliases', 'driver', WAITS, /waited for a kernel.* 0 wrong/],
    ['aliases', 'pool', WAITS, /waited for a kernel/],
    ['aliases', 'driver', LOSES_A_WRITE, /returned during.* 1 wrong/],
    ['aliases', 'pool', LOSES_A_WRITE, /returned during.* 1 wrong/],
    ['captures', 'second-thread', failing('cuStreamEndCapture', 901), /CAPTURE_INVALIDATED/],
    ['across-handles', 'copy-2d', failing('cuMemcpy2DAsync_v2', 1), /cuMemcpy2DAsync_v2 returned 1/],
  ])('%s, %s: %#', async ([file, name, options, answer]) => {
    const rows = await step(['probe', file, name], options);
    expect(rows).toMatchObject([{ result: 'failed', answer: expect.stringMatching(answer) }]);
  });

  it('if Python says that it wrote to the shared buffer, and did not', async () => {
    const row = { question: 'Did it?', answer: 'Yes', result: 'ok' };
    writeFileSync(join(folder, 'python3'), `#!/bin/sh\necho '${JSON.stringify(row)}'`, { mode: 0o755 });
    expect(await step(['cupy'], { env: { PATH: folder } })).toMatchObject([
      row,
      { result: 'failed', answer: 'No: 3145732 of 3145732 bytes are wrong' },
    ]);
  });

  it('and the costs name the one call that waits', async () => {
    const rows = await step(['call-costs'], { env: { ...WAITS.env, SIM_CAPACITY: '8MiB' } });
    expect(rows.filter(({ answer }) => answer.includes('It waits'))).toMatchObject([
      {
        question: expect.stringContaining('cuMemSetAccess'),
        answer: expect.stringMatching(/^2 MiB: .*\(model: .* non-blocking stream and on the default stream/),
      },
    ]);
  });
});

describe.concurrent('a step', () => {
  const ROW = { question: 'First?', answer: 'a | b', result: 'ok' };
  const PRINT = `console.log('noise'); console.log('${JSON.stringify(ROW)}')`;
  const node = (script) => [process.execPath, '-e', script];

  it.for([
    ['crashes', node(`${PRINT}; process.kill(process.pid, 'SIGKILL')`), 30, [ROW], /SIGKILL/, 'failed'],
    ['hangs', node('setInterval(() => {}, 1000)'), 0.2, [], /timed out/, 'failed'],
    ['says nothing', node(''), 30, [], /no answer/, 'failed'],
    ['lacks its tool', ['no-such-tool'], 30, [], /no no-such-tool/, 'skipped'],
  ])('that %s keeps its rows and gets one more', async ([, command, seconds, kept, answer, result]) => {
    expect(rowsOfEnding({ question: 'Step?', command }, await runChild(command, seconds))).toEqual([
      ...kept,
      { question: 'Step?', answer: expect.stringMatching(answer), result },
    ]);
  });

  it("adds to earlier runs' table, which says what each part ran on", () => {
    const open = () => new Results(join(folder, 'results'), ['one', 'two', 'three']);
    open().save('two', { ranOn: 'a GPU', rows: [ROW] });
    open().save('one', { ranOn: 'another', rows: [ROW] });
    expect(readFileSync(join(folder, 'results/results.md'), 'utf8').split('\n').slice(2, -1)).toEqual([
      '| two | What did it run on? | a GPU |  |',
      '| one | What did it run on? | another |  |',
      '| one | First? | a \\| b | ok |',
      '| two | First? | a \\| b | ok |',
      '| three | What did this part find? | It has not been run | skipped |',
    ]);
  });
});

describe.concurrent('a run ends with its table and a summary', () => {
  const start = (name, ...args) =>
    runNode(['scripts/gpu-check/main.js', join(folder, name), ...args], { env: BACKENDS.cuda });

  it('when its time is up, and the short parts have gone first', async () => {
    const { status, stdout } = await start('short', 'model', 'assumptions', '--minutes', '0.03');
    expect(status).toBe(1);
    expect(stdout).toMatch(
      /^\| assumptions \|.*^\| model \|[^\n]*No time was left.*^Failed:\n.*^model +1 failed.*\nFAILED: \d+ of/ms,
    );
    expect(stdout.slice(stdout.indexOf('Failed:')).split('\n').length).toBeLessThan(25);
  });

  it('when it is told to stop', async () => {
    const running = start('stopped', 'assumptions');
    await once(running.child.stderr, 'data');
    running.child.kill();
    const { status, stdout } = await running;
    expect(status).toBe(1);
    expect(stdout).toMatch(/\| measured \|\n.*The run was cut off here.*\nFAILED: 1 of/s);
  });

  it.for([['--minutes'], ['--minutes', 'ten'], ['--quick'], ['modle']])('but not for %j', async (args) => {
    expect(await start('misused', ...args)).toMatchObject({ status: 2, stderr: expect.stringContaining('Usage:') });
  });
});

it('every module of the package that the check loads is there, with the names that it takes', () => {
  const files = readdirSync('scripts/gpu-check', { recursive: true }).filter((file) => file.endsWith('.js'));
  const uses = files.flatMap((file) => [
    ...readFileSync(`scripts/gpu-check/${file}`, 'utf8').matchAll(/\{ ([^}]+) \} = internal\('(.+)'\)/g),
  ]);
  expect(uses.length).toBeGreaterThan(10);
  for (const [, names, file] of uses) {
    for (const name of names.split(', ')) expect(require(`../../dist/${file}`), file).toHaveProperty(name);
  }
});
