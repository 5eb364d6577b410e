// Where a miss looks for memory, from the cheapest place to the dearest. core/miss.cpp carries out each step.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace cuda_allocator::policy {

enum class MissStep : std::uint8_t {
  UseFinished,         // pending memory whose work has finished, and clean memory
  UseIdleStreams,      // the caches of streams that have no work left
  Grow,                // new handles or a new segment, or idle handles moved
  UseBusyStreams,      // the caches of other streams, by making this stream wait for them
  GrowMakingRoom,      // give back idle memory of the wrong shape, and get it anew
  TakeFromOtherPools,  // as much of their caches as the device lacks
  WaitForPending,
  UseAnyFit,
  ReleaseEverything,
  GrowRegardless,  // of the free bytes that the driver reports
};

inline constexpr std::array kMissOrder{
    MissStep::UseFinished, MissStep::UseIdleStreams, MissStep::Grow,
    // From here on, memory is short.
    MissStep::UseBusyStreams, MissStep::GrowMakingRoom, MissStep::TakeFromOtherPools, MissStep::WaitForPending,
    MissStep::UseAnyFit, MissStep::ReleaseEverything, MissStep::GrowRegardless,
    MissStep::ReleaseEverything,  // what the last step got before the driver refused
};

// While memory is ample a miss asks this few other streams, so that it costs the same however many there are.
inline constexpr std::size_t kStreamsPerMiss = 8;

// Other threads can take the room that a miss has made. It then makes room again, up to this many times.
inline constexpr unsigned kMostRetries = 12;

// What to ask of the other pools. After the first few tries it doubles, so that some is left when others take theirs.
inline std::uint64_t wantedFromOtherPools(std::uint64_t shortfall, unsigned tries) {
  return tries < 3 ? shortfall : shortfall << std::min(tries - 2, 10U);
}

}  // namespace cuda_allocator::policy
