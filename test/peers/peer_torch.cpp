// PyTorch's CUDACachingAllocator, as shipped in libc10_cuda.so. Configs: "torch" and "torch-expandable".
#include <c10/cuda/CUDACachingAllocator.h>

#include "counting_runtime.h"
#include "peer.h"

namespace caching = c10::cuda::CUDACachingAllocator;

void peer::open(const std::string& config, std::uint64_t capacity) {
  countingDevice.capacity = capacity;
  c10::CachingAllocator::setAllocatorSettings(config == "torch" ? "expandable_segments:False"
                                                                : "expandable_segments:True");
  caching::init(1);
}

void* peer::alloc(std::uint64_t bytes) {
  try {
    return caching::raw_alloc_with_stream(bytes, nullptr);
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
}

void* peer::allocOn(std::uint64_t bytes, unsigned stream) {
  try {
    return caching::raw_alloc_with_stream(bytes, madeUpStream(stream));
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
}

void peer::setBusy(unsigned /*stream*/, bool /*busy*/) {}

void peer::free(void* allocation) { caching::raw_delete(allocation); }

void peer::emptyCache() { caching::emptyCache(); }

bool peer::compact() { return false; }

peer::Usage peer::usage() { return countingDevice.usage; }
