#include "binding/contents.h"

#include <cstring>

#include "runtime/errors.h"

namespace cuda_allocator::binding {
namespace {

void defineUpTo(ThreadState& state, const Range& range, const Buffer& buffer, Bytes end) {
  state.noteAddressRead();
  Slot& slot = state.slots.at(range.slot);
  if (slot.handedOut()) return;
  if (buffer.pool->role == ManagedPool::Role::Pinned) {
    if (end > slot.defined) std::memset(toPointer(buffer.block->address + slot.defined), 0, end - slot.defined);
  } else if (buffer.pool->streamOf(buffer.block)->capturing()) {
    if (!range.mayJoinGraph) throw captureError();
    // The graph gets the address. A fill would join it, and wipe the buffer at every replay.
    return slot.handOut(state.addressEpoch);
  } else if (end > slot.defined) {
    copies::zeroUnwritten(buffer, slot.defined, end - slot.defined);
  }
  slot.defined = std::max(slot.defined, end);
}

}  // namespace

Buffer prepareRead(ThreadState& state, const Range& range) {
  Buffer buffer = state.buffer(range.slot);
  copies::checkRange(buffer, range.offset, range.size);
  if (range.size > 0) defineUpTo(state, range, buffer, range.offset + range.size);
  return buffer;
}

Buffer prepareWrite(ThreadState& state, const Range& range) {
  Buffer buffer = state.buffer(range.slot);
  copies::checkRange(buffer, range.offset, range.size);
  if (state.isReadByRun(buffer.block, {range.offset, range.size}))
    throw InvalidState(
        "These bytes are an input of a run. Await the run before you change them, or use another buffer.");
  if (range.size > 0) defineUpTo(state, range, buffer, range.offset);
  return buffer;
}

void noteWritten(ThreadState& state, const Range& range) {
  Bytes& defined = state.slots.at(range.slot).defined;
  if (range.size > 0) defined = std::max(defined, range.offset + range.size);
}

}  // namespace cuda_allocator::binding
