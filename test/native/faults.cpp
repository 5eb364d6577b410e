// Runs seeded scenarios again and again, failing the k-th driver call or the k-th host allocation, for every k.
// Usage: faults CODE|host STEPS [all]
// STEPS is for the plain pools. A retaining pool, and one with a peer, take three steps. They are slow to wind up, so a
// driver's CODE reaches them only with `all`.
#include <random>

#include "crossings.h"
#include "host_faults.h"
#include "leftovers.h"

using namespace cuda_allocator;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int kIllegalAddress = 700;

// Returns whether the fault fired.
bool runWithFault(bool virtualMemory, PoolKind kind, int code, long nth, int steps) {
  resetDriver();
  simConfigure("capacity", 160.0 * kMiB);
  PoolPtr pool = makePool(virtualMemory, kind);
  std::mt19937_64 random(7);
  const Exerciser::Choose choose = [&](std::uint64_t bound) { return random() % bound; };
  Exerciser user(pool, choose, 1);
  user.faultsPossible = true;
  Crossings crossings(pool, choose);
  hostFaultFired = false;
  if (code != 0) simFailCall(nullptr, nth, code, 1);
  long remaining = code == 0 ? nth : 0;
  for (int step = 0; step < steps; step++) {
    allocationsUntilFailure = remaining;
    try {
      kind == PoolKind::WithPeer ? crossings.take(static_cast<Crossings::Kind>(step)) : user.step();
    } catch (const BackendError&) {
      expect(simFaultFired() != 0, "driver errors only after the fault");
    } catch (const WrongState&) {
      expect(code == kIllegalAddress && simFaultFired() != 0, "only a dead device to keep the pool from waking");
    } catch (const std::bad_alloc&) {
      expect(hostFaultFired, "host errors only after the fault");
    }
    remaining = std::exchange(allocationsUntilFailure, 0);
    pool->validate();
  }
  const bool fired = code == 0 ? hostFaultFired : simFaultFired() != 0;
  if (!fired) resetDriver();
  crossings.finish();

  if (fired && code == kIllegalAddress) {
    user.abandon();
  } else {
    // Stats can be compared with the driver's only while nothing is on its way back.
    pool->emptyCache();
    SimUsage usage{};
    simUsage(0, &usage);
    expect(pool->counters().reservedBytes + user.secondUsersBytes() == usage.bytes,
           "reservedBytes to equal the driver's count");
    user.finish();
  }
  closeAndExpectNothingLeft(std::move(pool));
  return fired;
}

}  // namespace

int main(int argc, char** argv) {
  const int code = argc > 1 && std::string(argv[1]) != "host" ? std::stoi(argv[1]) : 0;
  const int steps = argc > 2 ? std::stoi(argv[2]) : 60;
  long faults = 0;
  using enum PoolKind;
  for (const auto& [virtualMemory, kind] :
       {std::pair{true, Plain}, {false, Plain}, {true, WithPeer}, {true, Retaining}}) {
    if (kind != Plain && code != 0 && argc <= 3) continue;
    for (long nth = 1; runWithFault(virtualMemory, kind, code, nth, kind == Plain ? steps : 3); nth++) faults++;
  }
  expect(stitchedBlocks > 0, "the scenario to stitch a block");
  std::printf("%ld\n", faults);
}
