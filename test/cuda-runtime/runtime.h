// What the parts of the simulated CUDA runtime share.
#pragma once

#include <cstdint>
#include <vector>

#include "../sim/control.h"

// Queues a kernel that computes nothing, but occupies the stream and uses these ranges. Returns a cudaError_t.
int occupy(void* stream, const std::vector<SimRange>& ranges);

inline SimRange reads(const void* pointer, uint64_t bytes) { return {reinterpret_cast<uint64_t>(pointer), bytes, 0}; }
inline SimRange writes(const void* pointer, uint64_t bytes) { return {reinterpret_cast<uint64_t>(pointer), bytes, 1}; }
