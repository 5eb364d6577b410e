import { AsyncResource } from 'node:async_hooks';
import { createRequire } from 'node:module';
import { beforeEach, describe, expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const {
  ca,
  sim,
  KiB,
  MiB,
  GiB,
  fresh,
  thrownBy,
  turn,
  gc,
  collectUntil,
  inProcess,
} = require('../support/lifetimes.js');

beforeEach(() => fresh({ capacity: GiB }));

const freed = (buffers) => buffers.map((buffer) => buffer.freed);

function heldBytes() {
  ca.emptyCache();
  return sim.usage().bytes + sim.usage().pinnedBytes;
}

describe('what a scope frees', () => {
  const allocateEveryKind = (pool) => [
    ca.alloc(MiB),
    ca.alloc(MiB, { device: 1 }),
    ca.allocPinned(KiB),
    pool.alloc(MiB),
    ca.alloc(0),
    ca.claim(ca.alloc(MiB).transfer()),
  ];

  test.each([
    ['returns', (use) => ca.scope(() => void use(), { emptyCache: true })],
    ['resolves', (use) => ca.scope(() => turn().then(() => void use()), { emptyCache: true })],
    ['throws', (use) => expect(() => ca.scope(() => use().missing(), { emptyCache: true })).toThrow(/missing/)],
    [
      'rejects',
      (use) =>
        expect(ca.scope(() => turn().then(() => use().missing()), { emptyCache: true })).rejects.toThrow(/missing/),
    ],
  ])('every kind of buffer, when its function %s', async (_, run) => {
    const pool = new ca.Allocator();
    const buffers = [];
    await run(() => buffers.push(...allocateEveryKind(pool)));
    expect(freed(buffers)).toEqual(Array(6).fill(true));
    expect([sim.usage(0).bytes, sim.usage(1).bytes, sim.usage().pinnedBytes]).toEqual([0, 0, 0]);
    pool.close();
  });

  test('nothing from before it, and the cache only when asked', () => {
    const before = ca.alloc(64 * MiB);
    ca.scope(() => void ca.alloc(64 * MiB));
    expect(before.freed).toBe(false);
    expect(sim.usage().bytes).toBeGreaterThanOrEqual(128 * MiB);
  });

  test('nothing twice, whatever happened to it inside', () => {
    const token = ca.scope(
      () => {
        const pool = new ca.Allocator();
        pool.alloc(MiB);
        pool.close();
        ca.alloc(MiB);
        ca.shutdown();
        ca.alloc(MiB).free();
        return ca.alloc(64 * MiB).transfer();
      },
      { emptyCache: true },
    );
    expect(sim.usage().bytes).toBe(64 * MiB);
    ca.claim(token).free();
    expect(heldBytes()).toBe(0);
  });

  test('every one of thousands, some freed by hand', () => {
    ca.scope(() => {
      for (let i = 0; i < 5000; i++) {
        const buffer = ca.alloc(KiB);
        if (i % 3 === 0) buffer.free();
      }
    });
    expect(heldBytes()).toBe(0);
    expect(ca.stats()).toMatchObject({ frees: 5000, collected: 0 });
  });

  test('bad arguments throw before anything runs', () => {
    expect(() => ca.scope(1)).toThrow(TypeError);
    expect(() => ca.scope(() => expect.unreachable(), { emptyCach: true })).toThrow(/emptyCach/);
    expect(() => ca.scope(() => expect.unreachable(), { emptyCache: 1 })).toThrow(TypeError);
  });
});

describe('what a scope spares', () => {
  class Model {
    constructor(weights) {
      this.weights = weights;
    }
  }
  const cycle = (buffer) => {
    const node = { buffer };
    node.self = node;
    return node;
  };
  const chain = (buffer) => Array.from({ length: 50_000 }).reduce((next) => ({ next }), buffer);
  const numbers = () => Array.from({ length: 5000 }, (_, index) => index / 3);
  const throwing = { get: () => expect.unreachable() };
  const revoked = () => {
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    return proxy;
  };

  test.each([
    ['itself', (buffer) => buffer, true],
    ['in nested arrays', (buffer) => [1, [null, buffer]], true],
    ['after many numbers', (buffer) => [...numbers(), { buffer }], true],
    ['as a property of a long array', (buffer) => Object.assign(numbers(), { buffer }), true],
    ['under a symbol of a long array', (buffer) => Object.assign(numbers(), { [Symbol('b')]: buffer }), true],
    ['at the end of the longest sparse array', (buffer) => Object.assign([], { [2 ** 32 - 2]: buffer }), true],
    ['after an element that throws', (buffer) => Object.defineProperty([...numbers(), buffer], 0, throwing), true],
    ['as a map key', (buffer) => new Map([[buffer, 1]]), true],
    ['as a map value', (buffer) => new Map([[1, { buffer }]]), true],
    ['in a set', (buffer) => new Set([buffer]), true],
    ['in a class instance', (buffer) => new Model(buffer), true],
    ['under a symbol', (buffer) => ({ [Symbol('weights')]: buffer }), true],
    ['as a property of a function', (buffer) => Object.assign(() => {}, { buffer }), true],
    ['as a property of another buffer', (buffer) => Object.assign(ca.alloc(0), { gradient: buffer }), true],
    ['in a cycle', cycle, true],
    ['deeper than the stack', chain, true],
    ['behind a proxy', (buffer) => new Proxy({ buffer }, {}), true],
    ['beside a revoked proxy', (buffer) => [revoked(), { buffer }], true],
    ['in a closure', (buffer) => () => buffer, false],
    ['behind a getter', (buffer) => Object.defineProperty({}, 'b', { enumerable: true, get: () => buffer }), false],
    ['in a hidden property', (buffer) => Object.defineProperty({}, 'b', { value: buffer }), false],
    ['on a prototype', (buffer) => Object.create({ buffer }), false],
  ])('a result with the buffer %s', (_, wrap, spared) => {
    let buffers;
    ca.scope(() => {
      buffers = [ca.alloc(MiB), ca.alloc(MiB)];
      return wrap(buffers[0]);
    });
    expect(freed(buffers)).toEqual([!spared, true]);
  });

  test('nothing, if reading its result throws', () => {
    const strict = (target) => new Proxy(target, { get: (_, key) => expect.unreachable(`no ${String(key)}`) });
    expect(thrownBy(() => ca.scope(() => strict({ buffer: ca.alloc(MiB) }))).message).toMatch(/no then/);
    expect(heldBytes()).toBe(0);
  });

  test('a result passes to the enclosing scope, and keep() outlasts them all', async () => {
    let passed;
    let kept;
    await ca.scope(async () => {
      passed = await ca.scope(async () => {
        await turn();
        return ca.scope(() => {
          kept = ca.alloc(MiB).keep();
          return ca.alloc(MiB);
        });
      });
      expect(passed.freed).toBe(false);
    });
    expect(freed([passed, kept])).toEqual([true, false]);
  });

  test("an inner scope's private pool is emptied by the enclosing round", () => {
    const pool = new ca.Allocator();
    ca.scope(() => void ca.scope(() => pool.alloc(64 * MiB)), { emptyCache: true });
    expect(sim.usage().bytes).toBe(0);
    pool.close();
  });

  test('a kept buffer can be collected while its scope is still open', () => {
    ca.scope(() => {
      for (let i = 0; i < 40; i++) ca.alloc(64 * MiB).keep();
    });
    expect(ca.stats()).toMatchObject({ allocs: 40, ooms: 0 });
  });
});

describe('scopes in time', () => {
  function gate() {
    let open;
    const opened = new Promise((resolve) => {
      open = resolve;
    });
    return { open, opened };
  }

  test('overlapping ones free only their own', async () => {
    const gates = [gate(), gate()];
    const buffers = [[], []];
    const running = gates.map(({ opened }, i) =>
      ca.scope(async () => {
        buffers[i].push(ca.alloc(MiB));
        await turn();
        buffers[i].push(ca.alloc(MiB));
        await opened;
        buffers[i].push(ca.alloc(MiB));
      }),
    );
    await turn();
    const outside = ca.alloc(MiB);
    gates[0].open();
    await running[0];
    expect(buffers.map(freed)).toEqual([
      [true, true, true],
      [false, false],
    ]);
    gates[1].open();
    await running[1];
    expect(freed([...buffers[1], outside])).toEqual([true, true, true, false]);
  });

  test('a late callback belongs to no scope, not even an open enclosing one', async () => {
    let late;
    await ca.scope(async () => {
      ca.scope(() => {
        late = turn().then(() => ca.alloc(MiB));
      });
      await late;
    });
    expect((await late).freed).toBe(false);
  });

  test('a callback from before any scope is not adopted by one that is open', async () => {
    const early = turn().then(() => ca.alloc(MiB));
    await ca.scope(async () => void (await early));
    expect((await early).freed).toBe(false);
  });

  test('a bound callback belongs to the scope that bound it, whichever one calls it', () => {
    const outside = AsyncResource.bind(() => ca.alloc(MiB));
    const buffers = [];
    ca.scope(() => {
      const outer = AsyncResource.bind(() => ca.alloc(MiB));
      ca.scope(() => void buffers.push(outside(), outer(), ca.alloc(MiB)));
      expect(freed(buffers)).toEqual([false, false, true]);
    });
    expect(freed(buffers)).toEqual([false, true, true]);
  });

  test('one that outlives its parent still frees its own, and its result belongs to nobody', async () => {
    let inner;
    let scratch;
    ca.scope(() => {
      inner = ca.scope(async () => {
        await turn();
        scratch = ca.alloc(MiB);
        return ca.alloc(MiB);
      });
    });
    const result = await inner;
    expect(freed([scratch, result])).toEqual([true, false]);
  });

  test('a timer that outlives a scope does not keep its result alive', async () => {
    let timer;
    const run = () =>
      void ca.scope(() => {
        timer = setTimeout(() => {}, 3_600_000);
        return ca.alloc(64 * MiB);
      });
    run();
    await collectUntil(() => heldBytes() === 0);
    clearTimeout(timer);
    expect(ca.stats().collected).toBe(1);
  });

  test('an async round waits for the GPU without blocking the event loop', async () => {
    const stream = new ca.Stream();
    sim.hold(stream.handle);
    const round = ca.scope(async () => ca.alloc(64 * MiB, { stream }).fill(1), { emptyCache: true });
    await turn();
    expect(sim.usage().bytes).toBe(64 * MiB);
    sim.release(stream.handle);
    await round;
    expect(sim.usage().bytes).toBe(0);
  });

  test('promises are tracked only while one is open', () => {
    const tracked = inProcess(async () => {
      const isTracked = () => Object.getOwnPropertySymbols(Promise.resolve()).length > 0;
      ca.alloc(MiB).free();
      const before = isTracked();
      await ca.scope(turn);
      await turn();
      return [before, isTracked()];
    });
    expect(tracked).toEqual([false, false]);
  });
});

describe.each([
  [
    'a generator',
    function* (step) {
      for (let i = 0; i < 3; i++) yield step(i);
      return ca.alloc(KiB);
    },
  ],
  [
    'an async generator',
    async function* (step) {
      for (let i = 0; i < 3; i++) yield await turn().then(() => step(i));
      return ca.alloc(KiB);
    },
  ],
])('a scope around %s', (_, generate) => {
  let scratch;
  const step = () => void scratch.push(ca.alloc(MiB));
  const start = (each, options) => ca.scope(() => generate(each), options);
  beforeEach(() => {
    scratch = [];
  });

  test("frees its buffers at the end, but not what it yields or returns, nor its consumer's", async () => {
    const steps = start(() => step() ?? { output: ca.alloc(KiB) });
    const others = [];
    for (let i = 0; i < 3; i++) others.push((await steps.next()).value.output, ca.alloc(KiB));
    expect(freed(scratch)).toEqual([false, false, false]);
    others.push((await steps.next()).value);
    expect(freed(scratch)).toEqual([true, true, true]);
    expect(freed(others)).toEqual(Array(7).fill(false));
    expect(await steps.next()).toEqual({ done: true, value: undefined });
  });

  test('ends when its loop is left, and can empty the cache', async () => {
    for await (const _ of start(step, { emptyCache: true })) break;
    expect([freed(scratch), sim.usage().bytes]).toEqual([[true], 0]);
  });

  test('ends when it throws, or is closed before its first step', async () => {
    await expect(async () => start(() => step().missing).next()).rejects.toThrow(/missing/);
    await ca.scope(() => step() ?? generate(step)).return();
    expect(freed(scratch)).toEqual([true, true]);
  });

  test('passes what it yields to the enclosing scope', async () => {
    await ca.scope(async () => {
      for await (const buffer of start(() => ca.alloc(KiB))) scratch.push(buffer);
      expect(freed(scratch)).toEqual([false, false, false]);
    });
    expect(freed(scratch)).toEqual([true, true, true]);
  });

  test('leaves its buffers to the collector if it is dropped, and is then no longer open', async () => {
    const { scopes } = require('../../dist/lifetime/active-scopes.js');
    await start(() => void ca.alloc(MiB)).next();
    expect(scopes.open).toBe(1);
    await collectUntil(() => heldBytes() === 0 && scopes.open === 0);
    expect(ca.stats().collected).toBe(1);
  });
});

describe('unscoped', () => {
  test('leaves every enclosing scope, until it returns or throws', () => {
    const buffers = [];
    const inner = () => {
      buffers.push(ca.unscoped(() => ca.allocPinned(KiB)));
      buffers.push(ca.unscoped(() => ca.scope(() => ca.alloc(KiB))));
      ca.unscoped(() => ca.scope(() => void buffers.push(ca.alloc(KiB))));
      expect(() => ca.unscoped(() => buffers.missing())).toThrow(/missing/);
      buffers.push(ca.alloc(KiB));
    };
    ca.scope(() => ca.scope(inner));
    expect(freed(buffers)).toEqual([false, false, true, true]);
  });

  test('needs a function, and no scope', () => {
    expect(() => ca.unscoped(1)).toThrow(/Expected fn to be a function/);
    expect(ca.unscoped(() => 7)).toBe(7);
  });

  test.each([
    ['without it, the first request frees every result of a batch', (start) => start(), [0, true, true, true]],
    ["with it, each request gets its own result from the manual's batcher", ca.unscoped, [0, 1, 2, 3]],
  ])('%s', async (_, wrap, expected) => {
    const waiting = [];
    const copyOf = ({ input }) => {
      const output = ca.alloc(1);
      output.copyFrom(input);
      return output;
    };
    const runBatch = () => {
      const batch = waiting.splice(0);
      const outputs = ca.scope(() => batch.map(copyOf));
      for (const [index, { resolve }] of batch.entries()) resolve(outputs[index]);
    };
    const handle = async (id) => {
      const input = ca.alloc(1);
      input.fill(id);
      if (waiting.length === 0) wrap(() => setTimeout(runBatch, 1));
      const output = await new Promise((resolve) => waiting.push({ input, resolve }));
      if (id > 0) await turn();
      if (output.freed) return true;
      const [byte] = output.read();
      output.free();
      return byte;
    };
    expect(await Promise.all([0, 1, 2, 3].map((id) => ca.scope(() => handle(id))))).toEqual(expected);
    expect(heldBytes()).toBe(0);
  });
});

test("500 rounds of varying size each end at 0, and the process's own memory stays flat", () => {
  const { worst, heapGrowth, residentGrowth } = inProcess(async () => {
    fresh({ capacity: 8 * GiB });
    let worst = 0;
    const rounds = async () => {
      for (let round = 0; round < 500; round++) {
        const work = () => {
          for (let i = 0; i <= round % 23; i++)
            ca.alloc((((round * 7919 + i * 104_729) % 50_000) + 1) * (i % 2 ? KiB : 8), { label: `${round}` });
        };
        await ca.scope(round % 2 ? work : async () => work(), { emptyCache: true });
        worst = Math.max(worst, sim.usage().bytes);
      }
      gc();
      return process.memoryUsage();
    };
    const before = await rounds();
    const after = await rounds();
    return { worst, heapGrowth: after.heapUsed - before.heapUsed, residentGrowth: after.rss - before.rss };
  });
  expect(worst).toBe(0);
  expect(heapGrowth).toBeLessThan(MiB);
  expect(residentGrowth).toBeLessThan(24 * MiB);
});
