// What growth_segment.cpp and growth_range.cpp share.
#include "core/growth.h"

#include "core/eviction.h"

namespace cuda_allocator {

Block* Growth::advance() {
  try {
    if (!std::exchange(measured_, true)) measureRoom();
    return inRange_ ? growRangeOrFallBack() : growSegment();
  } catch (const BackendError& error) {
    if (!error.outOfMemory()) throw;
    refused_ = true;
    return nullptr;
  }
}

void Growth::measureRoom() {
  bool trustsReport = false;
  {
    const auto state = state_.lock();
    Bytes& demand = state->history.demand;
    demand = std::max(demand, state->accounts.count.allocatedBytes + request_.size());
    trustsReport = !state->traits.lazy && effort_ != Effort::Regardless;
    inRange_ = state->virtualMemory && request_.sizeClass <= SizeClass::Large;
    page_ = state->page;
    // Read before the driver is asked: a release in between then overstates the room, which the driver corrects.
    deviceRoom_ = state->accounts.count.reservedBytes;
  }
  missing_ = request_.size();
  deviceRoom_ += trustsReport ? request_.memory.freeBytes() : kLargestSize;
}

policy::Situation Growth::situation(const PoolState& state) const {
  const Accounts& accounts = state.accounts;
  return {page_, accounts.held(), accounts.room(deviceRoom_), accounts.maxCached, state.history};
}

Bytes Growth::toEvict(const PoolState& state) const {
  const Accounts& accounts = state.accounts;
  return minusOrZero(nextPiece_ + accounts.count.reservedBytes + accounts.askedOfDriver,
                     std::min(accounts.count.limitBytes, deviceRoom_) + accounts.leavingBytes);
}

Bytes Growth::deviceShortfall(const PoolState& state) const {
  return refused_ ? missing_ : minusOrZero(missing_ + state.accounts.count.reservedBytes, deviceRoom_);
}

Block* Growth::growRangeOrFallBack() {
  try {
    return growRange();
  } catch (const BackendError& error) {
    abandon();
    releaser_.run(Pending::Fate::Undo);
    {
      const auto state = state_.lock();
      const bool shortOfMemory = error.outOfMemory() && state->virtualMemoryProven;
      if (error.fatal() || shortOfMemory || state->settings.virtualMemory == VirtualMemory::Required) throw;
    }
    if (error.outOfMemory()) request_.memory.freeBytes();  // throws if it was the context that found no room
    const auto state = state_.lock();
    state->fallbackReason = error.what();
    state->virtualMemory = inRange_ = false;
    state->applySettings();
    request_.sizeClass = policy::classify(request_.bytes, state->thresholds);
    evictEmptyRanges(*state);
  }
  releaser_.run(Pending::Fate::Empty, 1);
  nextPiece_ = 0;
  return growSegment();
}

// Makes the front of a claimed block live, and caches the rest. Needs one spare node.
Block* Growth::finish(PoolState& state, Block* block) noexcept {
  Block* rest = request_.sizeClass <= SizeClass::Large ? state.layout.splitOff(block, request_.size()) : nullptr;
  state.makeLive(request_.lane, block, request_.bytes);
  if (!rest) return block;
  const Bytes size = rest->size;
  trimAfter(state, state.layout.makeFree(request_.lane, rest), size);
  return block;
}

}  // namespace cuda_allocator
