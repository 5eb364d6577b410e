// Fails each driver call, or each host allocation, of compact(), sleep() and wake() in turn.
// Usage: relocation_faults CODE|host
#include <malloc.h>

#include "host_faults.h"
#include "leftovers.h"

using namespace cuda_allocator;  // NOLINT(google-build-using-namespace)

namespace {

constexpr int kIllegalAddress = 700;
constexpr Bytes kCapacity = kMiB * 1024 * 80;

enum class Call : std::uint8_t { Compact, CompactWhenFull, Sleep, Wake };

struct Fault {
  int code;  // 0 for a host allocation
  long nth;
  bool lasting;  // every later driver call fails too, until the call under test has returned
};

template <class Visit>
void forEachEnd(const std::vector<Buffer>& buffers, Visit visit) {
  for (const Buffer& buffer : buffers) {
    for (const Bytes offset : {Bytes{0}, buffer.block->requested() - 8})
      visit(buffer, offset, buffer.block->address + offset);
  }
}

// A large block between two that were freed.
Block* leaveBetweenGaps(ManagedPool& pool, Bytes size) {
  pool.free(pool.allocate(4 * size));
  const std::array blocks{pool.allocate(size), pool.allocate(size), pool.allocate(size)};
  pool.free(blocks[0]);
  pool.free(blocks[2]);
  return blocks[1];
}

// A block over one handle and a part of another, which are not neighbours.
Block* stitch(ManagedPool& pool) {
  const std::array blocks{pool.allocate(6 * kMiB), pool.allocate(2 * kMiB), pool.allocate(6 * kMiB)};
  pool.free(blocks[0]);
  pool.free(blocks[2]);
  Block* stitched = pool.allocate((6 * kMiB) + 256);
  expect(stitched->sizeClass == SizeClass::Stitched, "a stitched block");
  pool.free(blocks[1]);
  return stitched;
}

// A small buffer, and a large one that keeps idle memory.
std::vector<Buffer> strand(const PoolPtr& pool, Bytes size, bool stitched) {
  std::vector<Buffer> buffers{{pool, stitched ? stitch(*pool) : leaveBetweenGaps(*pool, size)},
                              {pool, pool->allocate(64)}};
  pool->emptyCache();
  forEachEnd(buffers, [](const Buffer& buffer, Bytes offset, std::uint64_t stamp) {
    copies::write(buffer, offset, {reinterpret_cast<const std::uint8_t*>(&stamp), sizeof stamp});
  });
  return buffers;
}

void sleep(ManagedPool& pool) {
  if (pool.relocator().beginSleep()) pool.relocator().finishSleep();
}

Bytes grantedByDriver() {
  SimUsage usage{};
  simUsage(0, &usage);
  return usage.bytes;
}

// Returns whether the fault fired.
bool runWithFault(Call call, bool stitched, Fault fault) {
  simReset();
  simConfigure("capacity", kCapacity);
  PoolPtr pool = makePool(true);
  std::vector<Buffer> buffers =
      strand(pool, (call == Call::Sleep || call == Call::Wake ? 3 * kMiB : 33 * kMiB) + 256, stitched);
  const Bytes before = grantedByDriver();
  if (call == Call::CompactWhenFull) simConfigure("otherProcessBytes", static_cast<double>(kCapacity - before));
  if (call == Call::Wake) sleep(*pool);

  const Owns all = [](const Block& /*block*/) { return true; };
  hostFaultFired = false;
  if (fault.code != 0) simFailCall(nullptr, fault.nth, fault.code, fault.lasting ? -1 : 1);
  allocationsUntilFailure = fault.code == 0 ? fault.nth : 0;
  bool threw = false;
  try {
    if (call == Call::Sleep) {
      sleep(*pool);
    } else if (call == Call::Wake) {
      pool->relocator().wake();
    } else {
      pool->relocator().compact(all);
    }
  } catch (const std::exception&) {
    threw = true;
  }
  allocationsUntilFailure = 0;
  const bool fired = hostFaultFired || simFaultFired() != 0;
  const bool dead = fired && fault.code == kIllegalAddress;
  if (!dead) simReset();
  expect(fired || !threw, "errors only after the fault");
  expect(fired || call == Call::Wake || grantedByDriver() < before, "memory to be given back");
  pool->validate();

  if (!dead) {
    pool->emptyCache();
    expect(pool->counters().reservedBytes == grantedByDriver(), "reservedBytes to equal the driver's count");
    if (call == Call::Wake && threw && !fault.lasting) expect(grantedByDriver() == 0, "a failed wake to hold nothing");
    if (call == Call::Wake || (call == Call::Sleep && !threw)) pool->relocator().wake();
    forEachEnd(buffers, [](const Buffer& buffer, Bytes offset, std::uint64_t stamp) {
      std::uint64_t found = 0;
      copies::read(buffer, offset, {reinterpret_cast<std::uint8_t*>(&found), sizeof found});
      expect(found == stamp, "a live buffer to keep its bytes");
    });
    pool->validate();
  }
  for (const Buffer& buffer : std::exchange(buffers, {})) pool->free(buffer.block);
  closeAndExpectNothingLeft(std::move(pool));
  return fired;
}

}  // namespace

int main(int argc, char** argv) {
  // Each round copies tens of MiB. By default malloc returns them to the kernel, and page faults take most of the time.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  const int code = argc > 1 && std::string(argv[1]) != "host" ? std::stoi(argv[1]) : 0;
  long faults = 0;
  for (const Call call : {Call::Compact, Call::CompactWhenFull, Call::Sleep, Call::Wake}) {
    for (const bool lasting : {false, true}) {
      if (lasting && (code == 0 || code == kIllegalAddress)) continue;
      for (const bool stitched : {false, true}) {
        for (long nth = 1; runWithFault(call, stitched, {code, nth, lasting}); nth++) faults++;
      }
    }
  }
  std::printf("%ld\n", faults);
}
