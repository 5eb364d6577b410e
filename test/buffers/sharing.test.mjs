// Real processes. The simulated driver aborts if an owner frees memory that another has open, or exposes its neighbours.
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { ca, fresh, GiB, KiB, leftovers, MiB, sim, thrownBy, validate } from '../support/harness.js';
import { run } from '../support/programs.js';
import { secondProcess } from '../support/second-process.js';
import { backgroundLook, collect, distinct, until } from '../support/streams.js';

function start(backend, env) {
  const other = secondProcess(backend, env);
  onTestFinished(other.kill);
  return other;
}

function open(ca, kept, token, options) {
  kept.buffer = ca.openShared(token, options ?? undefined);
  return { byteLength: kept.buffer.byteLength, backend: kept.buffer.backend, device: kept.buffer.device };
}
const contents = (_, kept) => [...new Set(kept.buffer.read())];
function offer(ca, kept, byte) {
  kept.buffer = ca.alloc(3000, { shareable: true });
  kept.buffer.fill(byte);
  return kept.buffer.share();
}

function shared(size, byte) {
  const buffer = ca.alloc(size, { shareable: true });
  buffer.fill(byte);
  return [buffer, buffer.share()];
}

const FREED = { code: 'ERR_BUFFER_FREED', message: expect.stringMatching(/has been freed, or its owner has ended/) };

