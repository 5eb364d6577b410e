import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const { ca, sim, MiB, GiB, fresh, runScript, thrownBy } = createRequire(import.meta.url)('../support/harness.js');

beforeEach(() => fresh());

const SETTINGS = { splitThreshold: '32MiB', recycleThreshold: '128MiB', limit: '256MiB', maxCached: '100MiB' };
const ENVIRONMENT = {
  CUDA_ALLOCATOR_SPLIT_THRESHOLD: '32MiB',
  CUDA_ALLOCATOR_RECYCLE_THRESHOLD: '128 mb',
  CUDA_ALLOCATOR_LIMIT: String(256 * MiB),
  CUDA_ALLOCATOR_MAX_CACHED: ' 100M ',
};

// Tells from a pool's behaviour which settings are in force. It also runs in other processes, so it stands alone.
function observe(pool) {
  const MiB = 2 ** 20;
  const idleAfter = (...sizes) => {
    pool.emptyCache();
    for (const buffer of sizes.map((size) => pool.alloc(size * MiB))) buffer.free();
    return pool.stats().cachedBytes / MiB;
  };
  const seen = { virtualMemory: pool.stats().virtualMemory, recycles: idleAfter(128) === 0 };
  seen.trims = idleAfter(60, 60, 60) <= 100;
  idleAfter(64);
  const { cacheHits } = pool.stats();
  pool.alloc(40 * MiB).free();
  seen.keepsWhole = pool.stats().cacheHits === cacheHits;
  try {
    pool.alloc(257 * MiB).free();
    return { ...seen, limits: false };
  } catch (error) {
    return { ...seen, limits: error.code === 'ERR_OUT_OF_MEMORY' };
  }
}

