#include "core/relocate/relocation.h"

#include <thread>

#include "core/policy/shortage.h"
#include "core/release/eviction.h"
#include "core/support/errors.h"

namespace cuda_allocator {
namespace {

std::shared_ptr<Device> begin(PoolState& state) {
  if (!state.memory) throw PoolClosed();
  std::shared_ptr<Device> device = state.layout.lanes[kDefaultLane].stream->device().shared_from_this();
  state.misses++;
  return device;
}

std::unique_ptr<Displacement> layOut(const std::vector<Extent>& live, HostCopy copy) {
  auto displaced = std::make_unique<Displacement>(Displacement{.copy = std::move(copy)});
  std::uint8_t* next = displaced->copy.bytes.get();
  for (const Extent& extent : live) displaced->saved.push_back({extent, std::exchange(next, next + extent.size)});
  return displaced;
}

// Since they were saved, the handle may have been cut down, and an alias may have gone with its buffer.
std::vector<Displacement::Saved> toWriteBack(const Backing& backing) {
  std::vector<Displacement::Saved> parts;
  for (const Displacement::Saved& saved : backing.handle->displaced->saved) {
    for (const Extent& part : liveBytesOf(backing, {backing.address, backing.size}, {saved}))
      parts.push_back({part, saved.bytes + (part.address - saved.address)});
  }
  return parts;
}

}  // namespace

std::vector<Extent> liveBytesOf(const Backing& backing, Extent part, const std::vector<Extent>& live) {
  std::vector<Extent> parts = partsWithin(live, part);
  for (const AliasMapping& mapping : backing.handle->aliases) {
    const Extent inAlias{mapping.block->address + (part.address - backing.address), part.size};
    std::ranges::copy(partsWithin(live, inAlias), std::back_inserter(parts));
  }
  return parts;
}

std::vector<Extent> liveExtents(const PoolState& state) {
  std::vector<Extent> blocks;
  state.layout.nodes.forEachInUse([&](const Block& block) {
    if (block.state == BlockState::Live && block.size > 0) blocks.push_back({block.address, block.size});
  });
  std::ranges::sort(blocks, {}, &Extent::address);
  std::vector<Extent> merged;
  for (const Extent& block : blocks) appendMerging(merged, block);
  return merged;
}

Relocation::Relocation(Guarded<PoolState>& state, Releaser& releaser, PoolOwner& owner)
    : state(state), releaser(releaser), device(begin(*state.lock())), owner_(owner) {
  memory_ = state.lock()->memory.get();
}

std::unique_ptr<Displacement> Relocation::save(const std::vector<Extent>& live) {
  std::unique_ptr<Displacement> displaced = layOut(live, pageableCopy(totalSize(live)));
  copy(*displaced, displaced->saved, false);
  displaced->filled = !live.empty();
  return displaced;
}

void Relocation::startSaving(const Backing& backing, const std::vector<Extent>& live) {
  HostCopy host = mayPin_ && !live.empty() ? owner_.pinnedCopy(totalSize(live)) : HostCopy();
  mayPin_ = mayPin_ && (host.bytes || live.empty());
  std::unique_ptr<Displacement> next = layOut(live, host.bytes ? std::move(host) : pageableCopy(totalSize(live)));
  Displacement& displaced = *next;
  if (backing.handle->displaced) finishCopy(*backing.handle->displaced);
  {
    const auto locked = state.lock();
    backing.handle->displaced.swap(next);
  }
  copy(displaced, displaced.saved, false);
}

void Relocation::finishSaving(const Backing& backing) {
  finishCopy(*backing.handle->displaced);
  backing.handle->displaced->filled = true;
  release(backing);
}

// A pinned copy is only queued.
void Relocation::copy(Displacement& displaced, const std::vector<Displacement::Saved>& parts, bool toDevice) {
  if (parts.empty()) return;
  if (!displaced.copy.pinned) {
    if (device->capturing(kDefaultStream)) throw captureError();
    for (const Displacement::Saved& part : parts)
      toDevice ? device->write(part.address, part.bytes, part.size) : device->read(part.bytes, part.address, part.size);
    return;
  }
  if (!stream_) stream_ = Stream::create(device);
  const auto noteEnd = [&](Displacement* /*displaced*/) noexcept {
    displaced.copyingOn = stream_;
    displaced.copyEnds = stream_->ticket();
    stream_->mark();
  };
  const std::unique_ptr<Displacement, decltype(noteEnd)> howeverItEnds(&displaced, noteEnd);
  const StreamHandle handle = *stream_->handle();
  for (const Displacement::Saved& part : parts) {
    const auto host = reinterpret_cast<Address>(part.bytes);
    toDevice ? device->queueWrite(part.address, host, part.size, handle)
             : device->queueRead(host, part.address, part.size, handle);
  }
}

void Relocation::finishCopy(Displacement& displaced) {
  if (!displaced.copyingOn) return;
  if (!displaced.copyingOn->waitUntil(displaced.copyEnds)) displaced.copyingOn->markOrThrow();
  if (!displaced.copyingOn->waitUntil(displaced.copyEnds)) throw captureError();
  if (const std::optional<BackendError> failure = std::exchange(displaced.copyingOn, nullptr)->failure())
    throw *failure;
}

void Relocation::forEachBacking(const std::function<void(const Backing&)>& visit, Extent within) {
  const auto letGo = [](Guarded<PoolState>* guarded) noexcept {
    const auto locked = guarded->lock();
    locked->handleInUse = nullptr;
    trim(*locked);
  };
  const std::unique_ptr<Guarded<PoolState>, decltype(letGo)> howeverItEnds(&state, letGo);
  for (Address from = within.address;;) {
    Backing backing;
    {
      const auto locked = state.lock();
      const auto next = locked->backings.all().lower_bound(from);
      if (next == locked->backings.all().end() || next->first >= within.end()) return;
      backing = next->second;
      locked->handleInUse = backing.handle.get();
    }
    from = backing.end();
    if (backing.handle) visit(backing);
  }
}

void Relocation::unmapAliases(const Backing& backing) {
  for (AliasMapping& mapping : backing.handle->aliases) {
    if (!mapping.mapped) continue;
    VirtualSource(*device).unmap(mapping.block->address, backing.size);
    const auto locked = state.lock();
    mapping.mapped = false;
    locked->accounts.unmapped();
  }
}

void Relocation::release(const Backing& backing) {
  Displacement& displaced = *backing.handle->displaced;
  finishCopy(displaced);
  unmapAliases(backing);
  if (displaced.mapped) {
    VirtualSource(*device).unmap(backing.address, backing.size);
    displaced.mapped = false;
    state.lock()->accounts.unmapped();
  }
  if (!displaced.granted) return;
  VirtualSource(*device).release(backing.handle->id, backing.size);
  owner_.released(backing.size);
  const auto locked = state.lock();
  displaced.granted = false;
  locked->accounts.displaced(backing.size);
}

void Relocation::releaseDisplaced() {
  forEachBacking([&](const Backing& backing) {
    if (backing.handle->displaced) release(backing);
  });
}

bool Relocation::takeFromOtherPools(Bytes wanted) {
  const Reclaimed first = owner_.reclaimFromOtherPools(wanted);
  if (first.bytes >= wanted || first.fences.empty()) return first.bytes > 0;
  waitFor(first.fences);
  return first.bytes + owner_.reclaimFromOtherPools(wanted - first.bytes).bytes > 0;
}

MemoryHandle Relocation::createMakingRoom(Bytes size) {
  for (;;) {
    try {
      return VirtualSource(*device).create(size);
    } catch (const BackendError& error) {
      if (!error.outOfMemory()) throw;
      if (!takeFromOtherPools(size)) throw OutOfMemory();
    }
  }
}

void Relocation::restore(const Backing& backing) {
  Displacement& displaced = *backing.handle->displaced;
  finishCopy(displaced);
  if (!displaced.granted) {
    const MemoryHandle id = createMakingRoom(backing.size);
    const auto locked = state.lock();
    backing.handle->id = id;
    displaced.granted = true;
    locked->accounts.returned(backing.size);
  }
  if (!displaced.mapped) {
    device->map(backing.address, backing.size, backing.handle->id);
    displaced.mapped = true;
    state.lock()->accounts.mapped();
  }
  memory_->grantAccess(backing.address, backing.size);
  for (AliasMapping& mapping : backing.handle->aliases) {
    if (!mapping.mapped) {
      device->map(mapping.block->address, backing.size, backing.handle->id);
      const auto locked = state.lock();
      mapping.mapped = true;
      locked->accounts.mapped();
    }
    memory_->grantAccess(mapping.block->address, backing.size);
  }
  if (displaced.filled) copy(displaced, toWriteBack(backing), true);
}

void Relocation::restoreDisplaced(Extent within) {
  std::vector<std::shared_ptr<Handle>> restored;
  forEachBacking(
      [&](const Backing& backing) {
        if (!backing.handle->displaced) return;
        restore(backing);
        restored.push_back(backing.handle);
      },
      within);
  forEachBacking(
      [&](const Backing& backing) {
        if (backing.handle->displaced) finishCopy(*backing.handle->displaced);
      },
      within);
  std::vector<std::unique_ptr<Displacement>> copies;  // freed after the lock is released
  copies.reserve(restored.size());
  const auto locked = state.lock();
  for (const auto& handle : restored) copies.push_back(std::move(handle->displaced));
  locked->setPresence(Presence::Awake);
}

void Relocation::restoreOrRefuseWork(Extent within) {
  for (int attempt = 1;; attempt++) {
    try {
      releaser.run(Fate::Empty);  // the handles being replaced may hold the room
      return restoreDisplaced(within);
    } catch (const std::exception&) {
      if (attempt == policy::kRestoreAttempts) {
        state.lock()->setPresence(Presence::Interrupted);
        throw;
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(attempt - 1));
  }
}

}  // namespace cuda_allocator
