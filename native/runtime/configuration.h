// The options of the default and pinned pools: the environment's, under the program's, under each device's.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "runtime/devices.h"
#include "runtime/environment.h"

namespace cuda_allocator {

class Configuration {
 public:
  static Configuration& instance();

  // The first call wins, so that a worker cannot undo what the program has configured. If options are needed before
  // any call, the variables are read here. Returns whether it was the first.
  // A process that was `forked` by another is one of several with these variables, and replaces no recording.
  bool setEnvironment(const Environment& environment, bool forked = false);
  // For every device, unless one is named. It checks nothing and tells no pool: PoolRegistry::configure does both.
  void change(const Options& changes, std::optional<int> device);
  // Goes up with each change.
  std::uint64_t version() const { return version_; }

  Options optionsFor(std::optional<int> device);
  Options inheritedByPrivatePool(int device);
  ChosenBackend backend(std::optional<int> device = std::nullopt) {
    return chooseBackend(optionsFor(device).backendChoice());
  }
  // True once in the life of the process.
  bool firstFallback() { return !warned_.exchange(true); }

 private:
  Configuration() = default;
  Options environment();

  std::mutex mutex_;
  std::optional<Options> environment_;
  Options general_;
  std::map<int, Options> byDevice_;
  std::atomic<std::uint64_t> version_ = 0;
  std::atomic<bool> warned_ = false;
};

}  // namespace cuda_allocator