function printed(source, env) {
  const { stdout, stderr, status } = runScript(`console.log(JSON.stringify(${source}))`, { env });
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

describe.each([true, false])('with virtualMemory %s', (virtualMemory) => {
  const all = (on) => ({ virtualMemory, recycles: on, trims: on, keepsWhole: on, limits: on });

  test('Infinity turns each setting off', () => {
    ca.configure({ ...SETTINGS, virtualMemory });
    ca.alloc(1).free();
    ca.configure(Object.fromEntries(Object.keys(SETTINGS).map((name) => [name, Infinity])));
    expect(observe(ca)).toEqual(all(false));
  });

  test("settings come from an allocator's options", () => {
    expect(observe(new ca.Allocator({ ...SETTINGS, virtualMemory }))).toEqual(all(true));
  });

  test('settings come from configure, on a pool that is in use', () => {
    ca.configure({ virtualMemory });
    for (const pool of [ca, new ca.Allocator({ virtualMemory })]) {
      pool.alloc(MiB).free();
      for (const [name, value] of Object.entries(SETTINGS)) pool.configure({ [name]: value });
      expect(observe(pool)).toEqual(all(true));
    }
  });

  test('settings come from the environment, and code overrides them', () => {
    const off = '{ splitThreshold: Infinity, recycleThreshold: Infinity, limit: Infinity, maxCached: Infinity }';
    const pools = `[ca, new ca.Allocator(), new ca.Allocator(${off})]`;
    const source = `[...${pools}.map(${observe}), (ca.configure(${off}), (${observe})(ca))]`;
    const env = { ...ENVIRONMENT, CUDA_ALLOCATOR_VIRTUAL_MEMORY: String(virtualMemory) };
    expect(printed(source, env)).toEqual([all(true), all(true), all(false), all(false)]);
  });

  test('maxCached holds for a block that was live during emptyCache', async () => {
    ca.configure({ virtualMemory, maxCached: 0 });
    const buffer = ca.alloc(MiB);
    ca.emptyCache();
    buffer.free();
    await expect.poll(() => sim.usage().bytes).toBe(0);
  });

  test('a lower limit gives back the cache above it, and spares live buffers', async () => {
    ca.configure({ virtualMemory });
    const live = ca.alloc(100 * MiB);
    ca.alloc(GiB).free();
    ca.configure({ limit: '256MiB' });
    await expect.poll(() => sim.usage().bytes).toBeLessThanOrEqual(256 * MiB);
    ca.configure({ limit: '50MiB' });
    expect(thrownBy(() => ca.alloc(MiB)).code).toBe('ERR_OUT_OF_MEMORY');
    live.fill(1);
    live.free();
    await expect.poll(() => sim.usage().bytes).toBeLessThanOrEqual(50 * MiB);
  });
});

test('by default virtual memory is on, both thresholds are off, and the limit is the device', () => {
  expect(printed('ca.stats()')).toMatchObject({
    backend: 'cuda',
    virtualMemory: true,
    splitThreshold: null,
    recycleThreshold: null,
    limitBytes: 16 * GiB,
  });
});

test('a limit may be a share of the device, and never exceeds a GPU', () => {
  const limitOf = (limit) => new ca.Allocator({ limit }).stats().limitBytes;
  expect(['25%', '12.5 %', '100%', '1TiB'].map(limitOf)).toEqual([4 * GiB, 2 * GiB, 16 * GiB, 16 * GiB]);
});

test("a limit lets the host backend pass the machine's memory", () => {
  const pool = new ca.Allocator({ backend: 'host', limit: '1TiB' });
  const buffer = pool.alloc('600GiB');
  buffer.write(Uint8Array.of(5), 600 * GiB - 1);
  expect([...buffer.read(undefined, 600 * GiB - 1)]).toEqual([5]);
});

test('configure reaches every device unless one is named', () => {
  const limits = () => [0, 1].map((device) => ca.stats(device).limitBytes / GiB);
  ca.configure({ limit: '1GiB', device: 1 });
  expect(limits()).toEqual([16, 1]);
  ca.configure({ limit: '2GiB' });
  expect(limits()).toEqual([2, 2]);
});

test.each([{ backend: 'host' }, { virtualMemory: false }])('%o is refused until nothing is reserved', (change) => {
  for (const pool of [ca, new ca.Allocator()]) {
    pool.alloc(1).free();
    const before = pool.stats();
    expect(() => pool.configure({ ...change, limit: '1GiB' })).toThrow(/cannot change while memory is reserved/);
    expect(pool.stats()).toEqual(before);
    pool.emptyCache();
    pool.configure(change);
    expect(pool.alloc(1).backend).toBe(change.backend ?? 'cuda');
    expect(pool.stats()).toMatchObject(change);
  }
});

test.each([
  ['CUDA_ALLOCATOR_SPLIT_THRESHOLD', '256'],
  ['CUDA_ALLOCATOR_RECYCLE_THRESHOLD', 'big'],
  ['CUDA_ALLOCATOR_LIMIT', '120%'],
  ['CUDA_ALLOCATOR_MAX_CACHED', '-1'],
  ['CUDA_ALLOCATOR_BACKEND', 'opencl'],
  ['CUDA_ALLOCATOR_VIRTUAL_MEMORY', 'maybe'],
])('a bad %s is named at each use, not at import', (variable, value) => {
  const uses = '[() => ca.alloc(1), () => ca.alloc(1), ca.stats, ca.devices, ca.summary, () => new ca.Allocator()]';
  for (const message of printed(`${uses}.map((use) => thrownBy(use).message)`, { [variable]: value })) {
    expect(message).toMatch(new RegExp(`^Expected ${variable} .* received '${value}'`));
  }
});

test("an Allocator refuses pinnedLimit, which would change the whole process's", () => {
  const { limitBytes } = ca.pinnedStats();
  for (const set of [(options) => new ca.Allocator(options), (options) => new ca.Allocator().configure(options)])
    expect(() => set({ pinnedLimit: MiB })).toThrow(/Pass it to configure\(\)/);
  expect(ca.pinnedStats().limitBytes).toBe(limitBytes);
});
