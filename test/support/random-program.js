// A seeded program of allocations, copies and frees over any streams. Each payload is written once and checked just
// before its buffer's free, so a block that is reused too early, or mapped wrongly, shows as wrong bytes.
const assert = require('node:assert/strict');
const sim = require('./sim.js');
const ca = require('../../dist/index.js');
const { seededRandom } = require('./random.js');
const { turn } = require('./waiting.js');

const WINDOW = 64;
const PAGE = 2 ** 21;

/** A payload is at both ends and in every page between, with a different byte in each window. */
function windowsOf({ buffer: { byteLength }, serial }) {
  if (serial === undefined) return [];
  const offsets = byteLength < 2 * WINDOW ? [0] : [0, byteLength - WINDOW];
  for (let offset = PAGE; offset < byteLength - 2 * WINDOW; offset += PAGE) offsets.push(offset);
  const length = Math.min(WINDOW, byteLength);
  return offsets.map((offset, index) => ({ offset, length, byte: 1 + ((7 * serial + index) % 251) }));
}

/** Other threads may have filled the device for the moment. */
function firstByteOf(pool, deadline = performance.now() + 20_000) {
  for (;;) {
    try {
      return pool.alloc(1);
    } catch (error) {
      if (error.code !== 'ERR_OUT_OF_MEMORY' || performance.now() > deadline) throw error;
    }
  }
}

class RandomProgram {
  live = [];
  #waiting = [];
  #wrong = [];
  #allocations = 0;
  #unchecked = 0;
  /** By device: where the copies that are read back come from. One live byte in each means that they never run out. */
  #copyPools = new Map();

  /**
   * @param options.pool An Allocator, or by default the package.
   * @param options.openers One function for each stream, which opens it anew. With none, all is on the default stream.
   * @param options.size Takes `below`, and returns the next request's size.
   * @param options.payloadEvery Only one in so many small buffers gets a payload, as the copies take most of the time.
   * @param options.onOutOfMemory Gets the error and the size.
   * @param options.steps More `[weight, step]` pairs.
   */
  constructor({
    seed,
    pool = ca,
    openers = [],
    size,
    mostLiveBytes = Infinity,
    payloadEvery = 1,
    onOutOfMemory,
    steps = [],
  }) {
    Object.assign(this, { pool, openers, size, mostLiveBytes, payloadEvery, onOutOfMemory, below: seededRandom(seed) });
    this.streams = openers.map((open) => open());
    for (const device of new Set(this.streams.map((stream) => stream.device))) {
      const copies = new ca.Allocator({ device });
      this.#copyPools.set(device, { pool: copies, anchor: firstByteOf(copies) });
    }
    const onStreams = [
      [6, (stream) => sim.queueKernel(stream.handle, this.below(2000), stream.device)],
      [3, (stream) => stream.wait(this.pick(this.streams))],
      [3, (stream) => this.replaceStream(stream)],
      [3, (stream) => stream.synchronize()],
      [4, turn],
    ];
    const all = [
      [45, () => this.allocate()],
      [35, () => this.checkAndFree()],
      ...(openers.length > 0 ? onStreams : []),
      ...steps,
    ];
    this.steps = all.flatMap(([weight, step]) => Array(weight).fill(step));
  }

  pick(items) {
    return items[this.below(items.length || 1)];
  }

  step() {
    return this.pick(this.steps)(this.pick(this.streams));
  }

  replaceStream(stream = this.pick(this.streams)) {
    const index = this.streams.indexOf(stream);
    this.streams[index] = this.openers[index]();
    stream.close();
  }

