// Programs that use libtorch. Each needs a process of its own: node scenarios.js NAME header|bare|none
// `bare` is how the program fails with a plain pluggable allocator over the pools. No kernel computes, so the programs
// move their bytes with copies.
const assert = require('node:assert/strict');

const MiB = 2 ** 20;
const CAPACITY = 256 * MiB;
const OUT_OF_MEMORY = { name: 'c10::OutOfMemoryError', message: /^CUDA out of memory.*asked for \d+ bytes/ };
const DEFAULT_STREAM = null;

let ca, sim, torch, addon;
let currentStream = DEFAULT_STREAM;

function filled(bytes, value) {
  const tensor = torch.empty(bytes);
  torch.write(tensor, value);
  return tensor;
}

function on(stream, work) {
  const outer = currentStream;
  currentStream = stream;
  torch.setStream(stream);
  try {
    return work();
  } finally {
    currentStream = outer;
    torch.setStream(outer);
  }
}

function capture(stream, work, { sharingWith, relaxed } = {}) {
  return on(stream, () => {
    const graph = torch.beginCapture(sharingWith, relaxed);
    const result = work();
    torch.endCapture(graph);
    return [graph, result];
  });
}

/** A copy of `input` by way of a temporary. */
function relay(input) {
  const temporary = torch.clone(input);
  const output = torch.clone(temporary);
  torch.drop(temporary);
  return output;
}

function assertReplays(graph, input, output, value) {
  torch.write(input, value);
  torch.replay(graph);
  assert.equal(torch.read(output), value, 'the replay gave the wrong result');
}

/** libtorch's random generator keeps two numbers on the device while a graph exists. */
function assertAllGoesBack(...tensors) {
  for (const tensor of tensors) torch.drop(tensor);
  torch.emptyCache();
  assert.ok(sim.usage().bytes <= 2 * MiB, `${sim.usage().bytes} bytes stayed reserved`);
}