describe.each(['cuda', 'host'])('on the %s backend', (backend) => {
  beforeEach(() => fresh({ capacity: GiB }, { backend }));

  test('processes hold one copy, and see what the others write', async () => {
    const [buffer, token] = shared(3 * MiB + 1, 7);
    const others = [start(backend), start(backend, { CUDA_ALLOCATOR_LIMIT: '2MiB' })];
    for (const other of others) {
      expect(await other.run(open, token)).toEqual({ byteLength: 3 * MiB + 1, backend, device: 0 });
      expect(await other.run(contents)).toEqual([7]);
      expect(await other.run((ca) => ca.stats().reservedBytes)).toBe(0);
    }
    await others[0].run((_, kept) => kept.buffer.write(new Uint8Array(kept.buffer.byteLength).fill(8)));
    expect([distinct(buffer.read()), await others[1].run(contents)]).toEqual([[8], [8]]);
    expect(ca.stats()).toMatchObject({ requestedBytes: 3 * MiB + 1, reservedBytes: 4 * MiB });
    validate();
  });

  test.each([
    ['frees it', (other) => other.run((_, kept) => kept.buffer.free())],
    ['calls shutdown()', (other) => other.run((ca) => ca.shutdown())],
    ['is killed', (other) => other.kill()],
  ])("the owner's free leaves the bytes to an opener, until that %s", async (_, end) => {
    const [buffer, token] = shared(KiB, 7);
    const other = start(backend);
    await other.run(open, token);
    buffer.free();
    expect(thrownBy(() => ca.openShared(token))).toMatchObject(FREED);
    ca.emptyCache();
    ca.scope(() => ca.alloc(KiB, { shareable: true }).fill(9));
    ca.shutdown();
    await backgroundLook();
    expect(await other.run(contents)).toEqual([7]);
    expect(sim.usage().bytes).toBe(backend === 'cuda' ? 2 * MiB : 0);
    await end(other);
    await vi.waitFor(() => expect(leftovers()).toEqual({}), { timeout: 5000 });
  });

  test.each(['before', 'after'])(
    'an owner at its limit can replace a buffer that the opener frees %s it does',
    async (when) => {
      ca.configure({ limit: 100 * MiB });
      const other = start(backend);
      let buffer = ca.alloc(64 * MiB, { shareable: true });
      for (let swap = 0; swap < 20; swap++) {
        await other.run(open, buffer.share());
        if (when === 'after') buffer.free();
        await other.run((_, kept) => kept.buffer.free());
        if (when === 'before') buffer.free();
        buffer = ca.alloc(64 * MiB, { shareable: true });
      }
      expect(ca.stats()).toMatchObject({ ooms: 0, forcedCollections: 0 });
    },
  );

  test('opening in a loop, and dropping each, holds a bounded number of files', () => {
    const [, token] = shared(KiB, 7);
    const files = () => readdirSync('/proc/self/fd').length;
    const before = files();
    let most = 0;
    for (let round = 0; round < 2000; round++) {
      (() => ca.openShared(token))();
      if (round % 16 === 0) most = Math.max(most, files());
    }
    expect(most - before).toBeLessThanOrEqual(300);
  });

  test("after the owner's death a token is refused, and an open buffer does no harm", async () => {
    const owner = start(backend);
    const token = await owner.run(offer, 7);
    const buffer = ca.openShared(token);
    expect(distinct(buffer.read())).toEqual([7]);
    expect(buffer.ptr).toBeGreaterThan(0n);
    await owner.kill();
    expect(thrownBy(() => ca.openShared(token))).toMatchObject(FREED);
    if (backend === 'host') expect(distinct(buffer.read())).toEqual([7]);
    for (const use of backend === 'cuda'
      ? [() => buffer.read(), () => buffer.fill(1), () => buffer.share(), () => buffer.ptr]
      : [])
      expect(thrownBy(use)).toMatchObject({ code: 'ERR_BUFFER_FREED', message: expect.stringMatching(/has ended/) });
    buffer.free();
    ca.shutdown();
    expect(leftovers()).toEqual({});
  });

  test('an opened buffer is like any other', async () => {
    const token = await start(backend).run(offer, 7);
    const [first, second] = [ca.openShared(token), ca.openShared(token)];
    expect(first.share()).toEqual(token);
    first.free();
    const copy = ca.alloc(1000, { stream: new ca.Stream() });
    copy.copyFrom(second.subarray(2000));
    const claimed = ca.claim(second.transfer());
    expect([distinct(copy.read()), distinct(await claimed.readAsync())]).toEqual([[7], [7]]);
    let scoped;
    ca.scope(() => {
      scoped = ca.openShared(token);
    });
    (() => ca.openShared(token))();
    await collect();
    expect([scoped.freed, ca.liveBuffers().length, ca.freeAll()]).toEqual([true, 2, 2]);
    await until(() => sim.usage().opened === 0);
  });

  test('the owner can open its own token, and copy between the two', () => {
    const [buffer, token] = shared(64 * KiB, 7);
    const opened = ca.openShared(JSON.parse(JSON.stringify(token)));
    const bytes = Buffer.from(Array.from({ length: 60 * KiB }, (_, index) => index % 251));
    buffer.write(bytes);
    opened.copyFrom(buffer, { offset: 1, byteLength: bytes.length });
    buffer.free();
    ca.emptyCache();
    expect(opened.read(Buffer.alloc(bytes.length), 1).equals(bytes)).toBe(true);
  });

  test('allocAsync and empty buffers can be shared, and the limit counts them', async () => {
    ca.configure({ limit: 4 * MiB });
    const [empty, token] = shared(0, 0);
    expect(ca.openShared(token).byteLength).toBe(0);
    const [held] = shared(1, 0);
    expect(thrownBy(() => shared(1, 0)).code).toBe('ERR_OUT_OF_MEMORY');
    const waiting = ca.allocAsync(KiB, { shareable: true, zero: true });
    held.free();
    expect(distinct(ca.openShared((await waiting).share()).read())).toEqual([0]);
    expect(empty.freed).toBe(false);
  });

  test('an altered token cannot reach other memory', () => {
    const [[a, token], [b, other]] = [shared(KiB, 1), shared(KiB, 2)];
    const opened = ca.openShared({ ...token, byteLength: GiB, handle: other.handle, backend: 'x' });
    expect([opened.byteLength, distinct(opened.read())]).toEqual([KiB, [1]]);
    for (const change of [{ id: other.id }, { id: '' }, { file: other.file }, { file: '' }, { file: '/dev/null' }])
      expect(thrownBy(() => ca.openShared({ ...token, ...change }))).toMatchObject(FREED);
    for (const buffer of [a, b]) buffer.free();
  });

  test('a token from transfer() in another process names share()', async () => {
    const token = await start(backend).run((ca) => ca.alloc(16).transfer());
    expect(() => ca.claim(token)).toThrow(/from another process.*share\(\) and openShared\(\)/);
  });

  test('mistakes are named', async () => {
    const [buffer, token] = shared(KiB, 1);
    expect(() => ca.alloc(KiB).share()).toThrow(/without \{ shareable: true \}/);
    expect(() => buffer.subarray(1).share()).toThrow(/view/);
    expect(() => ca.alloc(1, { shareable: true, maxByteLength: 2 })).toThrow(/cannot have a maxByteLength/);
    expect(() => ca.alloc(1, { shareable: 1 })).toThrow(/true or false/);
    expect(() => ca.claim(token)).toThrow(/goes to openShared/);
    expect(() => ca.openShared(ca.alloc(1).transfer())).toThrow(/goes to claim/);
    expect(() => ca.openShared(JSON.stringify(token))).toThrow(/a token from share\(\)/);
    expect(() => ca.openShared(token, { device: 5 })).toThrow(RangeError);
    const pool = new ca.Allocator();
    pool.alloc(1, { shareable: true }).keep();
    await expect(pool.sleep()).rejects.toThrow(/shareable/);
  });
});

