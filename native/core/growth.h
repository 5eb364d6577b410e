// One attempt to get memory from the driver for a request: a new segment, or handles mapped into a range.
// It sets its addresses and its share of the limit aside, and holds no lock across a driver call, so other threads
// go on allocating. A step that fails hands what it had done to the pending list, which undoes it.
#pragma once

#include "core/policy/growth.h"
#include "core/policy/moves.h"
#include "core/releaser.h"

namespace cuda_allocator {

// What an unusual request adds to an ordinary one.
struct Extras {
  Bytes maxBytes = 0;        // for a new resizable block
  Block* extends = nullptr;  // or the live block that the requested bytes are to be added to
  Bytes newLength = 0;       // of that block
  CustomSegment* custom = nullptr;
  bool forGraph = false;  // its stream is capturing
};

struct Request {
  Lane& lane;
  Memory& memory;
  SizeClass sizeClass;
  Bytes bytes;
  Extras extras;

  Bytes size() const { return roundUp(bytes, kAlignment); }
};

class Growth {
 public:
  enum class Effort : std::uint8_t {
    Quick,
    Thorough,    // look at every idle handle for one to move
    Regardless,  // also disregard the free bytes that the driver reports, unless there is headroom to keep
  };

  Growth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort)
      : state_(state), releaser_(releaser), request_(request), effort_(effort) {}
  ~Growth() { abandon(); }
  Growth(const Growth&) = delete;
  Growth& operator=(const Growth&) = delete;

  // The live block, or null if memory is short. Once there is more room, another call goes on where this one stopped.
  Block* advance();

  // These describe the latest null.
  // Addresses that the block is to grow into are in another lane, or pending.
  bool obstructed() const { return request_.extras.extends && inRange_ && !span_.first && !refused_; }
  bool refused() const { return refused_; }  // by the driver, and not for want of room
  Bytes roomLacking(const PoolState& state) const { return minusOrZero(nextPiece_, state.accounts.room(deviceRoom_)); }
  // What must still be evicted, beyond what is already leaving, for the next piece to fit.
  Bytes toEvict(const PoolState& state) const;
  // What the device lacks for the rest of the request.
  Bytes deviceShortfall(const PoolState& state) const;

 private:
  struct Piece;

  void begin();
  void measureRoom();
  policy::Situation situation(const PoolState& state) const;
  Block* growSegment();
  Block* growRangeOrFallBack();
  Block* growRange();
  void planSegment();
  void releaseOtherClasses();
  void finishReleases(Bytes bytes);
  policy::Span findSpan(const PoolState& state) const;
  void claimSpan();
  void addRange(Bytes size);
  bool planPiece(PoolState& state, Piece& piece);
  bool createHandle(Piece& piece);
  void mapPiece(Piece& piece);
  Block* finish(PoolState& state, Block* block) noexcept;
  void abandon() noexcept;
  void unclaim(PoolState& state) noexcept;

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  Request& request_;
  const Effort effort_;
  policy::Search search_ = policy::Search::Quick;
  bool begun_ = false;
  bool keepsHeadroom_ = false;
  bool asksDriver_ = false;
  bool inRange_ = false;
  bool refused_ = false;
  Bytes headroomDeficit_ = 0;
  Bytes deviceRoom_ = kLargestSize;  // the most that the pool could reserve, when the driver was asked
  Bytes page_ = 0;
  Bytes nextPiece_ = 0;    // the least that the next driver call can ask for
  Bytes missing_ = 0;      // of the whole request
  policy::Span span_;      // its blocks are claimed
  Block* next_ = nullptr;  // the first of them that may be a hole
};

}  // namespace cuda_allocator
