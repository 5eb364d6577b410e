// Reads the CUDA_ALLOCATOR_* variables, for Node and for C or Python that opens the binary.
#pragma once

#include <functional>

#include "runtime/options.h"

namespace cuda_allocator {

// Which unreachable buffers are freed.
enum class Collect : std::uint8_t {
  None,
  Safe,  // those whose address was never handed out
  All,   // the others too, once their epoch has ended
};

struct Environment {
  Options options;
  std::string recordTo;  // empty if nothing is to be recorded
  // These two belong to a JavaScript thread.
  std::optional<Collect> collect;
  std::optional<bool> captureStacks;
};

// Gives a variable's value, which is empty if it is not set.
using Variables = std::function<std::string(const std::string& name)>;

// Throws std::out_of_range, naming the variable, for a bad value.
Environment parseEnvironment(const Variables& variables);
std::string processVariable(const std::string& name);
// On stderr.
void warnOfUnknownVariables();

}  // namespace cuda_allocator
