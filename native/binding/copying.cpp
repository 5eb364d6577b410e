// Copies and fills that JavaScript does not await.
#include <cstring>

#include "binding/contents.h"
#include "binding/glue.h"

namespace cuda_allocator::binding {
namespace {

// A pinned buffer's own reads and writes take their turn behind the copies that are queued.
std::uint8_t* settledBytes(const Buffer& pinned, Bytes offset) {
  copies::finishCopies(pinned);
  return static_cast<std::uint8_t*>(toPointer(pinned.block->address + offset));
}

bool isPinned(const Buffer& buffer) { return buffer.pool->role == ManagedPool::Role::Pinned; }

// (slot, offset, bytes)
void write(ThreadState& state, const Info& info) {
  const std::span<std::uint8_t> source = toSpan(info[2]);
  const Range range{idAt(info, 0), toBytes(info[1]), source.size()};
  const Buffer target = prepareWrite(state, range);
  if (!isPinned(target)) {
    copies::write(target, range.offset, source);
  } else if (!source.empty()) {
    std::memmove(settledBytes(target, range.offset), source.data(), source.size());
  }
  noteWritten(state, range);
}

void read(ThreadState& state, const Info& info) {
  const std::span<std::uint8_t> target = toSpan(info[2]);
  const Range range{idAt(info, 0), toBytes(info[1]), target.size()};
  const Buffer source = prepareRead(state, range);
  if (!isPinned(source)) return copies::read(source, range.offset, target);
  if (!target.empty()) std::memmove(target.data(), settledBytes(source, range.offset), target.size());
}

// (slot, offset, toDevice, pinned slot). It returns when done, and needs no view of the pinned memory.
void copyPinned(ThreadState& state, const Info& info) {
  const bool toDevice = flagAt(info, 2);
  const Range host{idAt(info, 3), 0, state.buffer(idAt(info, 3)).block->requested()};
  const Range device{idAt(info, 0), toBytes(info[1]), host.size};
  const Buffer buffer = toDevice ? prepareWrite(state, device) : prepareRead(state, device);
  const Buffer pinned = toDevice ? prepareRead(state, host) : prepareWrite(state, host);
  if (pinned.pool->backend.kind == buffer.pool->backend.kind) {
    const auto direction = toDevice ? copies::Direction::ToDevice : copies::Direction::ToHost;
    copies::wait(copies::queue(direction, buffer, device.offset, pinned, 0, host.size));
  } else {
    const std::span bytes(settledBytes(pinned, 0), host.size);
    toDevice ? copies::write(buffer, device.offset, bytes) : copies::read(buffer, device.offset, bytes);
  }
  noteWritten(state, toDevice ? device : host);
}

// (slot, byte, offset, length)
void fill(ThreadState& state, const Info& info) {
  const Range range{idAt(info, 0), toBytes(info[2]), toBytes(info[3]), true};
  copies::fill(prepareWrite(state, range), static_cast<std::uint8_t>(idAt(info, 1)), range.offset, range.size);
  noteWritten(state, range);
}

// (slot, offset, source slot, source offset, length)
void copy(ThreadState& state, const Info& info) {
  const Range to{idAt(info, 0), toBytes(info[1]), toBytes(info[4]), true};
  const Range from{idAt(info, 2), toBytes(info[3]), to.size, true};
  const Buffer target = prepareWrite(state, to);
  copies::copy(target, to.offset, prepareRead(state, from), from.offset, to.size);
  noteWritten(state, to);
}

}  // namespace

void exportCopying(Exports& exports) {
  exports.add<write>("write");
  exports.add<read>("read");
  exports.add<copyPinned>("copyPinned");
  exports.add<fill>("fill");
  exports.add<copy>("copy");
}

}  // namespace cuda_allocator::binding
