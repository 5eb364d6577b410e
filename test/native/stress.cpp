// Eight threads allocate, free, reconfigure, trim and read stats on one pool, and close each other's streams, while
// the simulated GPU's work is delayed at random. In shorter runs the pool retains or has a peer, and they also share
// buffers and copy between devices. Usage: stress STEPS SEED
#include <random>

#include "crossings.h"
#include "leftovers.h"

using namespace cuda_allocator;  // NOLINT(google-build-using-namespace)

constexpr unsigned long kMostExtraSteps = 20'000;

int main(int argc, char** argv) {
  const unsigned long mostSteps = argc > 1 ? std::stoul(argv[1]) : 2000;
  const unsigned long seed = argc > 2 ? std::stoul(argv[2]) : 1;
  resetDriver();
  simConfigure("randomDelayMicros", 40);
  // The large device has the large handles that compact() replaces.
  using enum PoolKind;
  for (const auto& [virtualMemory, mebibytes, kind] : {std::tuple{true, 512.0, Plain},
                                                       {false, 512.0, Plain},
                                                       {true, 16384.0, Plain},
                                                       {true, 512.0, WithPeer},
                                                       {false, 512.0, WithPeer},
                                                       {true, 512.0, Retaining},
                                                       {false, 512.0, Retaining}}) {
    const unsigned long steps = kind == Plain ? mostSteps : mostSteps / 16;
    simConfigure("capacity", mebibytes * kMiB);
    stitchedBlocks = 0;
    PoolPtr pool = makePool(virtualMemory, kind);
    std::optional<SharedStreams> shared(std::in_place);
    const bool mustPress = kind == Plain;
    const bool mustCompact = mebibytes >= 1024;
    const bool mustStitch = virtualMemory;
    std::atomic<bool> compacted = false;
    // When these happen depends on the threads' schedule, so a run goes on until they have.
    const auto unreached = [&]() -> const char* {
      if (mustPress && pool->stats().retries == 0) return "the run to have reached memory pressure";
      if (mustCompact && !compacted) return "the run to have compacted a handle";
      return mustStitch && stitchedBlocks == 0 ? "the run to have stitched a block" : nullptr;
    };
    std::vector<std::thread> threads;
    for (std::uint64_t thread = 1; thread <= 8; thread++) {
      threads.emplace_back([&, thread] {
        std::mt19937_64 random((seed * 100) + thread);
        const Exerciser::Choose choose = [&](std::uint64_t bound) { return random() % bound; };
        Exerciser user(pool, choose, thread << 40, &*shared);
        Crossings crossings(pool, choose);
        for (unsigned long step = 0; step < steps || (step < steps + kMostExtraSteps && unreached()); step++) {
          kind != Plain&& choose(4) == 0 ? crossings.step() : user.step();
          if (step % 16 == 0) pool->validate();
          if (user.hasCompacted()) compacted = true;
        }
        crossings.finish();
        user.finish();
      });
    }
    for (std::thread& thread : threads) thread.join();
    shared.reset();
    expect(pool->stats().allocs > steps, "the run to have allocated");
    expect(!unreached(), unreached());
    closeAndExpectNothingLeft(std::move(pool));
    SimUsage left{};
    simUsage(0, &left);
    expect(left.leakedAtContextRelease == 0, "nothing to be left to the context");
  }
  std::puts("ok");
}
