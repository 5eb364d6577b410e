// Planting the bugs takes too long for every run. This only keeps their list from going out of date unseen.
import { expect, test } from 'vitest';
import { BUGS, locate } from '../../scripts/planted-bugs.js';
import { ROOT } from '../support/programs.js';

test.each(BUGS)('the code for "$name" is in one place', ({ right, wrong }) => {
  const { source, pattern } = locate(ROOT, right);
  expect(source.replace(pattern, wrong)).not.toBe(source);
});

test('code that is gone is an error', () => {
  expect(() => locate(ROOT, 'no such statement();')).toThrow(/0 times/);
});
