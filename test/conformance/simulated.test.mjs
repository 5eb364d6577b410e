import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, fresh, leftovers } = require('../support/harness.js');
const { cases, modes } = require('./cases.js');

beforeEach(() => fresh());

describe.each(Object.keys(modes))('%s', (mode) => {
  test.each(Object.keys(cases))('%s', async (name) => {
    await cases[name](modes[mode]);
    expect(ca.shutdown()).toBe(0);
    expect(leftovers()).toEqual({});
  });
});
