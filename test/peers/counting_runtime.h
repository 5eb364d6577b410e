// What counting_runtime.cpp exposes besides the CUDA runtime's API.
#pragma once

#include "peer.h"

struct CountingDevice {
  std::uint64_t capacity;
  peer::Usage usage;
};

extern "C" CountingDevice countingDevice;
