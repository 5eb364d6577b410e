import { beforeEach, expect, test } from 'vitest';
import { ca, fresh, MiB, sim } from '../support/harness.js';

beforeEach(() => fresh());

test("reports utilisation, and this process's memory on each device", () => {
  sim.configure({ otherProcessBytes: 500 * MiB, nvml: { utilization: 37 } });
  ca.alloc(64 * MiB, { device: 1 });
  expect(ca.devices()).toMatchObject([
    { device: 0, utilization: 37, processBytes: null, freeBytes: null },
    { device: 1, utilization: 37, processBytes: sim.usage(1).bytes },
  ]);
  expect(sim.usage(0).contextRefs).toBe(0);
});

test.each([
  ['has no readings', 'unavailable', { utilization: null, processBytes: null }],
  ['does not list this process', { utilization: 0, processBytes: 'absent' }, { utilization: 0, processBytes: null }],
])('gives null where NVML %s', (_, nvml, expected) => {
  sim.configure({ nvml });
  ca.alloc(MiB);
  expect(ca.devices()[0]).toMatchObject(expected);
});

test('gives null on the host backend', () => {
  ca.configure({ backend: 'host' });
  expect(ca.devices()).toMatchObject([{ backend: 'host', utilization: null, processBytes: null }]);
});
