// The binary opened by a program that is not Node, where no JavaScript reads the variables.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { BACKENDS, outputOf, ROOT, runSync } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { native } = require('../../dist/binding/native.js');
const { parseOptions, VARIABLE_OPTIONS, variableOf } = require('../../dist/pools/options.js');

const MiB = 2 ** 20;
const binary = require('node-gyp-build').path(ROOT);

/** Whether each of these allocations succeeds in Python, and what it printed on stderr. */
function allocateFromPython(sizes, env) {
  const script = `
import ctypes, sys
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_void_p
get_api = ctypes.CDLL(sys.argv[1]).cuda_allocator_get_api
get_api.restype = POINTER(c_void_p)
table = get_api(3)
alloc = CFUNCTYPE(c_int, POINTER(c_void_p), c_size_t, c_int, c_int, c_void_p)(table[1])
last_error = CFUNCTYPE(c_char_p)(table[7])
def granted(size):
    status = alloc(ctypes.byref(c_void_p()), size, 1, 0, None)
    if status: print(last_error().decode(), file=sys.stderr)
    return int(status == 0)
print([granted(int(size)) for size in sys.argv[2:]])`;
  const result = runSync('python3', ['-c', script, binary, ...sizes], { env: { ...BACKENDS.cuda, ...env } });
  return { granted: JSON.parse(outputOf(result)), stderr: result.stderr };
}

test('a limit holds', () => {
  const sizes = [48 * MiB, 48 * MiB, 8 * MiB];
  expect(allocateFromPython(sizes, {}).granted).toEqual([1, 1, 1]);
  expect(allocateFromPython(sizes, { CUDA_ALLOCATOR_LIMIT: '64MiB' }).granted).toEqual([1, 0, 1]);
});

test('a bad value fails every call, and is named', () => {
  const { granted, stderr } = allocateFromPython([1, 1], { CUDA_ALLOCATOR_LIMIT: 'lots' });
  expect(granted).toEqual([0, 0]);
  expect(stderr).toMatch(/Expected CUDA_ALLOCATOR_LIMIT to be .*received 'lots'/);
});

test('a misspelt variable is named, and no other', () => {
  const all = Object.fromEntries([...VARIABLE_OPTIONS, 'record'].map((option) => [variableOf(option), '']));
  const { stderr } = allocateFromPython([1, 1], { ...all, CUDA_ALLOCATOR_LIMT: '1GiB' });
  expect(stderr).toBe('cuda-allocator: CUDA_ALLOCATOR_LIMT is not a setting, and is ignored\n');
});

test('a recording is made', () => {
  const folder = mkdtempSync(join(tmpdir(), 'outside-node-'));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  allocateFromPython([12288], { CUDA_ALLOCATOR_RECORD: join(folder, 'trace.csv') });
  expect(readFileSync(join(folder, 'trace.csv'), 'utf8')).toMatch(/^a,\d+,12288,/m);
});

test('a variable means what the same text does as an option', () => {
  const words = ['off', 'Infinity', '0', '1', 'x'];
  const number = fc.stringMatching(/^-?(\d{1,3}|\d{1,17})?(\.\d{0,9})?$/);
  const unit = fc.constantFrom('', '%', 'b', 'B', 'k', 'Ki', 'KiB', 'mb', 'MiB', 'G', 'TiB', 'p', 'ib', 'e3', 'x');
  const amount = fc.tuple(number, fc.constantFrom('', '', ' ', '  '), unit).map((parts) => parts.join(''));
  const texts = [...words, ...fc.sample(amount, { numRuns: 1500, seed: 1 })];
  const options = ['splitThreshold', 'recycleThreshold', 'limit', 'maxCached', 'headroom', 'pinnedLimit'];
  const cases = options.flatMap((option) => texts.filter((text) => text.trim()).map((text) => [option, text]));

  // A share may differ in its last bit.
  const outcome = (parse) => {
    try {
      const [value] = Object.values(parse().shared);
      return value.share?.toPrecision(12) ?? value;
    } catch {
      return 'refused';
    }
  };
  const expected = cases.map(([option, text]) => [option, text, outcome(() => parseOptions({ [option]: text }))]);
  const found = cases.map(([option, text]) => [
    option,
    text,
    outcome(() => native.readEnvironment({ [variableOf(option)]: text })),
  ]);
  expect(found).toEqual(expected);
  expect(expected.filter(([, , result]) => result !== 'refused').length).toBeGreaterThan(1000);
});
