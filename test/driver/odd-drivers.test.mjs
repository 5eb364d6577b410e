// The whole conformance suite, and random programs, on drivers that are old, cramped or shared.
import { createRequire } from 'node:module';
import koffi from 'koffi';
import { describe, expect, test } from 'vitest';
import { runNodeSync } from '../support/programs.js';

const require = createRequire(import.meta.url);
const { ca, sim, KiB, MiB, GiB, fresh, leftovers, validate } = require('../support/harness.js');
const { seededRandom } = require('../support/random.js');
const { cases } = require('../conformance/cases.js');

describe('a CUDA 11.2 driver', () => {
  const folder = `${sim.directory}-11.2`;
  const run = (...words) => runNodeSync(words, { env: { LD_LIBRARY_PATH: folder, SIM_DRIVER_VERSION: '11020' } });

  test('has no later entry point', () => {
    const driver = koffi.load(`${folder}/libcuda.so.1`);
    expect(() => driver.func('int cuStreamGetId()')).toThrow(/cuStreamGetId/);
    expect(driver.func('int cuMemMap()')).toBeTypeOf('function');
  });

  test('passes the conformance suite', () => {
    const { status, stdout, stderr } = run('test/conformance/run.js');
    expect(status, stdout + stderr).toBe(0);
    expect(stdout.match(/^ok /gm)).toHaveLength(2 * Object.keys(cases).length);
  });

  test('passes the self-test', () => {
    const { status, stdout, stderr } = run('dist/cli/main.js', 'doctor', '--self-test');
    expect(status, stdout + stderr).toBe(0);
    expect(stdout).toMatch(/11\.2/);
  });
});

const CAPACITY = 256 * MiB;

describe.each([
  ['little address space', { addressSpace: 300 * MiB }],
  ['almost no address space', { addressSpace: 6 * MiB }],
  ['a granularity of 64 KiB', { granularity: 64 * KiB }],
  ['a granularity of 32 MiB', { granularity: 32 * MiB }],
  ['no virtual memory', { virtualMemory: false }],
  ['a habit of overcommitting', { overcommit: 2 }],
  ['a second user', {}, (random) => sim.configure({ otherProcessBytes: random(CAPACITY - sim.usage().bytes) })],
])('a driver with %s', (_, driver, meddle) => {
  test.each(['auto', false])('keeps payloads and accounts under pressure, with virtualMemory %s', (virtualMemory) => {
    fresh({ capacity: CAPACITY, ...driver }, { virtualMemory, collect: false });
    const random = seededRandom(5);
    const live = [];
    const freeOne = () => {
      const [[buffer, stamp]] = live.splice(random(live.length), 1);
      for (const offset of [0, buffer.byteLength - 4]) expect(buffer.read(new Uint32Array(1), offset)[0]).toBe(stamp);
      buffer.free();
    };
    for (let stamp = 1; stamp <= 1500; stamp++) {
      meddle?.(random);
      if (live.length > 0 && random(100) < 40) freeOne();
      try {
        const buffer = ca.alloc(8 + random([4 * KiB, MiB, 20 * MiB, 90 * MiB][random(4)]));
        for (const offset of [0, buffer.byteLength - 4]) buffer.write(Uint32Array.of(stamp), offset);
        live.push([buffer, stamp]);
      } catch (error) {
        if (error.code !== 'ERR_OUT_OF_MEMORY') throw error;
        for (let count = Math.min(live.length, 3); count > 0; count--) freeOne();
      }
      validate();
    }
    while (live.length > 0) freeOne();
    const { allocs, ooms } = ca.stats();
    expect([allocs > 1000, ooms > 0, sim.usage().peakBytes <= CAPACITY]).toEqual([true, true, true]);
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });
});

test.each([true, false])(
  'memory that a second user takes after we asked for the free bytes is made up from the cache, with virtualMemory %s',
  (virtualMemory) => {
    fresh({ capacity: GiB }, { virtualMemory });
    ca.alloc(300 * MiB).free();
    sim.failCall({ name: virtualMemory ? 'cuMemCreate' : 'cuMemAlloc_v2', code: 2 });
    ca.alloc(400 * MiB).write(Uint8Array.of(1), 400 * MiB - 1);
    expect([sim.faultFired(), ca.stats().ooms, ca.stats().virtualMemory]).toEqual([true, 0, virtualMemory]);
  },
);
