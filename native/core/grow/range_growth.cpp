#include "core/grow/range_growth.h"

#include "core/release/eviction.h"

namespace cuda_allocator {

// One handle on its way into the span, with all the host memory that its success or failure will need.
struct RangeGrowth::Piece {
  Bytes size = 0;
  Block* source = nullptr;  // where the handle is now; null for a new one
  std::shared_ptr<Handle> handle;
  Backings::Prepared backing;
  std::optional<PendingList::Prepared> unmapSource;
  PendingList::Prepared undo;
};

RangeGrowth::RangeGrowth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort)
    : Growth(state, releaser, request, effort), page_(state.lock()->page) {}

Block* RangeGrowth::grow() {
  try {
    return fillSpan();
  } catch (const BackendError& error) {
    abandon();
    releaser_.run(Fate::Undo);
    if (!fallBackToSegments(error)) throw;
  }
  setback_ = Setback::FellBack;
  return nullptr;
}

// Does so if the error shows that virtual memory does not work here.
bool RangeGrowth::fallBackToSegments(const BackendError& error) {
  {
    const auto state = state_.lock();
    const bool mayPass = error.kind == BackendError::Kind::Busy && effort_ != Effort::Regardless;
    const bool shortOfMemory = error.outOfMemory() && (state->virtualMemoryProven || mayPass);
    if (error.fatal() || shortOfMemory || state->settings.virtualMemory == VirtualMemory::Required) return false;
    // A resizable block that asks for too many addresses says nothing about the platform.
    const bool tooLong = request_.extras.maxBytes > state->accounts.count().limitBytes;
    if (request_.sizeClass == SizeClass::Resizable && (state->virtualMemoryProven || tooLong)) return false;
  }
  if (error.outOfMemory()) request_.memory.freeBytes();  // throws if it was the context that found no room
  {
    const auto state = state_.lock();
    state->fallbackReason = error.what();
    state->virtualMemory = false;
    state->applySettings();
    request_.bytes = std::max(request_.bytes, request_.extras.maxBytes);
    request_.sizeClass = policy::classify(request_.bytes, state->thresholds);
    evictEmptyRanges(*state);
  }
  releaser_.run(Fate::Empty, 1);
  return true;
}

Block* RangeGrowth::fillSpan() {
  if (!span_.first) {
    if (effort_ != Effort::Quick) {
      const std::vector<Fence> work = fencesOf(state_.lock()->layout.lanes[request_.lane.id]);
      search_ = policy::searchInShortage(!work.empty() && !work.front().stream->reached(work.front().ticket));
    }
    claimSpan();
    if (!span_.first) {
      setback_ = Setback::Obstructed;
      return nullptr;
    }
    releaseOtherClasses();
  }
  while (missing_ > 0) {
    Piece piece;
    if (!planPiece(*state_.lock(), piece)) return nullptr;
    if (!piece.source && !createHandle(piece)) return nullptr;
    mapPiece(piece);
  }
  const auto state = state_.lock();
  state->layout.nodes.ensure(1);
  if (span_.unmapped > 0 && !request_.extras.extends) state->accounts.countMiss();
  return serveFromSpan(*state, request_, std::exchange(span_.first, nullptr), span_.end);
}

policy::Span RangeGrowth::findSpan(const PoolState& state) const {
  const auto& [lane, memory, sizeClass, bytes, extras] = request_;
  if (sizeClass != SizeClass::Resizable) return policy::findSpan(state.layout, lane, sizeClass, request_.size(), page_);
  if (extras.extends) return policy::findSpanAfter(*extras.extends, lane, request_.size(), page_);
  return policy::findVacantRange(state.layout, state.ranges, lane, request_.size(), extras.maxBytes, page_);
}

void RangeGrowth::claimSpan() {
  if (page_ == 0) {
    page_ = VirtualSource(request_.memory).page(policy::kSmallestPage);
    state_.lock()->page = page_;
  }
  nextPiece_ = page_;
  Bytes rangeSize = 0;
  {
    const auto state = state_.lock();
    Layout& layout = state->layout;
    layout.nodes.ensure(2);
    span_ = findSpan(*state);
    if (span_.first) {
      span_.first = layout.claimSpan(span_.first, span_.begin, span_.end);
    } else if (request_.sizeClass == SizeClass::Resizable) {
      if (!request_.extras.extends) rangeSize = policy::resizableRangeSize(request_.extras.maxBytes, page_);
    } else {
      rangeSize = policy::rangeSize(request_.size(), state->accounts.count().reservedBytes,
                                    state->accounts.count().limitBytes, page_);
    }
  }
  if (rangeSize > 0) addRange(rangeSize);
  next_ = span_.first;
  missing_ = span_.unmapped;
}

void RangeGrowth::releaseOtherClasses() {
  Bytes evicted = 0;
  {
    const auto state = state_.lock();
    const Bytes wanted = policy::toReleaseVoluntarily(missing_, situation(*state));
    evicted = evictOwn(*state, wanted, request_.sizeClass);
    state->history.voluntaryReleases += evicted;
  }
  finishReleases(evicted);
}

