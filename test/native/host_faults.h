// Makes this thread's n-th host allocation fail. It replaces operator new, so a program includes it once.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <new>
#include <utility>

inline thread_local long allocationsUntilFailure = 0;
inline bool hostFaultFired = false;

// NOLINTBEGIN(misc-definitions-in-headers): a replacement must not be inline
// Not exported (see CMakeLists.txt), so only the engine and the test program use it.
void* operator new(std::size_t size) {
  if (std::exchange(allocationsUntilFailure, std::max(allocationsUntilFailure - 1, 0L)) == 1) {
    hostFaultFired = true;
    throw std::bad_alloc();
  }
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void* operator new[](std::size_t size) { return operator new(size); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(misc-definitions-in-headers)
