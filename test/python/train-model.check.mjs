// train_model.py with the real PyTorch over the simulated runtime, where no kernel computes.
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { describe, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ROOT } = require('../support/programs.js');
const { STAND_INS, NO_GPU, NO_PACKAGES, python, resultsOf } = require('./steps.js');

const PATHS = [require('node-gyp-build').resolve(ROOT), join(ROOT, 'native/include')];
const train = (args, env) => python(['train_model.py', ...PATHS, ...args], env);

describe.concurrent('train_model.py', { timeout: 300_000 }, () => {
  test('measures all three allocators, and rejects losses that no kernel computed', async ({ expect }) => {
    const { status, rows, stderr } = await train(['--steps', '2'], { SIM_CAPACITY: '32GiB' });
    expect(rows[1], stderr).toMatchObject({ question: expect.stringMatching(/compile/), result: 'ok' });
    expect(rows.slice(2, 6), stderr).toMatchObject(
      ['graph', 'forked inside', 'record_stream', 'external'].map((words) => ({
        question: expect.stringContaining(words),
        result: 'ok',
      })),
    );
    for (const allocator of ['default allocator', 'our pool', 'expandable segments']) {
      const own = rows.filter(({ question }) => question.includes(`${allocator}:`));
      const failed = own.filter(({ result }) => result === 'failed').map(({ answer }) => answer);
      expect(failed, stderr).toEqual(Array(2).fill(expect.stringMatching(/did not learn/)));
      expect(own).toHaveLength(8);
      const mibs = (words) =>
        own
          .find(({ question }) => question.includes(words))
          .answer.match(/[\d,]+(?= MiB)/g)
          .map((digits) => Number(digits.replaceAll(',', '')));
      const [[, peak], [enough, tooLittle], [withModel, live, without]] = ['held', 'least', 'stays'].map(mibs);
      expect([enough - tooLittle, without]).toEqual([32, 0]);
      expect(enough).toBeGreaterThan(peak);
      expect(withModel).toBeGreaterThanOrEqual(live);
      expect(withModel).toBeLessThan(peak / 2);
    }
    expect(status).toBe(1);
  });

  test('goes on after a compiler error and a crash, keeps what was found, and ends a hang', async ({ expect }) => {
    const { status, rows } = await train(['--seconds', '20'], STAND_INS);
    const failures = rows.filter(({ result }) => result === 'failed').map((row) => `${row.question} ${row.answer}`);
    const expected = [/compile.*g\+\+ /, /default allocator.*status -6/, /expandable.*was killed/];
    expect(failures).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
    expect(rows.find(({ question }) => question.includes('least')).answer).toBe('1 MiB');
    expect(status).toBe(1);
  });

  test.for([NO_PACKAGES, NO_GPU])('skips without PyTorch or a GPU: %#', async (env, { expect }) => {
    expect(resultsOf(await train([], env))).toEqual([0, 'skipped']);
  });

  test.for([
    ['[3, 2, 1]', '[3, 2, 1]', 'ok', /equal the default allocator's/],
    ['[3, 2, 1]', '[3, 2.0000002, 1]', 'failed', /step 2 gave 2.0000002, not 2, within 1 MiB/],
    ['[3, 2, 1]', '[3, 2, float("nan")]', 'failed', /step 3 gave nan/],
    ['None', '[3, 2, 1]', 'ok', /equal its own first/],
    ['None', '[3, 3, 3]', 'failed', /did not learn/],
  ])('with the reference %s, the losses %s are %s', async ([reference, losses, result, answer], { expect }) => {
    const source = `from findings import *
findings = Findings(Rows(), "an allocator", ${reference})
findings.add({"kind": "completed", "size": 2**20, "seconds": [1], "losses": ${losses}})
findings.finish(None)`;
    const { rows } = await python(['-c', source]);
    expect(rows.at(-1)).toMatchObject({ result, answer: expect.stringMatching(answer) });
  });
});
