#include "core/blocks/lanes.h"

#include <limits>

namespace cuda_allocator {
namespace {

template <class Item>
void makeRoomFor(std::vector<Item>& items, std::size_t count) {
  if (items.capacity() < count) items.reserve(2 * count);
}

}  // namespace

Lanes::Lanes(std::shared_ptr<Stream> defaultStream) : mayHaveCache_(1) {
  for (LaneId id = 0; id <= kDefaultLane; id++) byId_.emplace_back(std::make_unique<Lane>())->id = id;
  default_ = byId_[kDefaultLane].get();
  default_->stream = std::move(defaultStream);
}

Lane& Lanes::findOrAdd(const std::shared_ptr<Stream>& stream, bool forGraphs) {
  if (Lane* existing = forGraphs ? findForGraphs(stream.get()) : find(stream.get())) return *existing;
  if (vacantIds_.empty()) {
    if (byId_.size() >= std::numeric_limits<LaneId>::max()) throw std::length_error("too many streams in one pool");
    makeRoomFor(vacantIds_, byId_.size());  // so that remove() cannot fail
    makeRoomFor(named_, byId_.size());
    mayHaveCache_.resize((byId_.size() / kWordBits) + 1);
    byId_.emplace_back();
    vacantIds_.push_back(static_cast<LaneId>(byId_.size() - 1));
  }
  auto added = std::make_unique<Lane>();
  (forGraphs ? forGraphs_ : byStream_).emplace(stream.get(), added.get());
  added->forGraphs = forGraphs;
  added->id = vacantIds_.back();
  added->stream = stream;
  vacantIds_.pop_back();
  added->place = named_.size();
  named_.push_back(added.get());
  return *(byId_[added->id] = std::move(added));
}

void Lanes::endGraphLanes() noexcept {
  for (const auto& [stream, lane] : forGraphs_) lane->forGraphs = false;
  forGraphs_.clear();
}

std::unique_ptr<Lane> Lanes::remove(LaneId id) noexcept {
  if (find(byId_[id]->stream.get()) == byId_[id].get()) byStream_.erase(byId_[id]->stream.get());
  lastFound_ = {};
  const std::size_t place = byId_[id]->place;
  namedCursor_ = place;  // the last lane takes that place, and must not be skipped
  (named_[place] = named_.back())->place = place;
  named_.pop_back();
  vacantIds_.push_back(id);
  return std::move(byId_[id]);
}

Lane* Lanes::firstWithCache(std::size_t from, std::optional<SizeClass> sizeClass) noexcept {
  for (std::size_t word = from / kWordBits; word < mayHaveCache_.size(); word++) {
    auto& byClass = mayHaveCache_[word];
    std::uint64_t bits = 0;
    for (std::size_t each = 0; each < kCachedClasses; each++) {
      if (!sizeClass || each == static_cast<std::size_t>(*sizeClass)) bits |= byClass[each];
    }
    if (word == from / kWordBits) bits &= ~std::uint64_t{0} << (from % kWordBits);
    for (; bits != 0; bits &= bits - 1) {
      const int bit = std::countr_zero(bits);
      Lane* lane = byId_[(word * kWordBits) + bit].get();
      if (lane && !lane->forGraphs && (sizeClass ? !lane->index(*sizeClass).empty() : lane->hasFree())) return lane;
      for (std::size_t each = 0; each < kCachedClasses; each++) {
        if (!lane || lane->free[each].empty()) byClass[each] &= ~(std::uint64_t{1} << bit);
      }
    }
  }
  return nullptr;
}

Lane* Lanes::nextWithCache(std::optional<SizeClass> sizeClass) noexcept {
  Lane* lane = firstWithCache(cacheCursor_, sizeClass);
  if (!lane) lane = firstWithCache(kDefaultLane, sizeClass);
  if (lane) cacheCursor_ = lane->id + 1;
  return lane;
}

}  // namespace cuda_allocator