// Claims the span at the start of a new range.
void RangeGrowth::addRange(Bytes size) {
  const VirtualSource source(request_.memory);
  const Address start = source.reserve(size, page_);
  try {
    const auto state = state_.lock();
    Layout& layout = state->layout;
    layout.nodes.ensure(2);
    state->ranges.add(start, size);
    const Bytes length = roundUp(request_.size(), page_);
    Block* hole = layout.makeFree(layout.lanes[kHoleLane], layout.addRegion(start, size, request_.sizeClass));
    span_ = {layout.claim(hole, start, start + length), start, start + length, length};
  } catch (const std::bad_alloc&) {
    source.unreserve(start, size);
    throw;
  }
}

// Chooses the handle for the span's next hole, and leaves `next_` as the block that it will stand behind.
// Returns false if no idle handle fits there and there is no room for a new one.
bool RangeGrowth::planPiece(PoolState& state, Piece& piece) {
  Layout& layout = state.layout;
  while (next_->lane != kHoleLane) next_ = next_->after;
  const Bytes gap = next_->size;
  const Block* beyond = next_->after;
  const Bytes hole = gap + (beyond && beyond->isFreeIn(kHoleLane) ? beyond->size : 0);
  const policy::Situation now = situation(state);
  const bool mustMove = missing_ > now.room;
  if (mustMove && !state.retaining) state.history.restartBelow = policy::restartBelow(now);
  policy::IdleHandle idle;
  if (!state.retaining && (mustMove || policy::prefersMove(missing_, now))) {
    for (const Lane* lane : {&layout.lanes[kCleanLane], &request_.lane}) {
      if (!idle.within)
        idle = policy::findHandleToMove(state.backings, *lane, {request_.sizeClass, gap, hole}, now, search_);
    }
  }
  if (!idle.within && now.room < page_) return false;

  piece.size = idle.within ? idle.backing->size : policy::handleSize(request_.sizeClass, gap, hole, now);
  piece.handle = idle.within ? idle.backing->handle : std::make_shared<Handle>();
  piece.backing = state.backings.prepare(piece.size, piece.handle);
  if (idle.within) piece.unmapSource.emplace(fencesOf(layout.lanes[idle.within->lane]));
  layout.nodes.ensure(4);

  if (idle.within) {
    piece.source = layout.claim(idle.within, idle.backing->address, idle.backing->end());
    state.history.voluntaryMoves += mustMove ? 0 : 1;
  } else {
    state.accounts.ask(piece.size);
  }
  if (piece.size > gap) {
    layout.claim(next_->after, next_->end(), next_->address + piece.size);
    layout.absorbNext(next_);
  }
  layout.splitOff(next_, piece.size);
  return true;
}

// Returns false if the driver has no memory for it.
bool RangeGrowth::createHandle(Piece& piece) {
  try {
    try {
      piece.handle->id = VirtualSource(request_.memory).create(piece.size);
      return true;
    } catch (...) {
      state_.lock()->accounts.answered(piece.size);
      throw;
    }
  } catch (const BackendError& error) {
    if (!error.outOfMemory()) throw;
    // A driver that has never given a handle, and still refuses one that it has room for, does not support them.
    const bool proven = state_.lock()->virtualMemoryProven;
    if (!proven && effort_ == Effort::Regardless && request_.memory.freeBytes() >= piece.size) throw;
    setback_ = Setback::Refused;
    return false;
  }
}

// A moved handle is mapped at both addresses until the stream is done with the old one, so that nobody waits.
void RangeGrowth::mapPiece(Piece& piece) {
  bool mapped = false;
  std::exception_ptr failure;
  try {
    VirtualSource(request_.memory).map(next_->address, piece.size, piece.handle->id, mapped);
  } catch (...) {
    failure = std::current_exception();
  }

  const auto state = state_.lock();
  Accounts& accounts = state->accounts;
  piece.handle->references++;
  state.notify();  // the claim on the source ends below
  if (mapped) accounts.mapped();
  if (!piece.source) {
    accounts.answered(piece.size);
    accounts.reserved(piece.size);
    state->history.handlesCreated++;
  }
  if (failure) {
    if (piece.source) state->layout.makeFree(state->layout.lanes[piece.source->lane], piece.source);
    if (!piece.source) accounts.leaving(piece.size);
    piece.undo->handle = piece.handle;
    piece.undo->mapped = mapped;
    next_->nextFree = nullptr;
    makePending(*state, piece.undo, Fate::Undo, next_);
    unclaim(*state);  // now, as another thread may soon undo that block and merge it away
    std::rethrow_exception(failure);
  }
  state->virtualMemoryProven = true;
  state->backings.add(std::move(piece.backing), next_->address);
  next_->lane =
      piece.source ? piece.source->lane : (state->takesAllClean(request_.lane) ? request_.lane.id : kCleanLane);
  missing_ = minusOrZero(missing_, piece.size);
  if (!piece.source) return;
  state->backings.remove(piece.source->address);
  (*piece.unmapSource)->handle = piece.handle;
  piece.source->nextFree = nullptr;
  makePending(*state, *piece.unmapSource, Fate::Undo, piece.source);
}

void RangeGrowth::abandon() noexcept {
  if (span_.first) unclaim(*state_.lock());
}

// What is still claimed becomes free again, mapped or not.
void RangeGrowth::unclaim(PoolState& state) noexcept {
  for (Block *block = std::exchange(span_.first, nullptr), *next = nullptr; block; block = next) {
    next = block->end() < span_.end ? block->after : nullptr;
    if (block->state == BlockState::Claimed) state.layout.makeFree(state.layout.lanes[block->lane], block);
  }
}

}  // namespace cuda_allocator
