#include "core/grow/range_growth.h"

#include "core/release/eviction.h"

namespace cuda_allocator {

// One handle on its way into the span, with all the host memory that its success or failure will need.
struct RangeGrowth::Piece {
  Bytes size = 0;
  std::shared_ptr<Handle> handle = std::make_shared<Handle>();
  Backings::Prepared backing;
  PendingList::Prepared undo;
};

RangeGrowth::RangeGrowth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort)
    : Growth(state, releaser, request, effort), page_(state.lock()->page) {}

Block* RangeGrowth::grow() {
  try {
    return place();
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

Block* RangeGrowth::place() {
  if (page_ == 0) {
    page_ = VirtualSource(request_.memory).page(policy::kSmallestPage);
    state_.lock()->page = page_;
  }
  nextPiece_ = page_;
  for (;;) {
    if (!span_.first) {
      Stitching stitching(state_, request_);
      if (Block* block = choose(*state_.lock(), stitching)) return block;
      if (stitching.claimed()) {
        if (Block* block = tryStitching(stitching)) return block;
        continue;
      }
      if (!span_.first && (request_.extras.extends || (effort_ == Effort::LastResort && lacking_ == 0))) {
        setback_ = request_.extras.extends ? Setback::Obstructed : Setback::Refused;
        return nullptr;
      }
      if (!span_.first) addRange();
      next_ = span_.first;
      missing_ = std::max(span_.unmapped, lacking_);
      releaseOtherClasses();
    }
    if (!fillSpan()) return nullptr;
    const auto state = state_.lock();
    if (lacking_ > 0) {
      unclaim(*state);
      continue;
    }
    state->layout.nodes.ensure(1);
    if (span_.unmapped > 0 && !request_.extras.extends) state->accounts.countMiss();
    return serveFromSpan(*state, request_, std::exchange(span_.first, nullptr), span_.end);
  }
}

// Returns a block that an alias holds as it is. Or else it claims the pieces to stitch, or a span, if there is one.
Block* RangeGrowth::choose(PoolState& state, Stitching& stitching) {
  const bool lastResort = effort_ == Effort::LastResort;
  const SizeClasses usable = policy::usableBy(request_.sizeClass, lastResort);
  policy::Span span = findSpan(state);
  const Bytes unmapped = span.first ? span.unmapped : roundUp(request_.size(), page_);
  std::optional<policy::Stitch> stitch;
  if (unmapped > 0 && mayStitch_ && !state.refusing && (lastResort || policy::isStitched(request_.sizeClass))) {
    const std::size_t most = effort_ == Effort::Quick ? policy::kCandidates : ~std::size_t{0};
    const FreeMap free(state.layout, request_.lane, usable, most, true);
    Run run;
    if (Block* block = takeStitched(state, request_.lane, free, request_.bytes, most, run)) return block;
    stitch = planStitch(state, free, std::move(run), unmapped);
    if (stitch && stitch->lacking == 0) stitching.claim(state, free, *stitch);
  }
  lacking_ = stitch ? stitch->lacking : 0;
  if (stitch || (lastResort && unmapped > 0))
    span = lacking_ > 0 ? policy::findHole(state.layout, request_.sizeClass, lacking_, page_) : policy::Span{};
  state.layout.nodes.ensure(2);
  if (span.first) span.first = state.layout.claimSpan(span.first, span.begin, span.end);
  span_ = span;
  return nullptr;
}

// Nothing if the request is better served at home, by mapping `unmapped` bytes.
std::optional<policy::Stitch> RangeGrowth::planStitch(const PoolState& state, const FreeMap& free, Run begun,
                                                      Bytes unmapped) const {
  const policy::Situation now = situation(state);
  // A retaining pool drops no alias, so past their bound it makes one only if it must.
  const bool reluctant =
      request_.extras.prefersHome || (state.retaining && policy::hasTooManyAliases(state.aliases, state.backings));
  if (effort_ == Effort::Quick && lacking_ == 0 && (reluctant || policy::overBudget(unmapped, now) == 0))
    return std::nullopt;
  policy::Stitch stitch = policy::planStitch(free, state.backings, std::move(begun), request_.size(), page_);
  bool wanted = policy::worthStitching(request_.sizeClass, unmapped, stitch.lacking, now);
  if (effort_ == Effort::LastResort) wanted = stitch.lacking <= now.room;
  // If new handles have brought it no nearer, another thread is taking them or the search does not see them.
  if (lacking_ > 0) wanted = stitch.lacking < lacking_;
  return wanted ? std::optional(std::move(stitch)) : std::nullopt;
}

// Where addresses or mappings run short, the request can still be served at home.
Block* RangeGrowth::tryStitching(Stitching& stitching) {
  try {
    return stitching.finish();
  } catch (const NoAddresses&) {
    mayStitch_ = false;
  } catch (const BackendError& error) {
    if (!error.outOfMemory()) throw;
    mayStitch_ = false;
  }
  return nullptr;
}

// Returns false if there is no room for a handle.
bool RangeGrowth::fillSpan() {
  for (;;) {
    {
      const auto state = state_.lock();
      while (next_->lane != kHoleLane && next_->end() < span_.end) next_ = next_->after;
      if (next_->lane != kHoleLane) return true;
    }
    Piece piece;
    if (!planPiece(*state_.lock(), piece)) return false;
    if (!createHandle(piece)) return false;
    mapPiece(piece);
  }
}

policy::Span RangeGrowth::findSpan(const PoolState& state) const {
  const auto& [lane, memory, sizeClass, bytes, extras] = request_;
  if (sizeClass != SizeClass::Resizable) return policy::findSpan(state.layout, lane, sizeClass, request_.size(), page_);
  if (extras.extends) return policy::findSpanAfter(*extras.extends, lane, request_.size(), page_);
  return policy::findVacantRange(state.layout, state.ranges, lane, request_.size(), extras.maxBytes, page_);
}

// Memory that the request cannot use passes to its class by going back to the driver.
void RangeGrowth::releaseOtherClasses() {
  if (missing_ == 0 || request_.sizeClass == SizeClass::Small) return;
  Bytes evicted = 0;
  {
    const auto state = state_.lock();
    const SizeClasses usable = policy::usableBy(request_.sizeClass);
    evicted = evictOwn(*state, policy::overBudget(missing_, situation(*state)),
                       usable.empty() ? SizeClasses{SizeClass::Small} : usable);
  }
  finishReleases(evicted);
}

// Claims the span at the start of a new range.
void RangeGrowth::addRange() {
  const Bytes length = lacking_ > 0 ? lacking_ : roundUp(request_.size(), page_);
  const Counters count = state_.lock()->accounts.count();
  const Bytes size = request_.sizeClass == SizeClass::Resizable
                         ? policy::resizableRangeSize(request_.extras.maxBytes, page_)
                         : policy::rangeSize(length, count.reservedBytes, count.limitBytes, page_);
  const VirtualSource source(request_.memory);
  const Address start = source.reserve(size, page_);
  try {
    const auto state = state_.lock();
    Layout& layout = state->layout;
    layout.nodes.ensure(2);
    state->ranges.add(start, size);
    Block* hole = layout.makeFree(layout.lanes[kHoleLane], layout.addRegion(start, size, request_.sizeClass));
    span_ = {layout.claim(hole, start, start + length), start, start + length, length};
  } catch (const std::bad_alloc&) {
    source.unreserve(start, size);
    throw;
  }
}

// Sizes the handle for the hole `next_`, and leaves that as the block that the handle will stand behind.
// Returns false if there is no room for it.
bool RangeGrowth::planPiece(PoolState& state, Piece& piece) {
  Layout& layout = state.layout;
  const Bytes gap = next_->size;
  const Block* beyond = next_->after;
  const Bytes hole = gap + (beyond && beyond->isFreeIn(kHoleLane) ? beyond->size : 0);
  const Bytes offset = next_->address - (request_.extras.extends ? request_.extras.extends->address : span_.begin);
  const policy::Situation now = situation(state);
  if (now.room < page_) return false;

  piece.size = policy::handleSize(request_.sizeClass, gap, hole, offset, now);
  piece.backing = state.backings.prepare(piece.size, piece.handle);
  layout.nodes.ensure(2);
  state.accounts.ask(piece.size);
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

void RangeGrowth::mapPiece(Piece& piece) {
  const auto [mapped, failure] = VirtualSource(request_.memory).map(next_->address, piece.size, piece.handle->id);

  const auto state = state_.lock();
  Accounts& accounts = state->accounts;
  piece.handle->references++;
  if (mapped) accounts.mapped();
  accounts.answered(piece.size);
  accounts.reserved(piece.size);
  if (failure) {
    accounts.leaving(piece.size);
    piece.undo->handle = piece.handle;
    piece.undo->mapped = mapped;
    next_->nextFree = nullptr;
    makePending(*state, piece.undo, Fate::Undo, next_);
    unclaim(*state);  // now, as another thread may soon undo that block and merge it away
    std::rethrow_exception(failure);
  }
  state->virtualMemoryProven = true;
  state->backings.add(std::move(piece.backing), next_->address);
  next_->lane = state->takesAllClean(request_.lane) ? request_.lane.id : kCleanLane;
  missing_ = minusOrZero(missing_, piece.size);
}

void RangeGrowth::abandon() noexcept {
  if (span_.first) unclaim(*state_.lock());
}

// What is still claimed becomes free again, mapped or not.
void RangeGrowth::unclaim(PoolState& state) noexcept {
  for (Block *block = std::exchange(span_.first, nullptr), *next = nullptr; block; block = next) {
    next = block->end() < span_.end ? block->after : nullptr;
    if (block->state != BlockState::Claimed) continue;
    if (block->lane == kHoleLane) {
      makeHole(state, block);
    } else {
      state.layout.makeFree(state.layout.lanes[block->lane], block);
    }
  }
}

}  // namespace cuda_allocator