const scenarios = {
  'tensors share the pool with JavaScript': {
    run() {
      const tensor = filled(3 * MiB, 7);
      const sum = torch.sum(tensor, tensor);
      assert.deepEqual([torch.read(tensor), ca.stats().requestedBytes], [7, 6 * MiB]);
      const ptr = torch.ptr(tensor);
      for (const each of [tensor, sum, torch.empty(0), torch.empty(0)]) torch.drop(each);
      assert.equal(ca.alloc(3 * MiB).ptr, ptr);
    },
  },
  'a tensor may outlive its external stream': {
    bare: /simulated driver: /,
    run() {
      torch.drop(torch.empty(1));
      const handle = sim.createStream();
      const tensor = on(torch.externalStream(handle), () => filled(200 * MiB, 3));
      sim.destroyStream(handle);
      torch.drop(tensor);
      assert.equal(torch.read(filled(200 * MiB, 4)), 4);
    },
  },
  'tensors are aligned to 512 bytes': {
    run() {
      for (const bytes of [1, 256, 257, 700, 1]) {
        ca.alloc(bytes).keep();
        assert.equal(torch.ptr(torch.empty(bytes)) % 512n, 0n);
      }
    },
  },
  'running out throws, and the program goes on': {
    bare: /Missing expected exception/,
    run() {
      const [kept, large] = [filled(MiB, 5), torch.empty(200 * MiB)];
      assert.throws(() => torch.empty(100 * MiB), OUT_OF_MEMORY);
      torch.drop(large);
      assert.deepEqual([torch.read(filled(100 * MiB, 6)), torch.read(kept), ca.stats().ooms], [6, 5, 1]);
    },
  },
  'record_stream keeps memory from reuse under a second stream': {
    bare: /reused under the second stream/,
    run() {
      const [side, source, target] = [torch.newStream(), filled(4 * MiB, 1), filled(4 * MiB, 0)];
      const ptr = torch.ptr(source);
      sim.hold(torch.handle(side));
      on(side, () => torch.copy(target, source));
      torch.recordStream(source, side);
      torch.drop(source);
      const next = torch.empty(4 * MiB);
      assert.notEqual(torch.ptr(next), ptr, 'reused under the second stream');
      torch.write(next, 2);
      sim.release(torch.handle(side));
      torch.synchronize();
      assert.equal(torch.read(target), 1);

      const buffer = ca.alloc(MiB);
      torch.recordStream(torch.fromBlob(buffer.ptr, MiB), side);
      buffer.free();
    },
  },
  'empty_cache gives memory back, also through torch.accelerator': {
    bare: /stayed cached/,
    run() {
      for (const empty of [torch.emptyCache, torch.emptyAcceleratorCache]) {
        torch.drop(torch.empty(40 * MiB));
        assert.ok(sim.usage().bytes >= 40 * MiB);
        empty();
        assert.equal(sim.usage().bytes, 0, 'stayed cached');
      }
    },
  },
  'the memory fraction limits tensors and graph pools together': {
    bare: /Missing expected exception/,
    run() {
      torch.setMemoryFraction(0.25);
      const weights = torch.empty(32 * MiB);
      assert.throws(() => torch.empty(40 * MiB), OUT_OF_MEMORY);
      assert.deepEqual([torch.memoryFraction(), ca.stats().limitBytes], [0.25, 64 * MiB]);
      assert.throws(() => torch.setMemoryFraction(1.5), /from 0 to 1/);

      const input = filled(MiB, 1);
      const [graph, output] = capture(torch.newStream(), () => {
        assert.throws(() => torch.empty(40 * MiB), OUT_OF_MEMORY);
        torch.drop(torch.empty(20 * MiB));
        return relay(input);
      });
      assertReplays(graph, input, output, 2);
      assert.throws(() => torch.empty(20 * MiB), OUT_OF_MEMORY);
      torch.reset(graph);
      torch.drop(torch.empty(20 * MiB));
      assertAllGoesBack(weights, input, output);
    },
  },
  "statistics, and the sizes that cudnn.benchmark and others ask for, are the pool's": {
    bare: /does not yet support/,
    run() {
      torch.drop(torch.empty(64 * MiB));
      const tensor = torch.empty(8 * MiB);
      assert.deepEqual([torch.allocatedBytes(), torch.peakAllocatedBytes()], [8 * MiB, 64 * MiB]);
      torch.resetPeaks();
      assert.deepEqual([torch.peakAllocatedBytes(), torch.baseSize(tensor)], [8 * MiB, 8 * MiB]);
      assert.ok(torch.largestWorkspace() > CAPACITY / 2);
      torch.drop(torch.empty(torch.largestWorkspace()));
      torch.setMemoryFraction(0.125);
      assert.equal(torch.largestWorkspace(), 24 * MiB);
    },
  },
  "a graph's temporaries go to no other tensor": {
    bare: /address 0x0 is in no/,
    run() {
      const [stream, input] = [torch.newStream(), filled(4 * MiB, 1)];
      const [graph, output] = capture(stream, () => relay(input));
      const bystander = on(stream, () => filled(4 * MiB, 9));
      assertReplays(graph, input, output, 2);
      assert.equal(torch.read(bystander), 9, 'the replay overwrote a tensor');
    },
  },
  'a graph replays after emptying, the idle timeout and a shortage': {
    bare: /simulated driver: /,
    async run() {
      ca.configure({ idleTimeout: 1 });
      const [stream, input] = [torch.newStream(), filled(40 * MiB, 1)];
      const [graph, output] = capture(stream, () => relay(input));
      on(stream, () => torch.drop(torch.empty(64 * MiB)));
      while (ca.stats().releasableBytes > 0) await new Promise((resolve) => setTimeout(resolve, 5));
      assertReplays(graph, input, output, 2);
      torch.emptyCache();
      ca.emptyCache();
      assertReplays(graph, input, output, 3);
      assert.throws(() => ca.alloc(160 * MiB), { code: 'ERR_OUT_OF_MEMORY' });
      assertReplays(graph, input, output, 4);
      torch.reset(graph);
      ca.alloc(160 * MiB).free();
    },
  },
  'two graphs share a pool, which lasts as long as either': {
    bare: /simulated driver: /,
    run() {
      const [stream, input, output] = [torch.newStream(), filled(40 * MiB, 1), filled(40 * MiB, 0)];
      const work = () => {
        const temporary = torch.clone(input);
        const ptr = torch.ptr(temporary);
        torch.copy(output, temporary);
        torch.drop(temporary);
        return ptr;
      };
      const [first, firstPtr] = capture(stream, work);
      const [second, secondPtr] = capture(stream, work, { sharingWith: first });
      assert.equal(secondPtr, firstPtr);
      torch.reset(first);
      on(stream, () => torch.drop(torch.empty(1)));
      ca.emptyCache();
      assertReplays(second, input, output, 2);
      torch.reset(second);
      assertAllGoesBack(input, output);
    },
  },
  'a graph is destroyed under its running replay, and its result outlives it': {
    bare: /simulated driver: /,
    run() {
      const [stream, side, input] = [torch.newStream(), torch.newStream(), filled(40 * MiB, 3)];
      const [graph, output] = capture(stream, () => relay(input));
      const stall = () => {
        sim.hold(torch.handle(side));
        sim.releaseAfter(torch.handle(side), 300);
      };
      on(stream, () => torch.drop(torch.empty(1)));
      stall();
      on(side, () => torch.replay(graph));
      torch.reset(graph);
      ca.emptyCache();
      torch.synchronize();
      assert.equal(torch.read(output), 3);

      stall();
      on(side, () => torch.copy(input, output));
      torch.drop(output);
      assert.ok(torch.allocatedBytes() < 41 * MiB);
      torch.drop(torch.empty(200 * MiB));
      assertAllGoesBack(input);
    },
  },
  'a capture survives frees, record_stream and empty_cache': {
    bare: /address 0x0 is in no/,
    run() {
      const [stream, side, input] = [torch.newStream(), torch.newStream(), filled(4 * MiB, 1)];
      const earlier = [DEFAULT_STREAM, stream, side].map((each) => on(each, () => torch.empty(24 * MiB)));
      const [graph, output] = capture(stream, () => {
        const temporary = torch.clone(input);
        torch.waitStream(side, stream);
        const result = on(side, () => torch.clone(temporary));
        torch.recordStream(temporary, side);
        torch.recordStream(earlier[0], stream);
        for (const tensor of [temporary, ...earlier]) torch.drop(tensor);
        torch.emptyCache();
        torch.waitStream(stream, side);
        return result;
      });
      assertReplays(graph, input, output, 2);
      torch.reset(graph);
      assertAllGoesBack(input, output);
    },
  },
  'a capture survives the end of another graph': {
    bare: /address 0x0 is in no/,
    run() {
      const [stream, input] = [torch.newStream(), filled(4 * MiB, 1)];
      const [old, oldOutput] = capture(stream, () => relay(input));
      const work = () => {
        torch.drop(oldOutput);
        torch.reset(old);
        return relay(input);
      };
      // In the other modes CUDA itself forbids destroying a graph.
      const [graph, output] = capture(torch.newStream(), work, { relaxed: true });
      assertReplays(graph, input, output, 2);
      torch.reset(graph);
      assertAllGoesBack(input, output);
    },
  },
  'memory still goes back after a capture that failed': {
    bare: /stayed reserved/,
    run() {
      const [stream, input] = [torch.newStream(), filled(4 * MiB, 1)];
      const earlier = on(stream, () => torch.empty(40 * MiB));
      const work = () => {
        torch.drop(earlier);
        assert.throws(() => torch.read(input));
      };
      assert.throws(() => capture(stream, work), { name: 'c10::Error' });
      assertAllGoesBack(input);
    },
  },
  'installing refuses a wrong table, and may be repeated': {
    allocator: 'none',
    run() {
      assert.throws(() => torch.install({}), /version 3 or later/);
      assert.throws(() => torch.installFromOldPackage(), /version 3 or later/);
      torch.install(addon.api());
      const tensor = filled(MiB, 1);
      torch.install(addon.api());
      assert.deepEqual([torch.read(tensor), ca.stats().liveBuffers], [1, 1]);
    },
  },
  'installing too late is refused': {
    allocator: 'bare',
    run() {
      const tensor = filled(MiB, 1);
      assert.throws(() => torch.install(addon.api()), /before libtorch first uses CUDA/);
      assert.equal(torch.read(tensor), 1);
    },
  },
  'a copy between GPUs works once peers is set, and is refused before': {
    bare: /simulated driver: /,
    run() {
      ca.configure({ peers: [0], device: 1 });
      const [first, second] = [filled(MiB, 4), torch.empty(MiB, 1)];
      torch.copy(second, first);
      assert.equal(torch.read(second), 4);
      assert.throws(() => torch.copy(first, second), /device 1 cannot reach the memory of device 0/);
    },
  },
  'a copy works between GPUs that cannot be peers': {
    bare: /simulated driver: /,
    run() {
      sim.configure({ peerPairs: [] });
      const target = torch.empty(MiB, 1);
      torch.copy(target, filled(MiB, 4));
      assert.equal(torch.read(target), 4);
    },
  },
  'a fallback to host memory is an error, not a pointer': {
    bare: /Missing expected exception/,
    run() {
      ca.configure({ backend: 'host' });
      assert.throws(() => torch.empty(1), { name: 'c10::Error', message: /has host memory/ });
    },
  },
};

if (require.main === module) {
  const [name, allocator] = process.argv.slice(2);
  sim = require('../support/sim.js');
  sim.configure({ capacity: CAPACITY, devices: 2 });
  ca = require('cuda-allocator');
  addon = require('cuda-allocator/addon');
  torch = require('../../out/libtorch/addon.node');
  if (allocator === 'header') torch.install(addon.api());
  if (allocator === 'bare') torch.installBare(addon.api());
  scenarios[name].run();
}

module.exports = { scenarios };
