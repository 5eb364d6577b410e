// Runs a program of api-programs.js against a model of what it holds: which buffers are live, in which pool, and with
// what bytes. Arguments call back in, so an effect is applied only after its call returns, from what they really were.
const assert = require('node:assert/strict');
const channels = require('node:diagnostics_channel');
const { readFileSync } = require('node:fs');
const { inspect, types } = require('node:util');
const { ca, sim, MiB, fresh, leftovers, validate } = require('../support/harness.js');
const { collect, turn, until } = require('../support/streams.js');
const { Values, pattern } = require('./api-values.js');

const DOCUMENTED = new Set(
  readFileSync(`${__dirname}/../../docs/reference/cuda-allocator.md`, 'utf8').match(/\bERR_[A-Z_]+/g),
);
// Nothing here makes the driver fail, so an ERR_CUDA would mean that the package made a bad call.
DOCUMENTED.delete('ERR_CUDA');
const SYMBOLS = { dispose: Symbol.dispose, inspect: inspect.custom };
const CHANNELS = ['cuda-allocator:release', 'cuda-allocator:out-of-memory'];
/** The `pool` of a buffer from `openShared`, which counts in no stats. */
const IMPORTED = 'imported';
const LARGEST_MODELLED = 4 * MiB;
/** Steps taken from inside arguments, for each one of the program's own. Hooks would otherwise recurse for ever. */
const FUEL = 12;

class OwnError extends Error {}

/** The class's own getter, whatever the object has been made to claim. */
const real = (kind, object, key) => Reflect.get(ca[kind].prototype, key, object);
const isBuffer = ({ kind }) => kind.endsWith('Buffer');

const ownerOf = (entry) => entry.parent ?? entry;

/** The entry of a view. Its life and bytes are its parent's, and it counts in no pool. */
class ViewEntry {
  kind = 'DeviceBuffer';

  constructor(object, parent, start, size) {
    Object.assign(this, { object, parent, start, size });
  }

  get live() {
    return this.parent.live;
  }

  /** Nothing that is done to a view ends its parent. */
  set live(_) {}

  get shadow() {
    return this.parent.shadow?.subarray(this.start, this.start + this.size);
  }

  set shadow(unknown) {
    this.parent.shadow = unknown;
  }
}

/** Makes a buffer one of several that have the same bytes. Their streams are not ordered, so it has no shadow. */
function alias(entry, memory) {
  memory.opened = true;
  entry.memory = memory;
  Object.defineProperty(entry, 'shadow', { get: () => undefined, set: () => {}, configurable: true });
}

/** A program can lower the limit of a pool that sleeps by itself to less than it holds. */
function unlessTooLargeToWake(entry, copy) {
  try {
    return copy();
  } catch (error) {
    if (!ownerOf(entry).pool?.sleepsByItself || !/no room to wake/.test(error.message)) throw error;
    entry.shadow = undefined;
  }
}

