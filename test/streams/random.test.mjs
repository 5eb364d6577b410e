// Random programs over 8 streams and 2 devices, with every operation delayed at random. Each buffer is written once
// and checked just before its free, so a block that is reused too early shows as wrong bytes.
import { afterEach, describe, expect, test } from 'vitest';
import { ca, fresh, KiB, leftovers, MiB, sim, validate } from '../support/harness.js';
import { seededRandom } from '../support/random.js';
import { endOtherLibrary, filled, foreignStream, MODES, turn, until } from '../support/streams.js';

const STEPS = 800;
const MOST_LIVE_BYTES = 24 * MiB; // per device
const WINDOW = 4 * KiB;
const SEEDS = process.env.SEEDS?.split(',').map(Number) ?? [1];

const OPENERS = [
  (device) => ca.Stream.from(0, { device }),
  (device) => new ca.Stream({ device }),
  (device) => new ca.Stream({ device }),
  (device) => foreignStream({ device }).stream,
];

class Program {
  live = [];
  waiting = [];
  wrong = [];
  written = 0;
  checked = 0;

  constructor(seed) {
    this.below = seededRandom(seed);
    this.streams = Array.from({ length: 8 }, (_, index) => this.open(index));
  }

  open(index) {
    return OPENERS[index % 4](index >> 2);
  }

  allocate() {
    const stream = this.streams[this.below(8)];
    const size = 1 + this.below([KiB, 256 * KiB, 3 * MiB, 10 * MiB][this.below(4)]);
    const here = () => this.live.filter(({ buffer }) => buffer.device === stream.device);
    while (here().reduce((sum, { buffer }) => sum + buffer.byteLength, size) > MOST_LIVE_BYTES)
      this.checkAndFree(here());
    let buffer;
    while (!buffer) {
      try {
        buffer = ca.alloc(size, { stream });
      } catch (error) {
        // Live buffers may keep split segments from being released. With none live, the request must fit.
        if (error.code !== 'ERR_OUT_OF_MEMORY' || here().length === 0) throw error;
        this.checkAndFree(here());
      }
    }
    const byte = 1 + (this.written++ % 200);
    this.write(buffer, byte);
    this.live.push({ buffer, stream, byte });
  }

  write(buffer, byte) {
    const way = buffer.byteLength > 256 * KiB ? 0 : this.below(3);
    if (way === 0) buffer.fill(byte);
    if (way === 1) this.waiting.push(buffer.writeAsync(filled(buffer.byteLength, byte)));
    if (way === 2) {
      const pinned = ca.allocPinned(buffer.byteLength);
      pinned.bytes.fill(byte);
      this.waiting.push(buffer.writeAsync(pinned));
      pinned.free();
    }
  }

  /** Reads all of a small buffer, and of a large one both ends and a stretch in each MiB. */
  check(buffer, byte) {
    const size = buffer.byteLength;
    const length = size <= 256 * KiB ? size : WINDOW;
    const offsets = new Set([size - length]);
    for (let offset = 0; offset + length <= size; offset += MiB) offsets.add(offset);
    const reads = [...offsets].map((offset) => buffer.readAsync(new Uint8Array(length), offset));
    const compare = (parts) => {
      this.checked++;
      if (parts.some((part) => Buffer.compare(part, filled(length, byte)) !== 0)) this.wrong.push({ size, byte });
    };
    this.waiting.push(Promise.all(reads).then(compare));
  }

  /** Checks a buffer, on its own stream or through a copy on another, and frees it without waiting. */
  checkAndFree(among) {
    const entry = among[this.below(among.length)];
    this.live.splice(this.live.indexOf(entry), 1);
    const { buffer, stream, byte } = entry;
    const other = this.streams[buffer.device * 4 + this.below(4)];
    const way = stream.closed ? 0 : this.below(3);
    if (way === 0) {
      this.check(buffer, byte);
    } else {
      const size = Math.min(buffer.byteLength, WINDOW);
      const sourceOffset = this.below(2) * (buffer.byteLength - size);
      const copy = this.copies[buffer.device].alloc(size, { stream: other });
      if (way === 1) {
        copy.copyFrom(buffer, { sourceOffset, byteLength: size });
      } else {
        other.wait(stream);
        sim.queueCopy(other.handle, copy.ptr, buffer.ptr + BigInt(sourceOffset), size, other.device);
        buffer.recordStream(other);
      }
      this.check(copy, byte);
      copy.free();
    }
    buffer.free();
  }

  async step() {
    const roll = this.below(100);
    const index = this.below(8);
    const stream = this.streams[index];
    if (roll < 50 || this.live.length === 0) this.allocate();
    else if (roll < 80) this.checkAndFree(this.live);
    else if (roll < 86) sim.queueKernel(stream.handle, this.below(2000), stream.device);
    else if (roll < 89) stream.wait(this.streams[this.below(8)]);
    else if (roll < 92) this.streams.splice(index, 1, this.open(index))[0].close();
    else if (roll < 93) this.waiting.push(ca.emptyCacheAsync());
    else if (roll < 96) await stream.synchronize();
    else await turn();
  }

  async run() {
    // The copies that are read back have pools of their own. One live byte keeps memory in each, so that a check never
    // runs out of it.
    this.copies = [0, 1].map((device) => new ca.Allocator({ device }));
    const anchors = this.copies.map((pool) => pool.alloc(1));
    for (let step = 0; step < STEPS; step++) {
      await this.step();
      if (step % 50 === 0) for (const pool of [0, 1, 'pinned']) validate(pool);
    }
    while (this.live.length > 0) this.checkAndFree(this.live);
    await Promise.all(this.waiting);
    for (const anchor of anchors) anchor.free();
  }
}

afterEach(endOtherLibrary);

describe.each(MODES)('with %s', (_, virtualMemory) => {
  describe.each([
    ['ample memory', {}, {}],
    ['a tight device', { capacity: 32 * MiB }, {}],
    ['both thresholds', { capacity: 44 * MiB }, { splitThreshold: 3 * MiB, recycleThreshold: 7 * MiB }],
    ['maxCached', {}, { maxCached: 6 * MiB }],
  ])('and %s', (_, driver, options) => {
    test.each(SEEDS)('every payload arrives intact (seed %i)', async (seed) => {
      fresh({ ...driver, seed, randomDelayMicros: 200 }, { ...options, virtualMemory, collect: false });
      const program = new Program(seed);
      await program.run();
      expect(program.wrong).toEqual([]);
      expect(program.checked).toBe(program.written);

      endOtherLibrary();
      await until(() => [0, 1].every((device) => Object.keys(leftovers(device)).length === 0));
    });
  });
});
