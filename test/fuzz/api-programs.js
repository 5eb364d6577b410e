// Random programs over the whole public API, as plain data. api-values.js makes their arguments, and api-model.js
// runs them. A step is [member, receiver, ...arguments], or one of the tricks that a program can play between calls.
const fc = require('fast-check');
const { ODD, VIEW_TYPES, BACKINGS } = require('./api-values.js');

const MiB = 2 ** 20;
const pickOf = (...values) => fc.noBias(fc.constantFrom(...values));
const index = fc.noBias(fc.nat(7));
const weighted = (...pairs) => fc.oneof(...pairs.map(([weight, arbitrary]) => ({ weight, arbitrary })));
const tagged = (tag, ...parts) => fc.tuple(fc.constant(tag), ...parts);
const is = (...values) => tagged('is', pickOf(...values));
const nothing = fc.constant(['odd', 'undefined']);
const odd = tagged('odd', pickOf(...Object.keys(ODD)));
const held = (...kinds) => tagged('held', pickOf(...kinds), index);
const KINDS = ['DeviceBuffer', 'PinnedBuffer', 'Stream', 'Allocator', 'token', 'sharedToken', 'Recording'];

/** `mischief` is the steps that an argument takes when the package runs its code. */
function callsWith(mischief) {
  const hostile = weighted(
    [4, odd],
    [2, held(...KINDS)],
    [2, tagged('forged', pickOf('proxy', 'heir', 'prototype', 'lookalike'), held(...KINDS), mischief)],
    [1, tagged('coercible', mischief)],
  );
  const mostly = (usual) => weighted([9, usual], [1, hostile]);
  const optional = (usual) => mostly(weighted([1, nothing], [2, usual]));
  const object = (fields, requiredKeys = []) =>
    tagged(
      'object',
      pickOf('plain', 'getters', 'inherited', 'proxy'),
      fc.constant(Object.keys(fields)),
      fc
        .subarray(Object.keys(fields), { maxLength: Math.min(3, Object.keys(fields).length) })
        .map((keys) => [...keys, ...requiredKeys]),
      fc.record(Object.fromEntries(Object.entries(fields).map(([key, value]) => [key, mostly(value)]))),
      mischief,
    ).map(([tag, style, known, keys, all, steps]) => [
      tag,
      style,
      known,
      Object.fromEntries(keys.map((key) => [key, all[key]])),
      steps,
    ]);

  const size = mostly(weighted([8, is(0, 1, 64, 64, 256, 4096, '1.5k')], [1, is(MiB + 1, '2MiB', '3 MiB', '1PiB')]));
  const device = is(0, 0, 0, 1);
  const offset = is(0, 0, 0, 1, 8, 64);
  const stream = held('Stream');
  const plainView = tagged(
    'view',
    pickOf(...Object.keys(VIEW_TYPES)),
    pickOf(0, 8, 8, 64, 256),
    pickOf(...Object.keys(BACKINGS)),
  );
  const view = weighted([4, plainView], [1, tagged('pinnedView', index, pickOf(0, 1, 8), pickOf(0, 8, 64))]).chain(
    (plain) => weighted([5, fc.constant(plain)], [1, tagged('lying', fc.constant(plain), lie(mischief))]),
  );
  const hostData = weighted([2, view], [1, held('PinnedBuffer')]);
  const threshold = is('off', '2MiB', '16MiB');
  const options = object({
    device,
    splitThreshold: threshold,
    recycleThreshold: threshold,
    limit: is('off', '50%', '2MiB', '4MiB'),
    maxCached: is('off', 0, '2MiB'),
    headroom: is('off', '2MiB', '250MiB'),
    pinnedLimit: is('50%', 0, '2MiB'),
    idleTimeout: is('off', 1),
    sleepAfter: is('off', 0, 1, Infinity),
    backend: is('auto', 'cuda', 'host'),
    virtualMemory: is('auto', true, false),
    peers: is('all', [], [0], [1], [1, 0, 1], [2], ['1']),
    retain: is(true, false),
    collect: is(true, false, 'all'),
    captureStacks: is(true, false),
    onPressure: tagged('function', mischief, nothing, fc.constant('returns')),
  });
  const allocFields = {
    device,
    stream,
    zero: is(true, false),
    maxByteLength: is(4096, '4MiB'),
    shareable: is(true, false),
    label: is('', 'weights', 'a,"b"\n\0\ud800'),
  };
  const allocation = [size, optional(object(allocFields))];
  const signal = tagged('signal', pickOf(false, false, true));
  const queued = [size, optional(object({ ...allocFields, signal }))];
  const file = is('trace.csv', 'snapshot.json', 'missing/folder');
  // Its file is one that the program made, or none: every other text here is a name in the fuzzer's own folder.
  const alteredToken = object(
    {
      file: weighted([5, tagged('sharedField', pickOf('file'), index)], [1, file]),
      id: weighted([5, tagged('sharedField', pickOf('id'), index)], [1, is('0'.repeat(32), '\0'.repeat(32))]),
      byteLength: is(0, 2 ** 40),
      handle: tagged('sharedField', pickOf('handle'), index),
      backend: is('cuda', 'host'),
      transferId: tagged('transferId', index),
      processId: is(1),
    },
    ['file', 'id'],
  );
  const batch = mostly(weighted([3, hostData], [1, object({ x: hostData, y: hostData }, ['x'])]));
  const result = weighted([1, nothing], [2, held('DeviceBuffer', 'PinnedBuffer')], [2, hostile]);
  const none = (...names) => Object.fromEntries(names.map((name) => [name, []]));
  const ofPools = none('compact', 'emptyCache', 'emptyCacheAsync', 'freeAll', 'liveBuffers');
  const ofBuffers = none('ptr', 'address', 'byteLength', 'backend', 'freed', 'free', 'keep', 'dispose', 'inspect');
  const forgery = [hostile, hostile, hostile];

  const table = {
    '': {
      ...ofPools,
      ...none('devices', 'pinnedStats', 'shutdown'),
      alloc: allocation,
      allocAsync: queued,
      allocPinned: [size],
      free: [mostly(held('DeviceBuffer', 'PinnedBuffer'))],
      claim: [
        mostly(
          weighted(
            [2, held('token')],
            [
              1,
              object({ transferId: tagged('transferId', index), processId: is(1), label: is('x'), file }, [
                'transferId',
              ]),
            ],
          ),
        ),
      ],
      openShared: [mostly(weighted([1, held('sharedToken')], [1, alteredToken])), optional(object({ device }))],
      configure: [mostly(options)],
      stats: [optional(device)],
      resetPeakStats: [optional(device)],
      summary: [optional(device)],
      snapshot: [optional(file)],
      record: [mostly(file)],
      scope: [
        mostly(tagged('function', mischief, result, pickOf('returns', 'resolves', 'thenable'))),
        optional(object({ emptyCache: is(true, false) })),
      ],
      unscoped: [mostly(tagged('function', mischief, result, pickOf('returns', 'resolves', 'thenable')))],
      withContext: [mostly(tagged('function', mischief, result, pickOf('returns'))), optional(object({ device }))],
      prefetch: [
        mostly(
          tagged(
            'batches',
            pickOf('array', 'generator', 'async', 'iterator'),
            fc.array(batch, { maxLength: 4 }),
            mischief,
          ),
        ),
        optional(object({ depth: is(1, 2), stream })),
      ],
    },
    'Allocator.': { new: [optional(options)], extend: [optional(options)] },
    'Allocator#': {
      ...ofPools,
      ...none('stats', 'resetPeakStats', 'summary', 'asleep', 'sleep', 'wake', 'close', 'dispose'),
      use: [
        mostly(tagged('function', mischief, result, pickOf('returns', 'resolves', 'thenable'))),
        optional(object({ signal })),
      ],
      alloc: allocation,
      allocAsync: queued,
      free: [mostly(held('DeviceBuffer'))],
      configure: [mostly(options)],
      snapshot: [optional(file)],
    },
    'DeviceBuffer.': { new: forgery, of: forgery },
    'DeviceBuffer#': {
      ...ofBuffers,
      ...none('device', 'transfer', 'share', 'maxByteLength'),
      resize: [size],
      write: [mostly(view), optional(offset)],
      read: [optional(view), optional(offset)],
      subarray: [optional(is(0, 1, 8, -64)), optional(is(8, 64, 256, -1))],
      fill: [mostly(is(0, 7, 255)), optional(offset), optional(is(8, 64))],
      copyFrom: [
        mostly(held('DeviceBuffer')),
        optional(object({ offset, sourceOffset: offset, byteLength: is(0, 1, 32) })),
      ],
      writeAsync: [mostly(hostData), optional(offset)],
      readAsync: [optional(hostData), optional(offset)],
      recordStream: [mostly(stream)],
    },
    'PinnedBuffer.': { new: forgery, of: forgery },
    'PinnedBuffer#': {
      ...ofBuffers,
      bytes: [],
      write: [mostly(plainView), optional(offset)],
      read: [optional(plainView), optional(offset)],
    },
    'Stream.': {
      new: [optional(object({ device })), hostile, hostile],
      extend: [optional(object({ device }))],
      from: [mostly(weighted([1, is(0, 1)], [2, fc.constant(['foreignHandle'])])), optional(object({ device }))],
    },
    'Stream#': {
      ...none('handle', 'device', 'backend', 'closed', 'synchronize', 'close', 'dispose'),
      wait: [mostly(stream)],
    },
    'Recording#': none('stop', 'dispose'),
  };
  return Object.fromEntries(
    Object.entries(table).flatMap(([owner, members]) =>
      Object.entries(members).map(([name, parameters]) => [
        owner + name,
        tagged(owner + name, owner.endsWith('#') ? mostly(held(owner.slice(0, -1))) : nothing, ...parameters),
      ]),
    ),
  );
}

