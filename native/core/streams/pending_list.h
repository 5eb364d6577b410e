// Memory that is waiting for work to finish, indexed by the streams that it waits for, so that no question about it
// takes a walk over all of it. It takes no lock and calls no driver.
#pragma once

#include <array>
#include <list>
#include <map>

#include "core/blocks/lane.h"
#include "core/memory/backings.h"
#include "core/memory/sources.h"
#include "core/streams/stream.h"

namespace cuda_allocator {

struct Pending {
  // What happens once the fences are reached. Each fate has its own queue.
  enum class Fate : std::uint8_t {
    Reuse,    // a chain of blocks joins the clean lane
    Undo,     // an alias that was dropped, or an address that a handle failed to reach, is unmapped
    Release,  // a backing goes back to the driver
    Empty,    // the same, or a whole range, for emptyCache(): no allocation does this work unless it needs the room
  };
  static constexpr std::size_t kFates = 4;

  Fate fate = Fate::Reuse;
  bool releaseAfterReuse = false;  // the cache was emptied while these blocks waited
  bool mapped = true;
  bool granted = true;  // false for a handle that the driver already has back
  bool isRange = false;
  bool blocked = false;        // it counts in blockedBytes
  bool endsRetention = false;  // it has no blocks, and stands for the last replays of a retaining pool's graphs
  Lane* graphLane = nullptr;   // that its blocks go back to, while the pool retains
  Block* blocks = nullptr;
  std::shared_ptr<Handle> handle;
  std::shared_ptr<CustomSegment> custom;
  std::vector<Fence> fences;  // one for each stream; the first `unreached` are still to come
  std::size_t unreached = 0;
  std::uint64_t started = 0;  // its place in the order in which driver work began
  std::list<Pending>::iterator self;
};

using Fate = Pending::Fate;

class PendingList {
  struct Key {
    std::uintptr_t stream;
    bool adoptable;  // blocks for reuse that wait for this stream alone
    Ticket ticket;
    std::uintptr_t entry;
    auto operator<=>(const Key&) const = default;
  };
  using Index = std::map<Key, Pending*>;

 public:
  static constexpr std::size_t kEveryStream = ~std::size_t{0};
  // Finished entries may hold the last reference to a stream, so the caller lets them die outside the lock.
  using Entries = std::list<Pending>;

  // An entry with its host memory allocated, so that adding it cannot fail.
  class Prepared {
   public:
    explicit Prepared(const std::vector<Fence>& fences = {});
    Pending* operator->() { return &entry_.front(); }

   private:
    friend PendingList;
    Entries entry_{1};
    Index index_;
  };

  void add(Prepared& prepared, Fate fate, Block* blocks) noexcept;
  bool empty() const { return size_ == 0; }
  std::size_t size() const { return size_; }

  std::optional<Fence> earliestOn(const Stream* stream) const;
  // The earliest fence of up to `streams` streams, starting after those of the last call.
  std::vector<Fence> nextEarliest(std::size_t streams);
  // The latest fence on each stream.
  std::vector<Fence> latest(bool withReuse) const;
  // Moves on every entry whose fence on this stream is known to be reached.
  void advance(const Stream& stream) noexcept;

  // Blocks for reuse that wait for nothing but this stream.
  Pending* adoptableBy(const Stream* stream) const;
  Entries& waitingForReuse() { return waitingForReuse_; }

  Entries& ready(Fate fate) { return ready_[static_cast<std::size_t>(fate)]; }
  // Hands a ready entry to the caller, who makes its driver calls and then ends or requeues it.
  void start(Pending& entry) noexcept;
  void requeue(Pending& entry) noexcept;
  std::uint64_t startedSoFar() const { return started_; }
  bool anyInProgress(std::uint64_t upTo) const { return !inProgress_.empty() && inProgress_.front().started <= upTo; }

  Bytes bytesInProgress() const;

  void end(Pending& entry, Entries& finished) noexcept;

  template <class Visit>
  void forEach(Visit visit) const {
    for (const Entries* entries : {&waitingForReuse_, &waitingForRelease_, &inProgress_}) {
      for (const Pending& entry : *entries) visit(entry);
    }
    for (const Entries& entries : ready_) {
      for (const Pending& entry : entries) visit(entry);
    }
  }

 private:
  static Key keyOf(const Pending& entry, const Fence& fence);
  static Fence fenceAt(Index::const_iterator node);
  Entries& listOf(const Pending& entry);
  std::optional<Fence> earliestAt(std::uintptr_t stream) const;
  void pass(Index::iterator node) noexcept;

  Index index_;
  Entries waitingForReuse_;
  Entries waitingForRelease_;
  std::array<Entries, Pending::kFates> ready_;
  Entries inProgress_;
  std::size_t size_ = 0;
  std::uint64_t started_ = 0;
  std::uintptr_t cursor_ = 0;
};

}  // namespace cuda_allocator
