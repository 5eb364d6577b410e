// What a driver call would cost on a GPU, in microseconds for one handle or segment of the given size.
// The five virtual-memory calls are a fit to one H100's published figures (napplesty/zero-cuda-graph), and the other
// two are estimates. The model is good for comparing policies, and may be three times off as a prediction.
// Only benchmarks read it: `cuda-allocator bench` through the host backend, and the drivers under test/.
#pragma once

#include <cstdint>

namespace cuda_allocator::cost_model {

struct Cost {
  double fixed;
  double perMiB;

  constexpr double micros(std::uint64_t bytes) const { return fixed + (perMiB * static_cast<double>(bytes) / 0x1p20); }
};

inline constexpr Cost kCreate{10, 0.02};
inline constexpr Cost kMap{0.5, 0};
inline constexpr Cost kSetAccess{77, 0.08};
inline constexpr Cost kUnmap{36, 0};
inline constexpr Cost kRelease{35, 0.22};
inline constexpr Cost kAlloc{90, 0.1};
inline constexpr Cost kFree{70, 0.3};

}  // namespace cuda_allocator::cost_model
