// What a pool does when the driver's virtual memory is missing, or fails.
import { describe, expect, test } from 'vitest';
import { ca, fresh, GiB, leftovers, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { marked } from '../support/marked.js';

function expectNothingLeft() {
  ca.shutdown();
  expect(leftovers()).toEqual({});
}

describe('where virtual memory does not work', () => {
  const failing = (name, code) => () => sim.failCall({ name, code, times: Infinity });
  const platforms = [
    ['the device lacks it', () => sim.configure({ virtualMemory: false }), /does not support/],
    ['address space is short', () => sim.configure({ addressSpace: 16 * MiB }), /cuMemAddressReserve/],
    ['the granularity query fails', failing('cuMemGetAllocationGranularity', 801), /Granularity.*801/],
    ['handles cannot be made', failing('cuMemCreate', 801), /cuMemCreate.*801/],
    ['handles are refused with memory to spare', failing('cuMemCreate', 2), /cuMemCreate.*OUT_OF_MEMORY/],
    ['mapping fails', failing('cuMemMap', 2), /cuMemMap.*OUT_OF_MEMORY/],
    ['access cannot be granted', failing('cuMemSetAccess', 999), /cuMemSetAccess.*999/],
  ];

  test.each(platforms)('segments take over when %s, and stats say why', (_, sabotage, reason) => {
    fresh();
    sabotage();
    marked(MiB)();
    marked(30 * MiB)();
    expect(ca.stats()).toMatchObject({ backend: 'cuda', virtualMemory: false, reservedBytes: sim.usage().bytes });
    expect(ca.stats().fallbackReason).toMatch(reason);
    expect(ca.summary()).toMatch(reason);
    expect(sim.usage()).toMatchObject({ handles: 0, mappings: 0, ranges: 0 });
    validate();
    expectNothingLeft();
  });

  test.each(platforms)('virtualMemory: true is an error when %s', (_, sabotage) => {
    fresh({}, { virtualMemory: true });
    sabotage();
    expect(thrownBy(() => ca.alloc(MiB)).code).toMatch(/^ERR_(CUDA|OUT_OF_MEMORY)$/);
    expect(sim.usage().segments).toBe(0);
    expectNothingLeft();
  });

  test('a full device is not mistaken for such a platform', () => {
    fresh({ capacity: GiB, otherProcessBytes: GiB });
    expect(thrownBy(() => ca.alloc(MiB)).code).toBe('ERR_OUT_OF_MEMORY');
    sim.configure({ otherProcessBytes: 0 });
    marked(MiB)();
    expect(ca.stats()).toMatchObject({ virtualMemory: true, fallbackReason: null });
  });
});

describe.each([
  ['growing', () => [marked(4 * MiB)], ['cuMemCreate', 'cuMemMap', 'cuMemSetAccess']],
  [
    'stitching idle handles',
    () => {
      const checks = Array.from({ length: 8 }, (_, mark) => marked(8 * MiB, mark));
      for (const index of [1, 3, 5, 7]) checks[index].buffer.free();
      return checks.filter(({ buffer }) => !buffer.freed);
    },
    ['cuMemAddressReserve', 'cuMemMap', 'cuMemSetAccess'],
  ],
])('a failure half way through %s', (_, prepare, names) => {
  const faults = names.flatMap((name) => [2, 999].flatMap((code) => [true, 'auto'].map((mode) => [name, code, mode])));

  test.each(faults)('loses nothing, at any %s giving %i with virtualMemory %s', async (name, code, virtualMemory) => {
    for (let nth = 1; ; nth++) {
      fresh({ capacity: 64 * MiB }, { virtualMemory });
      const checks = prepare();
      sim.failCall({ name, nth, code });
      try {
        ca.alloc(20 * MiB).free();
      } catch (error) {
        expect(error).toMatchObject({ code: 'ERR_CUDA', cudaCode: code });
      }
      if (!sim.faultFired()) return expect(nth).toBeGreaterThan(1);
      validate();
      await expect.poll(() => ca.stats().reservedBytes - sim.usage().bytes).toBe(0);
      for (const check of [marked(20 * MiB, 9), ...checks]) check();
      expectNothingLeft();
    }
  });
});
