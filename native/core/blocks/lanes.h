// A pool's lanes, by id and by stream. Searches among them resume where the last one stopped, so that a miss can look
// at a few and still, over time, see them all.
#pragma once

#include <optional>
#include <unordered_map>

#include "core/blocks/lane.h"

namespace cuda_allocator {

class Lanes {
 public:
  explicit Lanes(std::shared_ptr<Stream> defaultStream);

  // The branch is predicted, where the lookup would have to wait for the id.
  Lane& operator[](LaneId id) { return id == kDefaultLane ? *default_ : *byId_[id]; }
  const Lane& operator[](LaneId id) const { return *byId_[id]; }
  // A null stream is the default stream.
  Lane* find(const Stream* stream) {
    if (!stream) return default_;
    if (stream == lastFound_.first) return lastFound_.second;
    const auto found = byStream_.find(stream);
    return found == byStream_.end() ? nullptr : (lastFound_ = *found).second;
  }
  Lane* findForGraphs(const Stream* stream) {
    const auto found = forGraphs_.find(stream);
    return found == forGraphs_.end() ? nullptr : found->second;
  }
  Lane& findOrAdd(const std::shared_ptr<Stream>& stream, bool forGraphs = false);
  const std::unordered_map<const Stream*, Lane*>& forGraphs() const { return forGraphs_; }
  // Makes them ordinary lanes, once no graph will be replayed.
  void endGraphLanes() noexcept;
  // The lane is returned because destroying its stream calls the driver, which must happen outside the lock.
  std::unique_ptr<Lane> remove(LaneId id) noexcept;
  template <class Visit>
  void forEach(Visit visit) const {
    for (const auto& lane : byId_) {
      if (lane) visit(*lane);
    }
  }

  // The lanes of streams other than the default one.
  std::size_t namedCount() const { return named_.size(); }
  // Whether no other stream uses the pool.
  bool isOnlyUser(const Lane& lane) const {
    return named_.empty() || (named_.size() == 1 && named_.front() == &lane && default_->liveBlocks == 0 &&
                              default_->misses == 0 && !default_->hasFree());
  }
  Lane& nextNamed() noexcept { return *named_[namedCursor_++ % named_.size()]; }

  // Call when a lane's index of this class stops being empty.
  void noteCache(LaneId id, SizeClass sizeClass) noexcept {
    mayHaveCache_[id / kWordBits][static_cast<std::size_t>(sizeClass)] |= std::uint64_t{1} << (id % kWordBits);
  }
  // The next stream's lane with free blocks, of one class or of any. It wraps around, and is null if there is none.
  // It passes over the lanes for graphs.
  Lane* nextWithCache(std::optional<SizeClass> sizeClass) noexcept;

 private:
  static constexpr std::size_t kWordBits = 64;

  Lane* firstWithCache(std::size_t from, std::optional<SizeClass> sizeClass) noexcept;

  Lane* default_ = nullptr;
  std::pair<const Stream*, Lane*> lastFound_;  // spares most hits the hash table's division
  std::vector<std::unique_ptr<Lane>> byId_;
  std::unordered_map<const Stream*, Lane*> byStream_;
  std::unordered_map<const Stream*, Lane*> forGraphs_;
  std::vector<LaneId> vacantIds_;
  std::vector<Lane*> named_;
  std::size_t namedCursor_ = 0;
  // A bit for each lane and class. A search clears the bits that it finds to be out of date.
  std::vector<std::array<std::uint64_t, kCachedClasses>> mayHaveCache_;
  std::size_t cacheCursor_ = kDefaultLane;
};

}  // namespace cuda_allocator
