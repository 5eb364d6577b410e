// The bugs that plant-bugs.js plants. Each names a statement and not a file, so code can move and be reformatted.
const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');

/** @type {[name: string, right: string, wrong: string, caughtBy: string][]} `caughtBy` is only tried first. */
const TABLE = [
  ['skip an event wait', 'device_->streamWaitEvent(waiter.handle(), *event);', '', 'test/streams'],
  ['skip a context push', 'run(api_.cuMemFree_v2,', 'cu::call(api_.cuMemFree_v2,', 'test/conformance'],
  [
    'skip set-access in an alias',
    'VirtualSource(request_.memory).map(block->address, backing.size, backing.handle->id);',
    '(request_.memory.map(block->address, backing.size, backing.handle->id), VirtualSource::Mapping{true, nullptr});',
    'test/pools/virtual-memory',
  ],
  [
    'skip the rollback of a failed stitch',
    'state->layout.makeFree(state->layout.lanes[piece->lane], piece);',
    '',
    'test/driver/faults',
  ],
  ['skip a merge', '= after && after->isFreeIn(lane.id);', '= false;', 'test/pools/random'],
  [
    'drop an alias under running work',
    'keepLatest(uses, {lane.stream, lane.stream->ticket()});',
    '',
    'test/pools/aliases',
  ],
  ['stitch a handle twice into one buffer', 'dropWhatRepeats(run, part);', '', 'test/pools/aliases'],
  ['ignore a second stream', 'if (block.uses || ', 'if (', 'test/streams/reuse'],
  [
    'reuse pinned memory during its copy',
    'addUse(pinned.block, open.stream, ticket)',
    'addUse(pinned.block, open.stream, 1)',
    'test/buffers',
  ],
  ['leak a handle', 'ignoringFatal([&] { memory_.releaseHandle(handle, size); });', '', 'test/lifetime/shutdown'],
  [
    'return from a write before it lands',
    'cu::call(api_.cuStreamSynchronize, toCudaStream(kDefaultStream));',
    '',
    'test/driver/driver',
  ],
  ['leave the capture mode alone', 'mode_ = kCaptureModeRelaxed', 'mode_ = 0', 'test/streams/capture'],
  ["trust a dead stream's handle", 'stream->orderBehindMarks();', '', 'test/integrations/c-api'],
  ['call the driver during exit', 'std::atexit(stopCalling);', 'if (false) stopCalling();', 'test/lifetime/shutdown'],
  [
    'release a handle that is still mapped elsewhere',
    'entry.handle->references > 1',
    'false',
    'test/pools/virtual-memory',
  ],
  [
    'close a stream under an operation',
    'if (opens_ == 0) finishClosing();',
    'finishClosing();',
    'test/streams/closing',
  ],
  [
    'wait for the device during a capture',
    'Captures::instance().watchUntilEnd(device_, *handle_);',
    '{}',
    'test/streams/closing',
  ],
  [
    "hand one session's block to another stream",
    'const std::optional<std::uint64_t> id = device->streamId(handle);',
    'const std::optional<std::uint64_t> id = 1;',
    'test/integrations/onnxruntime',
  ],
  [
    "drop a retaining pool's alias",
    'return !state.retaining && !state.handleInUse;',
    'return true;',
    'test/pools/aliases',
  ],
  [
    "close a retaining pool under another stream's replay",
    'replays.push_back({own, own->ticket()});',
    'own->ticket();',
    'test/streams/graphs',
  ],
  [
    'let a write overtake a copy to another device',
    'order(*from.stream, *to.stream);',
    'if (&to.device() == &from.device()) $&',
    'test/pools/peers',
  ],
  [
    'shut the peers out after wake()',
    'memory_->grantAccess(backing.address, backing.size);',
    'device->grantAccess(backing.address, backing.size);',
    'test/pools/peers',
  ],
  [
    'free a shared buffer under its opener',
    'throw InvalidState("another process has it open");',
    '{}',
    'test/buffers/sharing',
  ],
  [
    "share a busy stream's cache at once",
    'PendingList::Prepared entry(fencesOf(lane)); Block* chain = nullptr;',
    'PendingList::Prepared entry; Block* chain = nullptr;',
    'test/streams',
  ],
  [
    'share the rest of a block that work still uses',
    'restIsClean = restIsClean && (part->lane == kCleanLane ||',
    'restIsClean = restIsClean && (true ||',
    'test/streams/one-cache',
  ],
  ["show an opener a segment's old bytes", 'copies::clearPadding(buffer);', '{}', 'test/buffers/sharing'],
];

const BUGS = TABLE.map(([name, right, wrong, caughtBy]) => ({ name, right, wrong, caughtBy }));

/**
 * Finds the one place in a checkout's C++ that has this code, however it is spaced.
 * @type {(root: string, code: string) => { path: string, source: string, pattern: RegExp }}
 */
function locate(root, code) {
  const pattern = new RegExp(code.replace(/[.*+?^${}()|[\]\\]/g, '\\$&').replace(/ +/g, '\\s+'), 'g');
  const places = readdirSync(join(root, 'native'), { recursive: true, encoding: 'utf8' })
    .filter((name) => /\.(cpp|h)$/.test(name))
    .flatMap((name) => {
      const path = join(root, 'native', name);
      const source = readFileSync(path, 'utf8');
      return Array.from(source.matchAll(pattern), () => ({ path, source, pattern }));
    });
  if (places.length !== 1) throw new Error(`Expected native/ to have '${code}' once, found it ${places.length} times`);
  return places[0];
}

module.exports = { BUGS, locate };