function invoke(member, receiver, given) {
  const [, owner, mark, name] = /^(?:(\w+)([.#]))?(\w+)$/.exec(member);
  const key = SYMBOLS[name] ?? name;
  if (name === 'new') return new ca[owner](...given);
  if (name === 'extend') return new (class extends ca[owner] {})(...given);
  if (owner === 'Recording') return receiver[key]();
  if (mark !== '#') return Reflect.apply((ca[owner] ?? ca)[key], receiver, given);
  const { get, value } = Object.getOwnPropertyDescriptor(ca[owner].prototype, key);
  return Reflect.apply(get ?? value, receiver, given);
}

/** Moves a view's memory to a new ArrayBuffer, by each means in turn, and resolves to a view of that. */
async function moveAway(bytes, means) {
  const { buffer } = bytes;
  if (means === 0) return new Uint8Array(structuredClone(buffer, { transfer: [buffer] }));
  if (means === 1 && ArrayBuffer.prototype.transfer) return new Uint8Array(ArrayBuffer.prototype.transfer.call(buffer));
  const pull = ({ byobRequest }) => byobRequest.respond(byobRequest.view.byteLength);
  return (await new ReadableStream({ type: 'bytes', pull }).getReader({ mode: 'byob' }).read(bytes)).value;
}

class World {
  /**
   * What the program has made, the latest first. A buffer or token has `pool`, `size`, `live` and `shadow`, its bytes,
   * which is undefined while copies race. A `scoped` one may be freed by a scope or a prefetch at any time.
   * One that was shared has a `memory` in common with those that opened it.
   */
  entries = [];
  entryOf = new WeakMap();
  values = new Values(this);
  pending = new Set();
  listeners = [];
  failures = [];
  scopes = 0;
  /** Calls of `allocAsync` that have not settled. Each may hold memory that the model does not know of yet. */
  queued = 0;
  fuel = 0;

  constructor(succeeded) {
    this.succeeded = succeeded;
  }

  /** Records a failure instead of throwing it: inside a callback, the package might swallow the exception. */
  fail(error) {
    this.failures.push(error);
  }

  /** An entry of this kind: a live one if there is any, except at the last index, which may give an ended one. */
  pick(kind, index) {
    const all = this.entries.filter((entry) => entry.kind === kind && entry.object);
    const among = index < 7 && all.some(({ live }) => live) ? all.filter(({ live }) => live) : all;
    return among[index % among.length];
  }

  add(kind, object, fields) {
    const entry = { kind, object, live: true, ...fields };
    this.entries.unshift(entry);
    this.entryOf.set(object, entry);
    return entry;
  }

  foreignHandle() {
    if (this.foreign === undefined) sim.retainContext();
    this.foreign ??= sim.createStream();
    return this.foreign;
  }

  isLive(entry) {
    const owner = ownerOf(entry);
    if (owner.scoped && owner.live && entry.object) owner.live = !real(entry.kind, entry.object, 'freed');
    return entry.live;
  }

  bytesOf(pinned) {
    const bytes = real('PinnedBuffer', pinned.object, 'bytes');
    pinned.view = new WeakRef(bytes);
    return bytes;
  }

  addBuffer(kind, object, pool, scoped = this.scopes > 0) {
    const size = real(kind, object, 'byteLength');
    const backend = real(kind, object, 'backend');
    const device = kind === 'DeviceBuffer' ? real(kind, object, 'device') : 'pinned';
    if (size > LARGEST_MODELLED) return void ca.free(object);
    return this.add(kind, object, { pool: pool ?? `${backend} ${device}`, size, scoped, racing: [] });
  }

  stamp(entry) {
    if (!entry || entry.parent || entry.memory?.opened) return;
    entry.shadow = pattern(entry.size);
    entry.unwritten = false;
    const write = () => ca.DeviceBuffer.prototype.write.call(entry.object, entry.shadow);
    if (entry.kind === 'DeviceBuffer') unlessTooLargeToWake(entry, write);
    else (entry.moved ?? this.bytesOf(entry)).set(entry.shadow);
  }

  /** Every other new buffer is left unwritten, and must read as zeros wherever no later step writes. */
  begin(entry) {
    if (!entry) return;
    if (this.entries.length % 2 === 0) return this.stamp(entry);
    entry.shadow = Buffer.alloc(entry.size);
    entry.unwritten = true;
  }

  end(which) {
    for (const entry of this.entries) if (which(entry)) entry.live = false;
  }

  checkError(error, member) {
    if (error instanceof OwnError || DOCUMENTED.has(error?.code)) return;
    if (error instanceof TypeError || error instanceof RangeError) return;
    if (member.endsWith('snapshot') && error?.syscall === 'open') return;
    this.fail(new Error(`${member} threw ${inspect(error)}`));
  }

  track(promise, member, onDone = () => {}) {
    const tracked = promise
      .then(onDone, (error) => this.checkError(error, member))
      .catch((error) => this.fail(error))
      .finally(() => this.pending.delete(tracked));
    this.pending.add(tracked);
  }

  trackQueued(promise, member, allocator) {
    const scoped = this.scopes > 0;
    this.queued++;
    const arrived = (buffer) => {
      this.succeeded.add(member);
      // It is stamped when the bytes are next checked, as its pool may be asleep by now.
      if (!buffer.freed) this.addBuffer('DeviceBuffer', buffer, allocator, scoped);
    };
    this.track(
      promise.then(arrived).finally(() => this.queued--),
      member,
    );
  }

  /** A program may ask for memory that it never frees, so a request that goes on waiting is ended by `shutdown()`. */
  async finishPending() {
    const timer = setInterval(() => this.queued > 0 && this.call('shutdown', undefined, []), 50);
    while (this.pending.size > 0) await Promise.all(this.pending);
    clearInterval(timer);
  }

  /** Takes steps from inside an argument. */
  run(steps) {
    for (const step of steps) {
      if (this.fuel-- <= 0) return;
      if (step[0] === 'throw') throw new OwnError();
      try {
        this.take(step);
      } catch (error) {
        this.fail(error);
      }
    }
  }

  take([member, ...parts]) {
    if (member in TRICKS) return TRICKS[member].apply(this, parts);
    if (member.startsWith('Recording') && !this.pick('Recording', 0)) this.call('record', undefined, ['trace.csv']);
    const [receiver, ...given] = parts.map((part) => this.values.make(part));
    if (member.startsWith('Recording') && this.entryOf.get(receiver)?.kind !== 'Recording') return;
    this.call(member, receiver, given);
  }

  call(member, receiver, given) {
    let result;
    if (member === 'scope') this.scopes++;
    try {
      result = invoke(member, receiver, given);
    } catch (error) {
      return this.checkError(error, member);
    } finally {
      if (member === 'scope' && !types.isPromise(result)) this.scopes--;
    }
    const self = this.entryOf.get(receiver);
    if (!types.isPromise(result)) {
      this.succeeded.add(member);
      return EFFECTS[member]?.call(this, { self, result, given });
    }
    if (member.endsWith('allocAsync')) return this.trackQueued(result, member, self);
    // An async function that refuses its arguments has done so by now.
    const refused = /^Promise {\s+<rejected>/.test(inspect(result, { depth: 0, customInspect: false }));
    const onDone = refused ? undefined : EFFECTS[member]?.call(this, { self, given });
    const ended = member === 'scope' ? result.finally(() => this.scopes--) : result;
    this.track(ended, member, () => {
      this.succeeded.add(member);
      onDone?.();
    });
  }

  /** The memory of a view or a pinned buffer that a copy has just accepted. */
  hostEnd(value) {
    const whole = this.entryOf.get(value);
    const { bytes, pinned = whole, at = 0 } = this.values.truth.get(value) ?? {};
    if (bytes && !pinned) bytes.keys(); // throws if the view has no memory, and then the copy should have
    if (!pinned) return { bytes: bytes ?? value, length: (bytes ?? value).length };
    assert.ok(pinned.live);
    // The order of two copies that share pinned memory is not defined.
    for (const other of pinned.racing) other.shadow = pinned.shadow = undefined;
    const length = bytes?.length ?? pinned.size;
    return { pinned, length, bytes: pinned.shadow?.subarray(at, at + length) };
  }

  checkLiveness() {
    for (const entry of this.entries.filter(({ object }) => object)) {
      if (isBuffer(entry)) assert.equal(real(entry.kind, entry.object, 'freed'), !this.isLive(entry));
      if (entry.kind === 'Stream') assert.equal(real('Stream', entry.object, 'closed'), !entry.live);
    }
  }

  /** The pools that can be asked, each with its name in the model. */
  pools() {
    const open = this.entries.filter(({ kind, live }) => kind === 'Allocator' && live);
    const shared = [0, 1, 'pinned'].flatMap((target) => {
      try {
        const stats = target === 'pinned' ? ca.pinnedStats() : ca.stats(target);
        return [{ name: `${stats.backend} ${target}`, target, stats }];
      } catch (error) {
        if (target === 1 && error instanceof RangeError) return []; // the host backend is one device
        throw error;
      }
    });
    const statsOf = (object) => ca.Allocator.prototype.stats.call(object);
    return [...shared, ...open.map((entry) => ({ name: entry, target: entry.object, stats: statsOf(entry.object) }))];
  }

  checkStats() {
    for (const { name, target, stats } of this.pools()) {
      validate(target);
      assert.equal(stats.reservedBytes, stats.allocatedBytes + stats.cachedBytes + stats.pendingBytes);
      if (name.retains) assert.deepEqual([stats.driverFrees, stats.releasableBytes], [0, 0], 'it must retain');
      const own = this.entries.filter(({ pool }) => pool === name);
      const surely = own.filter((entry) => entry.object && this.isLive(entry));
      // Pinned memory is freed only once Node knows that no ArrayBuffer has it.
      const perhaps = own.filter(({ live, moved, view, object }) => live || moved !== undefined || (view && !object));
      // Staged copies and prefetches hold buffers of their own in the shared pools, and so does a pool's sleep.
      const holdsSleeper = target === 'pinned' && this.entries.some((each) => each.mayBeAsleep || each.sleepsByItself);
      const exact = !holdsSleeper && (this.pending.size === 0 || (typeof name !== 'string' && this.queued === 0));
      for (const [field, sum] of [
        ['liveBuffers', (entries) => entries.length],
        ['requestedBytes', (entries) => entries.reduce((total, { size }) => total + size, 0)],
      ]) {
        const fits = stats[field] >= sum(surely) && (!exact || stats[field] <= sum(perhaps));
        if (!fits) assert.fail(`${field} of ${name.kind ?? name} is ${stats[field]}, not ${sum(surely)}`);
      }
    }
  }

  /** Background threads release memory, so this waits for the two counts to meet. */
  checkDriver() {
    const agrees = () => {
      const pools = this.pools();
      const hidden = this.entries.some(({ pool, live }) => live && pool && !pools.some(({ name }) => name === pool));
      return [0, 1].every((device) => {
        const reserved = pools
          .filter(({ target, stats }) => target !== 'pinned' && stats.backend === 'cuda' && stats.device === device)
          .reduce((sum, { stats }) => sum + stats.reservedBytes, 0);
        const granted = sim.usage(device).bytes;
        // A closed allocator can have no stats, yet hold memory for a token or behind another library's stream.
        return granted === reserved || ((hidden || this.foreign !== undefined) && granted > reserved);
      });
    };
    return until(agrees);
  }

  checkBytes() {
    for (const entry of this.entries) {
      entry.racing = [];
      if (!entry.moved && !(isBuffer(entry) && entry.object && this.isLive(entry))) continue;
      if (entry.parent && entry.start + entry.size > entry.parent.size) continue;
      if (ownerOf(entry).pool?.mayBeAsleep) continue;
      const read = () => unlessTooLargeToWake(entry, () => ca.DeviceBuffer.prototype.read.call(entry.object));
      const bytes = entry.kind === 'DeviceBuffer' ? read() : (entry.moved ?? this.bytesOf(entry));
      if (!entry.shadow || !bytes) this.stamp(entry);
      else assert.ok(entry.shadow.equals(bytes), `a ${entry.kind} of ${entry.size} bytes has changed`);
    }
  }

  /** What one holder of shared memory writes, the others read. Work of one that has ended could still be queued. */
  checkSharedBytes() {
    for (const memory of new Set(this.entries.map((entry) => entry.memory))) {
      const holders = this.entries.filter((entry) => memory?.opened && entry.memory === memory);
      if (holders.length === 0 || !holders.every((entry) => isBuffer(entry) && entry.object && this.isLive(entry)))
        continue;
      const { read, write } = ca.DeviceBuffer.prototype;
      for (const { object } of holders) read.call(object);
      const bytes = pattern(memory.size);
      write.call(holders[0].object, bytes);
      read.call(holders[0].object);
      for (const { object } of holders) assert.ok(bytes.equals(read.call(object)), 'a shared buffer is a copy');
    }
  }

  /** Wakes the pools that fit, so that their bytes are checked. The others stay asleep. */
  async wakeAll() {
    for (const entry of this.entries.filter(
      ({ mayBeAsleep, sleepsByItself, live }) => (mayBeAsleep || sleepsByItself) && live,
    )) {
      entry.mayBeAsleep = true;
      await ca.Allocator.prototype.wake.call(entry.object).then(
        () => Object.assign(entry, { mayBeAsleep: false }),
        (error) => assert.equal(error.code, 'ERR_OUT_OF_MEMORY'),
      );
    }
  }

  async settle(collecting) {
    await this.finishPending();
    this.fuel = 0;
    if (this.failures.length > 0) throw this.failures[0];
    if (collecting) await collect();
    await this.wakeAll();
    this.checkBytes();
    this.checkSharedBytes();
    await this.checkDriver();
  }

  async play(program) {
    for (const step of program) {
      this.fuel = FUEL;
      if (step[0] === 'turn') await turn();
      else if (step[0] === 'settle') await this.settle(step[1]);
      else this.take(step);
      if (this.failures.length > 0) throw this.failures[0];
      this.checkLiveness();
      this.checkStats();
    }
    await this.settle(this.entries.some(({ moved }) => moved !== undefined));
    this.checkStats();
    this.call('shutdown', undefined, []);
    this.checkLiveness();
    this.checkBytes();
  }

  async tidy() {
    this.fuel = 0;
    await this.finishPending();
    for (const listener of this.listeners) for (const name of CHANNELS) channels.unsubscribe(name, listener);
    for (const entry of this.entries) {
      if (entry.kind === 'Recording') entry.object.stop();
      if (entry.moved) entry.moved = null;
    }
    // Pinned memory goes when its views do.
    this.entries = this.entries.filter(({ memory }) => memory?.opened).map(({ memory }) => ({ memory }));
    this.values = new Values(this);
    this.entryOf = new WeakMap();
    for (let rounds = 0; ca.shutdown() > 0 || sim.usage(0).pinnedBytes + sim.usage(1).pinnedBytes > 0; rounds++) {
      assert.ok(rounds < 200, 'something is still live after shutdown()');
      await collect();
    }
    if (this.foreign === undefined) return;
    sim.destroyStream(this.foreign);
    sim.releaseContext();
  }
}

function copyIn({ self, given: [source, offset = 0] }) {
  const { bytes, length, pinned } = this.hostEnd(source);
  assert.ok(self.live && offset + length <= self.size);
  if (bytes) self.shadow?.set(bytes, offset);
  else self.shadow = undefined;
  return pinned;
}

/** Returns a check for when the bytes have arrived. */
function copyOut({ self, result, given: [target = result, offset = 0] }, async) {
  assert.ok(self.live);
  if (target === undefined) return undefined;
  const { bytes, length, pinned } = this.hostEnd(target);
  assert.ok(offset + length <= self.size);
  const expected = self.shadow && Buffer.from(self.shadow.subarray(offset, offset + length));
  if (pinned) {
    if (async) pinned.racing.push({});
    if (expected) bytes?.set(expected);
    else pinned.shadow = undefined;
    return undefined;
  }
  const spoilt = () => async && this.values.truth.get(target)?.spoilt;
  return () => assert.ok(!expected || spoilt() || expected.equals(bytes), 'a read gave the wrong bytes');
}

async function consume(batches, source) {
  const { made, mischief = [] } = this.values.truth.get(source) ?? {};
  let count = 0;
  for await (const batch of batches) {
    const given = made?.[count++];
    const parts =
      batch instanceof ca.DeviceBuffer
        ? [[batch, given]]
        : Object.entries(batch).map(([key, buffer]) => [buffer, this.values.truth.get(given)?.fields?.[key]]);
    for (const [buffer, part] of parts.filter(([{ freed }]) => !freed)) {
      const { bytes, spoilt, pinned } = this.values.truth.get(part) ?? {};
      if (bytes && !spoilt && !pinned) assert.deepEqual(buffer.read(), bytes);
      this.stamp(this.addBuffer('DeviceBuffer', buffer, undefined, true));
    }
    this.run(mischief);
  }
}

function allocated(buffer, options, pool) {
  const { zero = false } = this.values.truth.get(options)?.fields ?? {};
  const entry = this.addBuffer('DeviceBuffer', buffer, pool);
  if (entry && zero) assert.ok(Buffer.alloc(entry.size).equals(buffer.read()), 'a new buffer is not zero');
  this.begin(entry && Object.assign(entry, { zero }));
}

/** Whoever has the address may have written anywhere. */
function addressRead({ self }) {
  const owner = ownerOf(self);
  owner.handedOut = true;
  if (owner.unwritten) owner.shadow = undefined;
}

function endSelf({ self }) {
  self.live = false;
}

function freeOnce(entry) {
  assert.ok(entry.live, 'a buffer was freed twice');
  assert.ok(!entry.parent, 'a view was freed');
  entry.live = false;
}

function close({ self }) {
  // Closing again does nothing, even to a buffer that was claimed since.
  if (self.live) this.end((entry) => entry === self || (isBuffer(entry) && entry.pool === self));
}

const adding = (kind) =>
  function ({ result }) {
    this.add(kind, result);
  };

function configured({ self, given }) {
  const { retain, sleepAfter } = this.values.truth.get(given[0])?.fields ?? {};
  self.retains = retain ?? self.retains;
  if (sleepAfter !== undefined) self.sleepsByItself = self.mayBeAsleep = true;
}

function opened({ result, given }) {
  configured.call(this, { self: this.add('Allocator', result), given });
}

const forged = () => assert.fail('a buffer was forged');

/** What a call that was not refused has done. For an async one, it may return a check for when it resolves. */
const EFFECTS = {
  alloc({ result, given }) {
    allocated.call(this, result, given[1]);
  },
  allocPinned({ result }) {
    this.begin(this.addBuffer('PinnedBuffer', result));
  },
  free({ given }) {
    freeOnce(this.entryOf.get(given[0]));
  },
  freeAll() {
    this.end((entry) => typeof entry.pool === 'string');
  },
  shutdown() {
    this.end(() => true);
  },
  claim({ result, given }) {
    const { transferId } = this.values.truth.get(given[0]).fields;
    const token = this.entries.find(({ id }) => id === transferId);
    freeOnce(token);
    const claimed = Object.assign(this.addBuffer('DeviceBuffer', result, token.pool), {
      shadow: token.shadow,
      zero: token.zero,
      memory: token.memory,
      unwritten: token.unwritten,
      handedOut: token.handedOut,
    });
    if (token.memory?.opened) alias(claimed, token.memory);
    if (token.raced) claimed.shadow = undefined;
    assert.equal(claimed.size, token.size);
  },
  openShared({ result, given }) {
    const { file, id } = this.values.truth.get(given[0]).fields;
    const { token, shared } = this.entries.find((entry) => entry.kind === 'sharedToken' && entry.token.id === id);
    const holders = this.entries.filter(({ memory }) => memory === shared);
    assert.ok(
      holders.some(({ live, pool }) => live && pool !== IMPORTED),
      'a freed buffer was opened',
    );
    assert.deepEqual([file, result.byteLength, result.backend], [token.file, shared.size, token.backend]);
    for (const entry of [...holders, this.addBuffer('DeviceBuffer', result, IMPORTED)]) alias(entry, shared);
  },
  prefetch({ result, given }) {
    this.track(consume.call(this, result, given[0]), 'prefetch');
  },
  record: adding('Recording'),
  'Allocator.new': opened,
  'Allocator.extend': opened,
  'Allocator#configure': configured,
  'Allocator#alloc'({ self, result, given }) {
    assert.ok(self.live);
    allocated.call(this, result, given[1], self);
  },
  'Allocator#free'({ given }) {
    freeOnce(this.entryOf.get(given[0]));
  },
  'Allocator#freeAll'({ self }) {
    this.end((entry) => entry.pool === self);
  },
  'Allocator#sleep'({ self }) {
    self.mayBeAsleep = true;
  },
  'Allocator#close': close,
  'Allocator#dispose': close,
  'DeviceBuffer.new': forged,
  'DeviceBuffer.of': forged,
  'DeviceBuffer#free': ({ self }) => freeOnce(self),
  'DeviceBuffer#dispose': endSelf,
  'DeviceBuffer#ptr': addressRead,
  'DeviceBuffer#address': addressRead,
  'DeviceBuffer#transfer'({ self, result }) {
    freeOnce(self);
    const { pool, size, shadow, zero, memory, unwritten, handedOut } = self;
    this.values.truth.set(result, { fields: result });
    const raced = this.entries.some(({ racing }) => racing?.includes(self));
    this.add('token', result, { id: result.transferId, pool, size, shadow, zero, memory, unwritten, handedOut, raced });
  },
  'DeviceBuffer#share'({ self, result }) {
    assert.ok(self.live && !self.parent && result.byteLength === self.size);
    assert.deepEqual(JSON.parse(JSON.stringify(result)), result);
    self.memory ??= { size: self.size };
    this.values.truth.set(result, { fields: result });
    this.add('sharedToken', result, { token: result, shared: self.memory });
  },
  'DeviceBuffer#subarray'({ self, result, given: [start = 0, end = self.size] }) {
    const [from, to] = [start, end].map((position) => (position < 0 ? self.size + position : position));
    assert.ok(self.live && from >= 0 && from <= to && to <= self.size);
    assert.ok(result.byteLength === to - from);
    const entry = new ViewEntry(result, ownerOf(self), (self.start ?? 0) + from, to - from);
    this.entries.unshift(entry);
    this.entryOf.set(result, entry);
  },
  'DeviceBuffer#resize'({ self }) {
    assert.ok(self.live && !self.parent);
    const [before, { shadow }] = [self.size, self];
    self.size = real('DeviceBuffer', self.object, 'byteLength');
    assert.ok(self.size <= real('DeviceBuffer', self.object, 'maxByteLength'));
    const zeros = self.zero || !self.handedOut;
    const added = zeros ? Buffer.alloc(Math.max(0, self.size - before)) : pattern(Math.max(0, self.size - before));
    self.unwritten ||= zeros;
    if (!zeros && added.length > 0) ca.DeviceBuffer.prototype.write.call(self.object, added, before);
    self.shadow = shadow && Buffer.concat([shadow, added], self.size);
  },
  'DeviceBuffer#fill'({ self, given: [byte, start = 0, end = self.size] }) {
    assert.ok(self.live && start <= end && end <= self.size);
    self.shadow?.fill(byte, start, end);
  },
  'DeviceBuffer#copyFrom'({ self, given }) {
    const source = this.entryOf.get(given[0]);
    const { offset = 0, sourceOffset = 0, byteLength } = this.values.truth.get(given[1])?.fields ?? {};
    assert.ok(self.live && source.live);
    const plain = given[1] === undefined || this.values.truth.get(given[1])?.fields;
    const raced = this.entries.some(({ racing }) => racing?.includes(ownerOf(source)));
    if (!plain || raced || !source.shadow) self.shadow = undefined;
    else if (self.shadow)
      source.shadow.copy(self.shadow, offset, sourceOffset, sourceOffset + (byteLength ?? source.size));
  },
  'DeviceBuffer#write': copyIn,
  'DeviceBuffer#writeAsync'(call) {
    copyIn.call(this, call)?.racing.push(ownerOf(call.self));
  },
  'DeviceBuffer#read'(call) {
    copyOut.call(this, call, false)?.();
  },
  'DeviceBuffer#readAsync'(call) {
    return copyOut.call(this, call, true);
  },
  'PinnedBuffer.new': forged,
  'PinnedBuffer.of': forged,
  'PinnedBuffer#free': ({ self }) => freeOnce(self),
  'PinnedBuffer#dispose': endSelf,
  'PinnedBuffer#ptr': addressRead,
  'PinnedBuffer#address': addressRead,
  'PinnedBuffer#write': copyIn,
  'PinnedBuffer#read'(call) {
    copyOut.call(this, call, false)?.();
  },
  'Stream.new': adding('Stream'),
  'Stream.extend': adding('Stream'),
  'Stream.from': adding('Stream'),
  'Stream#close': close,
  'Stream#dispose': close,
};

const TRICKS = {
  spoil(index, how) {
    this.values.spoil(index, how);
  },
  lie(target, lie) {
    this.values.lie(this.values.make(target), lie);
  },
  drop([, kind, index]) {
    const entry = this.pick(kind, index);
    if (entry) entry.object = undefined;
  },
  /** From then on the moved bytes must stay as they are, whatever becomes of the buffer. */
  move(index, dropping) {
    const pinned = this.pick('PinnedBuffer', index);
    if (!pinned || !this.isLive(pinned) || pinned.moved !== undefined || pinned.size === 0) return;
    const bytes = this.bytesOf(pinned);
    const moving = moveAway(bytes, index % 3).catch(() => {});
    // The view keeps its bytes if Node refused to move them, or copied them instead.
    if (bytes.length > 0) return;
    pinned.moved = null;
    if (dropping) pinned.object = undefined;
    if (pinned.racing.length > 0) pinned.shadow = undefined;
    this.track(moving, 'move', (moved) => {
      pinned.moved = moved;
    });
  },
  /** An allocation that is sure to call `onPressure`. */
  squeeze(target, mischief) {
    const allocator = this.values.make(target);
    const owner = allocator ? 'Allocator#' : '';
    this.call(`${owner}configure`, allocator, [
      { limit: '4MiB', collect: false, onPressure: () => this.run(mischief) },
    ]);
    for (let round = 0; round < 2; round++) this.call(`${owner}alloc`, allocator, ['2.5MiB']);
  },
  sleepy(target, sleepAfter) {
    const allocator = this.values.make(target);
    this.call('Allocator#configure', allocator, [{ sleepAfter }]);
    Object.assign(this.entryOf.get(allocator) ?? {}, { sleepsByItself: true, mayBeAsleep: true });
  },
  /** Two gaps, and a request for both, which is stitched under virtual memory. */
  gaps(target, stream) {
    const allocator = this.values.make(target);
    const options = { stream: this.values.make(stream) };
    const allocate = (size) => {
      const before = this.entries[0];
      this.call(allocator ? 'Allocator#alloc' : 'alloc', allocator, [size, options]);
      return this.entries[0] === before ? undefined : this.entries[0].object;
    };
    const [first, , third] = ['2MiB', '2MiB', '2MiB'].map(allocate);
    for (const buffer of [first, third]) this.call('free', undefined, [buffer]);
    allocate('3 MiB');
  },
  /** A token that is sure to be there for `openShared`. */
  offer(target, size, stream) {
    const allocator = this.values.make(target);
    const options = { shareable: true, stream: this.values.make(stream) };
    this.call(allocator ? 'Allocator#alloc' : 'alloc', allocator, [size, options]);
    this.call('DeviceBuffer#share', this.entries[0].object, []);
  },
  subscribe(mischief) {
    // A subscriber must not throw, as Node would make that an uncaught exception.
    const listener = () => this.run(mischief.filter(([member]) => member !== 'throw'));
    this.listeners.push(listener);
    for (const name of CHANNELS) channels.subscribe(name, listener);
  },
};

const OPENING = [
  ['Stream.new', []],
  ['Allocator.new', []],
  ['allocPinned', [64]],
  ['alloc', [4096]],
  ['alloc', [256]],
];

/** Adds each member that was called without an error to `succeeded`. */
async function play(program, { backend, virtualMemory }, succeeded) {
  fresh({ capacity: 256 * MiB, copyMicros: 100 }, { backend, virtualMemory });
  const world = new World(succeeded);
  try {
    for (const [member, given] of OPENING) world.call(member, undefined, given);
    await world.play(program);
  } finally {
    await world.tidy();
  }
  // An owner that was freed under an opener keeps the memory for a moment after that has closed it.
  if (world.entries.some(({ memory }) => memory?.opened))
    await until(() => sim.usage(0).contextRefs + sim.usage(1).contextRefs === 0);
  assert.deepEqual([leftovers(0), leftovers(1)], [{}, {}]);
}

module.exports = { play, moveAway, SYMBOLS };
