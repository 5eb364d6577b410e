// How much of the device a pool holds, and that it gives back what others need.
import { describe, expect, test } from 'vitest';
import { ca, fresh, GiB, KiB, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { marked } from '../support/marked.js';

const SEGMENTS = { virtualMemory: false, splitThreshold: Infinity, recycleThreshold: Infinity };

describe.each([
  ['virtual memory', {}],
  ['segments', SEGMENTS],
])('with %s', (_, mode) => {
  function spike() {
    const checkLive = marked(100 * MiB);
    ca.alloc(4 * GiB).free();
    for (let round = 0; round < 20; round++) ca.alloc(10 * MiB).free();
    return checkLive;
  }

  test('one large request does not set the footprint, after emptyCache', () => {
    fresh({}, mode);
    const checkLive = spike();
    ca.emptyCache();
    expect(sim.usage().bytes).toBeLessThanOrEqual(128 * MiB);
    checkLive();
  });

  test('one large request does not set the footprint, unprompted under maxCached', async () => {
    fresh({}, { ...mode, maxCached: '32MiB' });
    const checkLive = spike();
    await expect.poll(() => sim.usage().bytes).toBeLessThanOrEqual(132 * MiB);
    checkLive();
    expect(() => ca.configure({ maxCache: '32MiB' })).toThrow(/Did you mean 'maxCached'/);
  });

  test('the pool leaves the device to other libraries', () => {
    fresh({ capacity: 8 * GiB }, mode);
    const checkLive = marked(KiB);
    expect(sim.usage().bytes).toBeLessThanOrEqual(4 * MiB);
    ca.alloc(7 * GiB).free();
    expect(sim.malloc(7 * GiB)).toBeNull();
    ca.emptyCache();
    const theirs = sim.malloc(7 * GiB);
    expect(theirs).not.toBeNull();
    sim.free(theirs);
    checkLive();
  });

  test('a driver that overcommits is never asked for more than the device has', () => {
    fresh({ overcommit: 2, nvml: 'unavailable' }, mode);
    for (let size = 3; size <= 15; size += 2) ca.alloc(size * GiB).free();
    const held = ca.alloc(10 * GiB);
    const error = thrownBy(() => ca.alloc(10 * GiB));
    expect(error.code).toBe('ERR_OUT_OF_MEMORY');
    expect(error.otherBytes).toBe(0);
    expect(sim.usage().peakBytes).toBeLessThanOrEqual(16 * GiB);
    expect(ca.devices()[0].processBytes).toBeNull();
    held.free();
  });

  test.each([
    ['no context', []],
    ["another device's context", [1]],
  ])('a thread with %s can free and empty the cache, and keeps its stack', (_, stack) => {
    fresh({}, mode);
    const buffer = ca.alloc(30 * MiB);
    for (const device of stack) {
      sim.retainContext(device);
      sim.pushContext(device);
    }
    try {
      buffer.free();
      expect(ca.emptyCache()).toBeGreaterThanOrEqual(30 * MiB);
      expect([sim.contextStack(), sim.captureMode(), sim.usage().bytes]).toEqual([stack, 'global', 0]);
    } finally {
      for (const device of stack) {
        sim.popContext();
        sim.releaseContext(device);
      }
    }
  });
});

describe('on 12 GiB, after 10 are freed and 5 are taken', () => {
  function takeFive(options) {
    fresh({ capacity: 12 * GiB }, options);
    ca.alloc(10 * GiB).free();
    return ca.alloc(5 * GiB);
  }

  test.each([
    ['the split threshold', { ...SEGMENTS, splitThreshold: '512MiB' }],
    ['the recycle threshold', { ...SEGMENTS, recycleThreshold: '256MiB' }],
    ['virtual memory', { ...SEGMENTS, virtualMemory: true }],
  ])('6 more fit with %s alone', (_, options) => {
    const held = [takeFive(options), ca.alloc(6 * GiB)];
    expect(ca.stats()).toMatchObject({ requestedBytes: 11 * GiB, liveBuffers: held.length, ooms: 0 });
    validate();
  });

  test('with none of them, the error shows the stranded 5 GiB and a setting that helps', () => {
    const five = takeFive(SEGMENTS);
    const error = thrownBy(() => ca.alloc(6 * GiB));
    expect(error).toMatchObject({ code: 'ERR_OUT_OF_MEMORY', strandedBytes: 5 * GiB, deviceFreeBytes: 2 * GiB });
    expect(error.message).toMatch(/cached but stranded +5 GiB, split/);
    five.free();
    const [, splitThreshold] = /splitThreshold to '(.*?)'/.exec(error.advice);
    const held = [takeFive({ ...SEGMENTS, splitThreshold }), ca.alloc(6 * GiB)];
    expect(ca.stats().liveBuffers).toBe(held.length);
  });
});