describe('on a GPU', () => {
  beforeEach(() => fresh({ capacity: GiB }));

  test('share() waits for queued writes, and the rest of the segment is zeros', () => {
    const stream = new ca.Stream();
    const buffer = ca.alloc(1000, { shareable: true, stream });
    sim.hold(stream.handle);
    buffer.fill(7);
    sim.releaseAfter(stream.handle, 20);
    buffer.share();
    const segment = sim.peek(buffer.ptr, 2 * MiB);
    expect([distinct(segment.subarray(0, 1000)), distinct(segment.subarray(1000))]).toEqual([[7], [0]]);
  });

  test('memory that an opener holds is not counted on by a pool that is short', () => {
    const [buffer, token] = [ca.alloc(400 * MiB, { shareable: true })].flatMap((each) => [each, each.share()]);
    const opened = ca.openShared(token);
    ca.alloc(600 * MiB).free();
    buffer.free();
    expect(new ca.Allocator().alloc(300 * MiB).byteLength).toBe(300 * MiB);
    const { pendingBytes, releasableBytes, cachedBytes } = ca.stats();
    expect([pendingBytes, releasableBytes]).toEqual([400 * MiB, cachedBytes]);
    validate();
    opened.free();
    return vi.waitFor(() => expect(ca.stats().pendingBytes).toBe(0), { timeout: 5000 });
  });

  test('it opens on a peer, and on no other device', async () => {
    const [buffer, token] = shared(KiB, 7);
    const peer = start('cuda', { SIM_DEVICES: '2' });
    expect([(await peer.run(open, token, { device: 1 })).device, await peer.run(contents)]).toEqual([1, [7]]);
    const stranger = start('cuda', { SIM_DEVICES: '2', SIM_PEER_PAIRS: '0' });
    await expect(stranger.run(open, token, { device: 1 })).rejects.toThrow(/one that can be its peer/);
    expect(distinct(ca.openShared(buffer.share(), { device: 1 }).read())).toEqual([7]);
  });

  test.each(['the owner', 'another process'])(
    'opened on a peer by %s, it copies to and from every GPU',
    async (who) => {
      const copyEachWay = (ca, _, token) => {
        const [peer, home] = [1, 0].map((device) => ca.openShared(token, { device }));
        const others = [...[0, 1, 2].map((device) => ca.alloc(1, { device })), home.subarray(1, 2)];
        return others.flatMap((other, index) => {
          const end = peer.subarray(0, 1);
          other.fill(10 + index);
          end.copyFrom(other);
          const [received] = end.read();
          end.fill(20 + index);
          other.copyFrom(end);
          return [received, ...other.read()];
        });
      };
      const owner = start('cuda', { SIM_DEVICES: '3' });
      const opener = who === 'the owner' ? owner : start('cuda', { SIM_DEVICES: '3' });
      expect(await opener.run(copyEachWay, await owner.run(offer, 7))).toEqual([10, 20, 11, 21, 12, 22, 13, 23]);
      expect(await owner.run(contents)).toEqual([23, 7]);
    },
  );

  test('a process that cannot see the GPU is told so', async () => {
    const token = ca.alloc(KiB, { shareable: true, device: 1 }).keep().share();
    await expect(start('cuda').run(open, token)).rejects.toThrow(/CUDA_VISIBLE_DEVICES/);
  });

  test('a driver without IPC gives its error, and the buffer stays usable', () => {
    sim.configure({ ipc: 0 });
    const buffer = ca.alloc(KiB, { shareable: true, zero: true });
    expect(thrownBy(() => buffer.share())).toMatchObject({ code: 'ERR_CUDA', cudaCode: 801 });
    expect(distinct(buffer.read())).toEqual([0]);
  });

  test.each([
    ['cuIpcOpenMemHandle_v2', 2],
    ['cuIpcOpenMemHandle_v2', 999],
    ['cuIpcCloseMemHandle', 999],
    ['cuIpcCloseMemHandle', 700],
  ])('nothing is lost when %s gives %i', async (name, code) => {
    const owner = start('cuda');
    const token = await owner.run(offer, 7);
    sim.failCall({ name, code });
    try {
      ca.openShared(token).free();
    } catch (error) {
      expect(error.code).toBe('ERR_CUDA');
    }
    ca.shutdown();
    await owner.run((_, kept) => kept.buffer.free());
    await vi.waitFor(async () => expect(await owner.run((ca) => ca.stats().reservedBytes)).toBe(0), { timeout: 5000 });
    expect([sim.faultFired(), sim.usage().contextRefs]).toEqual([true, 0]);
  });

  test("Python opens CUDA's handle, and its lock holds the memory", async () => {
    const [buffer, token] = shared(KiB, 7);
    const script = `
import base64, ctypes, fcntl, json, sys
token = json.loads(sys.argv[1])
lock = open(token["file"], "rb")
fcntl.flock(lock, fcntl.LOCK_SH)
assert lock.read(32).decode() == token["id"]
class Handle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]
cuda, context, pointer = ctypes.CDLL(sys.argv[2]), ctypes.c_void_p(), ctypes.c_uint64()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxPushCurrent_v2(context))
assert not cuda.cuIpcOpenMemHandle_v2(ctypes.byref(pointer), Handle.from_buffer_copy(base64.b64decode(token["handle"])), 1)
print("open", flush=True)
input()
first = ctypes.c_ubyte()
assert not cuda.cuMemcpyDtoH_v2(ctypes.byref(first), pointer, ctypes.c_size_t(1))
assert not cuda.cuIpcCloseMemHandle(pointer)
print(first.value)`;
    const python = run('python3', ['-c', script, JSON.stringify(token), `${sim.directory}/libcuda.so.1`]);
    await Promise.race([once(python.child.stdout, 'data'), python]);
    buffer.free();
    expect([ca.emptyCache(), ca.stats().pendingBytes]).toEqual([0, 2 * MiB]);
    python.child.stdin.end('\n');
    expect(await python).toMatchObject({ status: 0, stdout: 'open\n7\n' });
    await vi.waitFor(() => expect(ca.stats().reservedBytes).toBe(0), { timeout: 5000 });
  });
});

test('memory that an opener still has is pending, and is not called stranded', async () => {
  fresh({}, { limit: 100 * MiB });
  const [buffer, token] = shared(64 * MiB, 7);
  await start('cuda').run(open, token);
  buffer.free();
  expect(thrownBy(() => ca.alloc(64 * MiB))).toMatchObject({ strandedBytes: 0, stats: { pendingBytes: 64 * MiB } });
});
