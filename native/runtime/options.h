// Settings as users give them: a few at a time, each layer over the one before.
#pragma once

#include <set>

#include "core/support/settings.h"

namespace cuda_allocator {

enum class BackendChoice : std::uint8_t { Auto, Cuda, Host };

struct Peers {
  bool all = false;
  std::set<int> devices;
  bool operator==(const Peers&) const = default;
};

struct Options {
  std::optional<Bytes> splitThreshold;
  std::optional<Bytes> recycleThreshold;
  std::optional<Limit> limit;
  std::optional<Bytes> maxCached;
  std::optional<Bytes> headroom;
  std::optional<Limit> pinnedLimit;
  std::optional<std::chrono::microseconds> idleTimeout;
  std::optional<std::optional<std::chrono::microseconds>> sleepAfter;  // an empty one inside turns it off
  std::optional<VirtualMemory> virtualMemory;
  std::optional<BackendChoice> backend;
  std::optional<Peers> peers;
  std::optional<bool> retain;

  Options over(Options base) const {
    const auto apply = [&](auto field) {
      if (this->*field) base.*field = this->*field;
    };
    apply(&Options::splitThreshold);
    apply(&Options::recycleThreshold);
    apply(&Options::limit);
    apply(&Options::maxCached);
    apply(&Options::headroom);
    apply(&Options::pinnedLimit);
    apply(&Options::idleTimeout);
    apply(&Options::sleepAfter);
    apply(&Options::virtualMemory);
    apply(&Options::backend);
    apply(&Options::peers);
    apply(&Options::retain);
    return base;
  }

  BackendChoice backendChoice() const { return backend.value_or(BackendChoice::Auto); }

  Settings forDevice() const {
    Settings settings = shared();
    settings.splitThreshold = splitThreshold;
    settings.recycleThreshold = recycleThreshold.value_or(kUnlimited);
    settings.limit = limit.value_or(Limit{});
    settings.headroom = headroom.value_or(0);
    settings.virtualMemory = virtualMemory.value_or(VirtualMemory::Auto);
    settings.retain = retain.value_or(false);
    settings.sleepAfter = sleepAfter.value_or(std::nullopt);
    return settings;
  }

  Settings forPinned() const {
    Settings settings = shared();
    settings.splitThreshold = kUnlimited;
    settings.limit = pinnedLimit.value_or(Limit{.share = 0.5});
    settings.virtualMemory = VirtualMemory::Off;
    return settings;
  }

 private:
  Settings shared() const {
    Settings settings;
    settings.maxCached = maxCached.value_or(kUnlimited);
    settings.idleTimeout = idleTimeout.value_or(std::chrono::microseconds::zero());
    return settings;
  }
};

}  // namespace cuda_allocator
