// One attempt to get memory from the driver for a request.
// It sets its addresses and its share of the limit aside, and holds no lock across a driver call, so other threads
// go on allocating. A step that fails hands what it had done to the pending list, which undoes it.
#pragma once

#include "core/grow/request.h"
#include "core/policy/growth.h"
#include "core/release/releaser.h"

namespace cuda_allocator {

enum class Effort : std::uint8_t {
  Quick,
  Thorough,    // look at all the free memory for some to stitch, and make room
  Regardless,  // also disregard the free bytes that the driver reports, unless there is headroom to keep
  LastResort,  // only stitch, from the memory of any class
};

class Growth {
 public:
  // Why advance() returned null.
  enum class Setback : std::uint8_t {
    NoRoom,
    Refused,     // by the driver, although there seemed to be room
    Obstructed,  // addresses that a block is to grow into are in another lane, or pending
    FellBack,    // virtual memory turned out not to work, and the pool now uses segments
  };

  Growth(Guarded<PoolState>& state, Releaser& releaser, Request& request, Effort effort);
  virtual ~Growth() = default;
  Growth(const Growth&) = delete;
  Growth& operator=(const Growth&) = delete;

  // The live block, or null. After NoRoom, another call goes on where this one stopped.
  Block* advance();

  Setback setback() const { return setback_; }
  Bytes roomLacking(const PoolState& state) const { return minusOrZero(nextPiece_, state.accounts.room(deviceRoom_)); }
  // What must still be evicted, beyond what is already leaving, for the next piece to fit.
  Bytes toEvict(const PoolState& state) const;
  // What the device lacks for the rest of the request.
  Bytes deviceShortfall(const PoolState& state) const;

 protected:
  virtual Block* grow() = 0;
  policy::Situation situation(const PoolState& state) const;
  // Evicts from the memory that this request could have used, and returns how much.
  Bytes evictOwn(PoolState& state, Bytes wanted, SizeClasses spared = {}) const;
  void finishReleases(Bytes bytes);

  Guarded<PoolState>& state_;
  Releaser& releaser_;
  Request& request_;
  const Effort effort_;
  Setback setback_ = Setback::NoRoom;
  Bytes nextPiece_ = 0;  // the least that the next driver call can ask for
  Bytes missing_ = request_.size();

 private:
  bool keepsHeadroom_ = false;
  bool asksDriver_ = false;
  Bytes headroomDeficit_ = 0;
  Bytes deviceRoom_ = kLargestSize;  // the most that the pool could reserve, when the driver was asked
};

// Serves a request from a claimed span that is all mapped, and caches what is left over. Needs one spare node.
Block* serveFromSpan(PoolState& state, const Request& request, Block* first, Address end) noexcept;

}  // namespace cuda_allocator
