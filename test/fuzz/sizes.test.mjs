// The size parser against an oracle that uses neither patterns nor floating point. See fuzz.js for long runs.
import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { parseOptions } = require('../../dist/pools/options.js');
const { formatSize, parseSize } = require('../../dist/common/size.js');
const { fuzz, timeout } = require('./fuzz.js');

const MOST = 2n ** 53n - 1n;
const MOST_DIGITS = 30;
const UNITS = new Map([
  ['', 1n],
  ['b', 1n],
  ...[...'kmgtp'].flatMap((prefix, index) =>
    ['', 'b', 'i', 'ib'].map((rest) => [prefix + rest, 1024n ** BigInt(index + 1)]),
  ),
]);

/** The number that a text starts with, as a ratio, and the text after it. */
function scan(text) {
  const characters = [...text.trim()];
  const digits = () => {
    let found = '';
    while (characters[0] >= '0' && characters[0] <= '9') found += characters.shift();
    return found;
  };
  const whole = digits();
  const point = characters[0] === '.' && characters.shift();
  const fraction = point ? digits() : '';
  if ((point ? fraction : whole) === '' || Math.max(whole.length, fraction.length) > MOST_DIGITS) return undefined;
  return { over: BigInt(whole + fraction), under: 10n ** BigInt(fraction.length), rest: characters.join('') };
}

function bytesOfText(text) {
  const { over, under, rest } = scan(text) ?? {};
  // Unicode would fold the kelvin sign into a "k".
  const unit = rest?.includes('\u212a') ? undefined : UNITS.get(rest?.trim().toLowerCase());
  if (unit === undefined || (unit === 1n && over % under !== 0n)) return undefined;
  return (over * unit) / under + ((over * unit) % under === 0n ? 0n : 1n);
}

/** The bytes, or the kind of error. */
function oracle(value) {
  if (!['string', 'number', 'bigint'].includes(typeof value)) return TypeError;
  if (typeof value === 'number' && !Number.isInteger(value)) return RangeError;
  const bytes = typeof value === 'string' ? bytesOfText(value) : BigInt(value);
  return bytes >= 0n && bytes <= MOST ? Number(bytes) : RangeError;
}

function outcome(parse) {
  try {
    return parse();
  } catch (error) {
    assert.match(error.message, /^Expected (size|limit) to be .*, received .{1,100}$/s);
    return error.constructor;
  }
}

const agrees = (value) =>
  assert.equal(
    outcome(() => parseSize(value, 'size')),
    oracle(value),
  );

const textOf = (characters, maxLength) => fc.string({ unit: fc.constantFrom(...characters), maxLength, size: 'max' });
const joined = (...parts) => fc.tuple(...parts).map((texts) => texts.join(''));
const space = fc.oneof(fc.constant(''), textOf(' \t\n\u00a0\ufeff', 3));
// Runs of zeros and nines are where a double loses the last digit.
const run = fc.tuple(fc.constantFrom('0', '9'), fc.nat(MOST_DIGITS)).map(([digit, count]) => digit.repeat(count));
const digits = fc.oneof(textOf('0123456789', 4), textOf('0123456789', 17), joined(run, textOf('0123456789', 2)));
const nearPowers = fc
  .tuple(fc.constantFrom(3n, 13n, 23n, 33n, 43n, 53n, 64n, 1100n), fc.bigInt(-2n, 2n))
  .map(([power, off]) => 2n ** power + off);
const number = joined(fc.oneof(digits, nearPowers), fc.oneof(fc.constant(''), joined(fc.constant('.'), digits)));
const sizeText = joined(space, number, space, fc.mixedCase(fc.constantFrom(...UNITS.keys())), space);
const stray = fc.oneof(textOf('-+.,_%exkib0 \0\u212a\u0661\uff11', 2), fc.string({ unit: 'binary', maxLength: 2 }));
const mistyped = (texts) =>
  fc.tuple(texts, fc.nat(40), fc.nat(1), stray).map(([text, place, cut, added]) => {
    const at = place % (text.length + 1);
    return text.slice(0, at) + added + text.slice(at + cut);
  });
const percentText = joined(space, number, fc.constantFrom('%', ' %', '%%'), space);

const properties = {
  'a number and a unit': fc.property(sizeText, agrees),
  'a mistyped size': fc.property(mistyped(sizeText), agrees),
  'any value': fc.property(
    fc.oneof(fc.double(), nearPowers, nearPowers.map(Number), fc.bigInt(), fc.anything()),
    agrees,
  ),
  'a share of the device': fc.property(fc.oneof(percentText, mistyped(percentText)), (limit) => {
    fc.pre(limit.trim().endsWith('%'));
    const { over, under, rest } = scan(limit) ?? {};
    const expected = rest === '%' || rest === ' %' ? Number(over) / Number(under) / 100 : 0;
    const share = outcome(() => parseOptions({ limit }).shared.limit.share);
    // A share is a double, so one that is a hair above 100% may go either way.
    if (expected === 0 || expected > 1 + 1e-12) assert.equal(share, RangeError);
    else if (over <= 100n * under) assert.ok(Math.abs(share / expected - 1) < 1e-12);
  }),
  // The advice in an out-of-memory error is meant to be pasted into an option.
  'a printed size reads back to within its rounding': fc.property(
    fc.tuple(fc.maxSafeNat(), fc.integer({ min: 1, max: 53 })).map(([bits, shift]) => Math.floor(bits / 2 ** shift)),
    (bytes) => assert.ok(Math.abs(parseSize(formatSize(bytes), 'size') - bytes) <= Math.ceil(bytes / 200)),
  ),
};

describe('the parser agrees with the oracle on', { timeout }, () => {
  const all = Object.entries(properties);
  test.each(all)('%s', (name, property) => fuzz(name, property, { cases: 500, of: all.length }));
});

test('digits beyond the precision of a double still count', () => {
  expect(parseSize('1.00000000000000000001 KiB', 'size')).toBe(1025);
  for (const size of ['1.00000000000000000001', '0.99999999999999999999', '9007199254740990.5']) {
    expect(() => parseSize(size, 'size')).toThrow(RangeError);
  }
});

test('a share is read to its end', () => {
  expect(() => parseOptions({ limit: `50.${'0'.repeat(28)}% or 80%` })).toThrow(RangeError);
});

test('a huge bigint is not spelt out in the error', () => {
  expect(() => parseSize(1n << 100_000n, 'size')).toThrow(/received a huge bigint$/);
});
