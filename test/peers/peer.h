// What an allocator must define to be measured by measure.cpp.
#pragma once

#include <cstdint>
#include <string>

namespace peer {

// As counted by the driver beneath the allocator, never by the allocator itself.
struct Usage {
  std::uint64_t bytes;
  std::uint64_t peakBytes;
  std::uint64_t calls;    // ours: of any kind; the peers': those that have a cost
  double modelledMicros;  // by native/backend/cost_model.h
};

// Called once in each process.
void open(const std::string& config, std::uint64_t capacity);
void* alloc(std::uint64_t bytes);                     // null if, and only if, out of memory
void* allocOn(std::uint64_t bytes, unsigned stream);  // the same on one of many streams, which is made when first named
// Whether work is running on that stream. Only an allocator that asks its streams can tell.
void setBusy(unsigned stream, bool busy);
void free(void* allocation);
void emptyCache();
bool compact();  // false, having done nothing, if the allocator cannot compact
Usage usage();

}  // namespace peer