/** A property, what it will claim to be, and what its getter does first. */
function lie(mischief) {
  return fc.tuple(
    pickOf('byteLength', 'byteLength', 'byteOffset', 'buffer', 'bytes', 'backend', 'device', 'freed'),
    weighted([2, odd], [2, is(-1, 1, 4096, 0.5, 'host', 'cuda', 'length')], [1, tagged('coercible', mischief)]),
    mischief,
  );
}

function stepsWith(mischief, ...extra) {
  const calls = callsWith(mischief);
  const anyOf = (...names) => fc.oneof(...names.map((name) => calls[name]));
  const copies = ['write', 'read', 'copyFrom', 'writeAsync', 'readAsync', 'readAsync', 'subarray', 'resize'];
  const step = weighted(
    [12, anyOf(...Object.keys(calls))],
    [6, anyOf('alloc', 'alloc', 'allocPinned', 'Allocator#alloc')],
    [7, anyOf(...copies.map((name) => `DeviceBuffer#${name}`))],
    [3, anyOf('Allocator.new', 'Stream.new', 'configure', 'scope', 'prefetch', 'DeviceBuffer#transfer', 'claim')],
    [1, anyOf('Allocator#sleep', 'Allocator#wake', 'Allocator#wake', 'Allocator#use')],
    [1, tagged('sleepy', held('Allocator'), pickOf(0, 1, Infinity))],
    [2, anyOf('allocAsync', 'Allocator#allocAsync')],
    [1, tagged('offer', held('Allocator', 'nothing'), pickOf(0, 64, 4096), held('Stream', 'nothing'))],
    [2, anyOf('openShared', 'openShared', 'DeviceBuffer#share')],
    [2, tagged('spoil', index, pickOf('detach', 'shrink', 'grow'))],
    [2, tagged('lie', held('DeviceBuffer', 'PinnedBuffer', 'Stream', 'Allocator'), lie(mischief))],
    // A move is rare, as it costs several full collections.
    [1, weighted([1, tagged('move', index, pickOf(false, true))], [3, tagged('drop', held(...KINDS.slice(0, 2)))])],
    [1, tagged('squeeze', held('Allocator', 'nothing'), mischief)],
    [1, tagged('gaps', held('Allocator', 'nothing'), held('Stream', 'nothing'))],
    [1, tagged('subscribe', mischief)],
    ...extra,
  );
  const ending = anyOf('free', 'freeAll', 'shutdown', 'Allocator#close', 'Stream#close', 'DeviceBuffer#transfer');
  return { calls, step, mischief: fc.array(weighted([4, step], [4, ending], [1, tagged('throw')]), { maxLength: 2 }) };
}

const inner = stepsWith(stepsWith(fc.constant([])).mischief);
const { calls, step } = stepsWith(
  inner.mischief,
  [2, tagged('turn')],
  [1, tagged('settle', pickOf(false, false, false, false, true))],
);

module.exports = { MEMBERS: Object.keys(calls), programs: fc.array(step, { maxLength: 60, size: 'max' }) };
