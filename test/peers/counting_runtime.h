// What counting_runtime.cpp exposes besides the CUDA runtime's API.
#pragma once

#include "peer.h"

struct CountingDevice {
  std::uint64_t capacity;
  peer::Usage usage;
};

extern "C" CountingDevice countingDevice;

// The runtime never looks inside a stream.
inline struct CUstream_st* madeUpStream(unsigned index) {
  return reinterpret_cast<struct CUstream_st*>((std::uintptr_t{index} + 1) << 12);
}
