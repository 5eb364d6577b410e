// Eight threads allocate, free, reconfigure, trim and read stats on one pool, and close each other's streams, while
// the simulated GPU's work is delayed at random. Usage: stress STEPS SEED
#include <random>

#include "leftovers.h"

using namespace cuda_allocator;  // NOLINT(google-build-using-namespace)

int main(int argc, char** argv) {
  const unsigned long steps = argc > 1 ? std::stoul(argv[1]) : 2000;
  const unsigned long seed = argc > 2 ? std::stoul(argv[2]) : 1;
  simConfigure("randomDelayMicros", 40);
  // The large device has the large handles that compact() replaces.
  for (const auto& [virtualMemory, mebibytes] : {std::pair{true, 512.0}, {false, 512.0}, {true, 16384.0}}) {
    simConfigure("capacity", mebibytes * kMiB);
    PoolPtr pool = makePool(virtualMemory);
    std::optional<SharedStreams> shared(std::in_place);
    std::atomic<bool> compacted = false;
    std::vector<std::thread> threads;
    for (std::uint64_t thread = 1; thread <= 8; thread++) {
      threads.emplace_back([&, thread] {
        std::mt19937_64 random((seed * 100) + thread);
        Exerciser user(pool, [&](std::uint64_t bound) { return random() % bound; }, thread << 40, &*shared);
        for (unsigned long step = 0; step < steps; step++) {
          user.step();
          if (step % 16 == 0) pool->validate();
        }
        if (user.hasCompacted()) compacted = true;
        user.finish();
      });
    }
    for (std::thread& thread : threads) thread.join();
    shared.reset();
    const Stats stats = pool->stats();
    expect(stats.allocs > steps && stats.retries > 0, "the run to have reached memory pressure");
    expect(compacted || mebibytes < 1024, "the run to have compacted a handle");
    closeAndExpectNothingLeft(std::move(pool));
    SimUsage left{};
    simUsage(0, &left);
    expect(left.leakedAtContextRelease == 0, "nothing to be left to the context");
  }
  std::puts("ok");
}
