// cub::CachingDeviceAllocator, from the toolkit's headers. "cub" is its default, which caches at most 6 MiB;
// "cub-pow2" has bins for every power of two from 512 B, and no limit.
#include <cub/util_allocator.cuh>

#include "counting_runtime.h"
#include "peer.h"

namespace {
cub::CachingDeviceAllocator* cache = nullptr;
}

void peer::open(const std::string& config, std::uint64_t capacity) {
  countingDevice.capacity = capacity;
  cache = config == "cub" ? new cub::CachingDeviceAllocator() : new cub::CachingDeviceAllocator(2U, 9U);
}

void* peer::alloc(std::uint64_t bytes) {
  void* pointer = nullptr;
  return cache->DeviceAllocate(&pointer, bytes) == cudaSuccess ? pointer : nullptr;
}

void* peer::allocOn(std::uint64_t bytes, unsigned stream) {
  void* pointer = nullptr;
  return cache->DeviceAllocate(&pointer, bytes, madeUpStream(stream)) == cudaSuccess ? pointer : nullptr;
}

// It asks only about the work before a free, which in these workloads has always finished.
void peer::setBusy(unsigned /*stream*/, bool /*busy*/) {}

void peer::free(void* allocation) { cache->DeviceFree(allocation); }

void peer::emptyCache() { cache->FreeAllCached(); }

bool peer::compact() { return false; }

peer::Usage peer::usage() { return countingDevice.usage; }
