// The out-of-memory error's advice is tested by following it.
import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, GiB, fresh, thrownBy } = require('../support/harness.js');
const { strand } = require('../support/survivors.js');

function follow(advice) {
  const [, option, size] = /(?:Raise|Lower) (\w+) to (\d+ .iB)/.exec(advice) ?? [];
  if (/^Call compact\(\)/.test(advice)) ca.compact();
  else ca.configure({ [option]: size, ...(/turn headroom off/.test(advice) && { headroom: 'off' }) });
}

function fits(size, alloc = ca.alloc) {
  try {
    alloc(size).free();
    return true;
  } catch (error) {
    if (error.code !== 'ERR_OUT_OF_MEMORY') throw error;
    return false;
  }
}

const CAPACITY = 80 * GiB;
const squeezes = {
  limit: (held) => ca.configure({ limit: held }),
  headroom: (held) => ca.configure({ headroom: CAPACITY - held }),
  'limit and headroom': (held) => ca.configure({ limit: held, headroom: CAPACITY - held }),
  'another process': (held) => sim.configure({ otherProcessBytes: CAPACITY - held }),
};

describe.each(Object.keys(squeezes))('when the room is bounded by %s', (cause) => {
  function squeeze() {
    fresh({ capacity: CAPACITY }, { collect: false });
    strand(ca, 2);
    ca.emptyCache();
    squeezes[cause](ca.stats().reservedBytes);
  }

  test('compact() is advised up to the size that it makes fit, and other advice works beyond that', () => {
    squeeze();
    const gain = ca.compact();
    expect(gain).toBeGreaterThan(44 * MiB);

    squeeze();
    const { advice } = thrownBy(() => ca.alloc(gain));
    expect(advice).toMatch(/^Call compact\(\)/);
    follow(advice);
    expect(fits(gain)).toBe(true);

    squeeze();
    const larger = gain + 4 * MiB;
    const other = thrownBy(() => ca.alloc(larger)).advice;
    expect(other).not.toMatch(/compact/);
    if (cause === 'another process') ca.compact();
    else follow(other);
    expect(fits(larger)).toBe(cause !== 'another process');
  });
});

test.each([
  [{ backend: 'host', limit: '64MiB' }],
  [{ backend: 'host', limit: '64MiB', headroom: '40MiB' }],
  [{ backend: 'host', limit: '128MiB', headroom: '80MiB' }],
  [{ virtualMemory: false, limit: '64MiB' }],
  [{ virtualMemory: false, headroom: '980MiB' }],
  [{ limit: '64MiB', splitThreshold: '2MiB' }],
])('the advised setting is enough under %o', (options) => {
  fresh({ capacity: GiB }, { collect: false, ...options });
  ca.alloc(1);
  ca.alloc(3 * MiB);
  follow(thrownBy(() => ca.alloc(67 * MiB + 1)).advice);
  expect(fits(67 * MiB + 1)).toBe(true);
});

test("emptyCache() is enough for memory that waits on another library's stream", () => {
  fresh({ capacity: 64 * MiB }, { collect: false });
  sim.retainContext();
  const handle = sim.createStream();
  const stream = ca.Stream.from(handle);
  ca.alloc(48 * MiB, { stream });
  ca.freeAll();
  expect(thrownBy(() => ca.alloc(48 * MiB)).advice).toMatch(/Call emptyCache\(\)/);
  ca.emptyCache();
  expect(fits(48 * MiB)).toBe(true);
  stream.close();
  sim.destroyStream(handle);
  sim.releaseContext();
});

test('the advised pinnedLimit is enough', () => {
  fresh({}, { collect: false, pinnedLimit: '8MiB' });
  ca.allocPinned(1);
  follow(thrownBy(() => ca.allocPinned(9 * MiB + 1)).advice);
  expect(fits(9 * MiB + 1, ca.allocPinned)).toBe(true);
});

test('an Allocator for the long-lived buffers makes a program with scattered ones fit', () => {
  const run = (separately) => {
    fresh({ capacity: 64 * MiB }, { collect: false });
    const longLived = separately ? new ca.Allocator({ collect: false }) : ca;
    const small = Array.from({ length: 128 }, (_, index) => (index % 4 === 0 ? longLived : ca).alloc('512KiB'));
    for (const buffer of small.filter((_, index) => index % 4 !== 0)) buffer.free();
    return ca.alloc('8MiB');
  };
  expect(thrownBy(() => run(false)).advice).toMatch(/an Allocator of their own/);
  expect(run(true).freed).toBe(false);
});
