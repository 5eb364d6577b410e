// What the queue of uses keeps for each pool, under its own mutex.
#pragma once

#include <chrono>

#include "backend/backend.h"

namespace cuda_allocator {

class Use;

// What some runs had taken between them when they got in each other's way. For a while, no more is let in at once.
struct RunBudget {
  Bytes bytes = 0;
  std::chrono::steady_clock::time_point until;
};

struct PoolUsage {
  using Time = std::chrono::steady_clock::time_point;

  std::size_t begun = 0;  // uses that have not ended
  std::size_t active = 0;
  const Use* sleep = nullptr;  // that has been asked for
  bool swapping = false;
  bool timerRuns = false;
  Time lastUse = std::chrono::steady_clock::now();
  Time turnBegan = lastUse;
  Time leavesUntil;            // of a pool that has just closed, whose memory is on its way back
  Time nextSwapTry;            // after one that failed
  unsigned interruptions = 0;  // turns in a row that ended while the pool had more to do
  RunBudget budget;
};

}  // namespace cuda_allocator
