import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from 'vitest';
import { readTrace } from '../../dist/cli/trace/read.js';
import { ca, fresh, MiB, sim } from '../support/harness.js';

const folder = mkdtempSync(join(tmpdir(), 'snapshot-'));
afterAll(() => rmSync(folder, { recursive: true }));
const total = (items, field) => items.reduce((sum, item) => sum + item[field], 0);

describe.each([true, false])('with virtualMemory %s', (virtualMemory) => {
  function populate() {
    fresh({}, { virtualMemory, captureStacks: true });
    const buffers = [100, 3 * MiB, 200 * MiB, 5 * MiB, 5000 * MiB, 0].map((size, i) =>
      ca.alloc(size, { label: `naïve ${i}` }),
    );
    buffers[2].free();
    ca.emptyCache();
    return [...buffers, ca.alloc(MiB, { device: 1 })];
  }

  test("the segments are the driver's bytes, and their blocks tile them", () => {
    const buffers = populate();
    const { segments, device_traces } = ca.snapshot();
    expect(device_traces).toHaveLength(2);
    expect(total(segments, 'total_size')).toBe(sim.usage(0).bytes + sim.usage(1).bytes);
    expect(total(segments, 'requested_size')).toBe(ca.stats(0).requestedBytes + MiB);
    expect(total(segments, 'allocated_size')).toBe(ca.stats(0).allocatedBytes + MiB);
    for (const { address, total_size, blocks, is_expandable } of segments) {
      expect(is_expandable).toBe(virtualMemory);
      expect(blocks.reduce((end, block) => (block.address === end ? end + block.size : NaN), address)).toBe(
        address + total_size,
      );
    }
    const small = segments.find(({ address }) => address === buffers[0].address);
    expect(small.segment_type).toBe('small');
    expect(small.blocks[0].frames.slice(0, 2)).toMatchObject([
      { name: 'naïve 0' },
      { filename: expect.stringContaining('snapshot.test') },
    ]);
  });

  test.each(['state.pickle', 'state.json'])('%s reads back as the live buffers', async (name) => {
    const buffers = populate();
    const taken = ca.snapshot(join(folder, name));
    expect((await readTrace(join(folder, name), { device: 0 })).peakLiveBytes).toBe(ca.stats().requestedBytes);
    if (name.endsWith('json')) expect(JSON.parse(readFileSync(join(folder, name)))).toEqual(taken);
    expect(buffers[0].freed).toBe(false);
  });
});

test('a block that waits for another stream is pending, and a private pool shows only its own', () => {
  fresh();
  const [pool, stream, outside] = [new ca.Allocator(), new ca.Stream(), ca.alloc(1)];
  const buffer = pool.alloc(2 * MiB);
  sim.hold(stream.handle);
  buffer.recordStream(stream);
  buffer.free();
  expect(pool.snapshot().segments).toMatchObject([
    { active_size: 2 * MiB, allocated_size: 0, blocks: [{ state: 'active_pending_free' }] },
  ]);
  sim.release(stream.handle);
  outside.free();
  expect(() => ca.snapshot(5)).toThrow(TypeError);
});

test.each(['snapshot-v1.pickle', 'snapshot-v1.json'])(
  '%s, as the first release wrote it, still opens',
  async (name) => {
    expect((await readTrace(join('test/fixtures/snapshots', name))).peakLiveBytes).toBe(
      5 * 1024 * MiB + 3 * MiB + 1000,
    );
  },
);

test('a stored snapshot with a stitched buffer opens with that as one', async () => {
  const trace = await readTrace('test/fixtures/snapshots/snapshot-v1-stitched.json');
  expect(trace).toMatchObject({ events: 3, peakLiveBytes: 15 * MiB });
});
