#include "core/grow/growth.h"

#include "core/grow/resizing.h"
#include "core/release/eviction.h"
#include "core/state/headroom.h"

namespace cuda_allocator {

Growth::Growth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort)
    : state_(state), releaser_(releaser), request_(request), effort_(effort) {
  const auto locked = state_.lock();
  // Resizable blocks share no page, so the rest of each one's last is part of the demand.
  const bool wholePages = request_.sizeClass == SizeClass::Resizable;
  const Bytes inUse = wholePages ? locked->backings.heldBytes() : locked->accounts.count().allocatedBytes;
  locked->history.noteDemand(inUse + request_.size());
  keepsHeadroom_ = locked->settings.headroom > 0;
  asksDriver_ = keepsHeadroom_ || (!locked->traits.lazy && effort_ != Effort::Regardless);
}

Block* Growth::advance() {
  try {
    // The driver refuses what the device lacks, but only this figure keeps the headroom, so that is read each time.
    if (std::exchange(asksDriver_, keepsHeadroom_)) {
      const DeviceRoom room = measureDeviceRoom(state_, request_.memory);
      deviceRoom_ = room.most;
      headroomDeficit_ = room.deficit;
    }
    return grow();
  } catch (const BackendError& error) {
    if (!error.outOfMemory()) throw;
    setback_ = Setback::Refused;
    return nullptr;
  }
}

policy::Situation Growth::situation(const PoolState& state) const {
  const Accounts& accounts = state.accounts;
  return {state.page,           accounts.held(),      accounts.room(deviceRoom_),
          accounts.maxCached(), state.history.demand, policy::hasManyStreams(state.layout.lanes)};
}

Bytes Growth::toEvict(const PoolState& state) const {
  const Accounts& accounts = state.accounts;
  return minusOrZero(nextPiece_ + accounts.count().reservedBytes + accounts.askedOfDriver(),
                     std::min(accounts.count().limitBytes, deviceRoom_) + accounts.leavingBytes());
}

Bytes Growth::deviceShortfall(const PoolState& state) const {
  if (setback_ == Setback::Refused) return missing_;
  return minusOrZero(missing_ + headroomDeficit_ + state.accounts.count().reservedBytes, deviceRoom_);
}

Bytes Growth::evictOwn(PoolState& state, Bytes wanted, SizeClasses spared) const {
  Bytes evicted = 0;
  for (Lane* lane : {&state.layout.lanes[kCleanLane], &request_.lane}) {
    if (evicted < wanted) evicted += evictFromLane(state, *lane, wanted - evicted, Fate::Release, spared);
  }
  return evicted;
}

// Gives back what was just evicted, if its stream is done with it, so that the peak does not count it twice.
void Growth::finishReleases(Bytes bytes) {
  if (bytes == 0) return;
  releaser_.poll(request_.lane.stream.get());
  releaser_.run(Fate::Release, bytes);
}

Block* serveFromSpan(PoolState& state, const Request& request, Block* first, Address end) noexcept {
  Layout& layout = state.layout;
  // What is left over is for every stream, unless this one's work may still be using some of it.
  bool restIsClean = !state.takesAllClean(request.lane) && !policy::keepsRestOfGrowth(request.lane);
  for (const Block* part = first; part && part->address < end; part = part->after)
    restIsClean = restIsClean && (part->lane == kCleanLane || part->end() <= first->address + request.size());
  while (first->end() < end) layout.absorbNext(first);

  Block* rest = request.sizeClass <= SizeClass::Large ? layout.splitOff(first, request.size()) : nullptr;
  if (request.extras.extends) extendOverNext(state, *request.extras.extends, request.extras.newLength);
  Block* live = request.extras.extends ? request.extras.extends : state.makeLive(request.lane, first, request.bytes);
  if (!rest) return live;
  const Bytes size = rest->size;
  trimAfter(state, layout.makeFree(restIsClean ? layout.lanes[kCleanLane] : request.lane, rest), size);
  return live;
}

}  // namespace cuda_allocator
