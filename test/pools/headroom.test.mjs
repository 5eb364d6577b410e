import { createRequire } from 'node:module';
import { describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, sim, MiB, GiB, fresh, runScript, thrownBy, validate } = require('../support/harness.js');
const { until } = require('../support/streams.js');

describe.each([true, false])('with virtualMemory %s', (virtualMemory) => {
  const start = () => fresh({ capacity: GiB, otherProcessBytes: 100 * MiB }, { virtualMemory, headroom: '200MiB' });

  test('no step of a miss takes the headroom, even for a moment', () => {
    start();
    ca.alloc(300 * MiB).free();
    expect(thrownBy(() => ca.alloc(726 * MiB))).toMatchObject({ code: 'ERR_OUT_OF_MEMORY' });
    const held = ca.alloc(724 * MiB);
    expect(thrownBy(() => ca.alloc(1)).message).toMatch(/headroom +200 MiB/);
    expect(sim.usage().peakBytes).toBe(held.byteLength);
    validate();
  });

  test("another pool's cache makes way, even if it fills the headroom", () => {
    start();
    new ca.Allocator({ virtualMemory }).alloc(920 * MiB).free();
    const held = ca.alloc(700 * MiB);
    expect(sim.usage().bytes).toSatisfy((bytes) => bytes >= held.byteLength && bytes <= 724 * MiB);
  });

  test('the cache shrinks by itself when others grow into the headroom, and at once when that is raised', async () => {
    start();
    for (const buffer of Array.from({ length: 7 }, () => ca.alloc(100 * MiB))) buffer.free();
    sim.configure({ otherProcessBytes: 424 * MiB });
    await until(() => sim.usage().bytes <= 400 * MiB);
    expect(sim.usage().bytes).toBe(400 * MiB);
    ca.configure({ headroom: '500MiB' });
    expect(sim.usage().bytes).toBe(100 * MiB);
  });
});

test('the variable sets it', () => {
  const env = { CUDA_ALLOCATOR_HEADROOM: '1GiB', SIM_CAPACITY: '2GiB' };
  const { stdout } = runScript("console.log(thrownBy(() => ca.alloc('1.5GiB')).advice)", { env });
  expect(stdout).toMatch(/Lower headroom to 512 MiB/);
});

test.each([-1, Infinity, '10%', null])('%s is refused', (headroom) => {
  expect(() => ca.configure({ headroom })).toThrow(/headroom/);
});