  /** Returns the new entry of `live`, or undefined if memory is short. */
  allocate(options, givenBytes, stream = this.pick(this.streams)) {
    const bytes = givenBytes ?? this.size(this.below);
    if (this.mostLiveBytes < Infinity) {
      const here = () => this.live.filter(({ buffer }) => buffer.device === (stream?.device ?? 0));
      while (here().reduce((sum, { buffer }) => sum + buffer.byteLength, bytes) > this.mostLiveBytes)
        this.checkAndFree(this.pick(here()));
    }
    const entry = { stream };
    try {
      entry.buffer = this.pool.alloc(bytes, { stream, ...options });
    } catch (error) {
      if (error.code !== 'ERR_OUT_OF_MEMORY') throw error;
      this.onOutOfMemory?.(error, bytes);
      return undefined;
    }
    if (++this.#allocations % this.payloadEvery === 0 || options || bytes >= PAGE) this.#write(entry);
    this.live.push(entry);
    return entry;
  }

  #write(entry) {
    const { buffer, stream } = entry;
    entry.serial = this.#allocations;
    // Reading the address keeps the gaps between the windows from being zeroed, which would take most of the time.
    if (buffer.byteLength > PAGE) assert.equal(buffer.address % 256, 0);
    const way = this.below(stream ? 4 : 2);
    for (const { offset, length, byte } of windowsOf(entry)) {
      const bytes = new Uint8Array(length).fill(byte);
      if (way === 0) buffer.write(bytes, offset);
      if (way === 1) buffer.fill(byte, offset, offset + length);
      if (way === 2) this.#waiting.push(buffer.writeAsync(bytes, offset));
      if (way === 3) {
        const pinned = ca.allocPinned(length);
        pinned.write(bytes);
        this.#waiting.push(buffer.writeAsync(pinned, offset));
        pinned.free();
      }
    }
  }

  /** On a stream the read is only queued, so that the buffer can be freed with work still on it. */
  #expect(buffer, { offset, length, byte }, queued) {
    const compare = (found) => {
      this.#unchecked--;
      if (found.some((each) => each !== byte))
        this.#wrong.push({ size: buffer.byteLength, offset, byte, found: found[0] });
    };
    this.#unchecked++;
    if (queued) this.#waiting.push(buffer.readAsync(new Uint8Array(length), offset).then(compare));
    else compare(buffer.read(new Uint8Array(length), offset));
  }

  /** Reads one window through a copy on another stream, made by the package or as a kernel of the program's would. */
  #checkOnOtherStream({ buffer, stream }, window) {
    const other = this.pick(this.streams.filter(({ device }) => device === buffer.device));
    const copy = this.#copyPools.get(buffer.device).pool.alloc(window.length, { stream: other });
    if (this.below(2) === 0) {
      copy.copyFrom(buffer, { sourceOffset: window.offset, byteLength: window.length });
    } else {
      other.wait(stream);
      sim.queueCopy(other.handle, copy.ptr, buffer.ptr + BigInt(window.offset), window.length, other.device);
      buffer.recordStream(other);
    }
    this.#expect(copy, { ...window, offset: 0 }, true);
    copy.free();
  }

  /** Checks an entry and takes it off `live`. The buffer is then the caller's. */
  checkAndTake(entry) {
    const index = this.live.indexOf(entry);
    this.live[index] = this.live.at(-1);
    this.live.pop();
    const windows = windowsOf(entry).filter(({ length }) => length > 0);
    const { buffer, stream } = entry;
    for (const window of windows) this.#expect(buffer, window, stream !== undefined);
    if (windows.length > 0 && stream && !stream.closed && this.below(2) === 0)
      this.#checkOnOtherStream(entry, this.pick(windows));
    return buffer;
  }

  checkAndFree(entry = this.pick(this.live)) {
    if (entry) this.checkAndTake(entry).free();
  }

  /** Waits for the queued checks, and throws if any has failed. */
  async settle() {
    await Promise.all(this.#waiting.splice(0));
    assert.deepEqual([this.#wrong, this.#unchecked], [[], 0]);
  }

  async finish() {
    while (this.live.length > 0) this.checkAndFree();
    await this.settle();
    for (const { pool } of this.#copyPools.values()) pool.close();
  }
}

module.exports = { RandomProgram, windowsOf };
