// Our core, with its lock, on the cuda backend over the simulated driver. Configs: "ours", and "segments" with an
// optional ":SPLIT_MIB:RECYCLE_MIB", where 0 is off.
#include <cstdio>

#include "control.h"
#include "peer.h"
#include "runtime/managed_pool.h"

using namespace cuda_allocator;  // NOLINT(google-build-using-namespace)

namespace {
ManagedPool* pool = nullptr;

const std::shared_ptr<Stream>& streamAt(unsigned index) {
  static std::map<unsigned, std::shared_ptr<Stream>> streams;
  std::shared_ptr<Stream>& stream = streams[index];
  if (!stream) stream = Stream::create(openDevice(pool->backend, 0));
  return stream;
}
}  // namespace

void peer::open(const std::string& config, std::uint64_t capacity) {
  simConfigure("capacity", static_cast<double>(capacity));
  Options options;
  if (config != "ours") options.virtualMemory = VirtualMemory::Off;
  unsigned split = 0;
  unsigned recycle = 0;
  if (std::sscanf(config.c_str(), "segments:%u:%u", &split, &recycle) == 2) {
    options.splitThreshold = split == 0 ? kUnlimited : split * kMiB;
    options.recycleThreshold = recycle == 0 ? kUnlimited : recycle * kMiB;
  }
  const ChosenBackend backend = chooseBackend(BackendChoice::Cuda);
  static const PoolPtr owner =
      ManagedPool::create(ManagedPool::Role::Private, backend, openDevice(backend, 0), options);
  pool = owner.get();
}

void* peer::alloc(std::uint64_t bytes) {
  try {
    return pool->allocate(bytes);
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

void* peer::allocOn(std::uint64_t bytes, unsigned stream) {
  try {
    return pool->allocate(bytes, streamAt(stream));
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

void peer::setBusy(unsigned stream, bool busy) {
  const StreamHandle handle = *streamAt(stream)->handle();
  busy ? simHold(handle, 0) : simRelease(handle, 0);
}

void peer::free(void* allocation) { pool->free(static_cast<Block*>(allocation)); }

void peer::emptyCache() { pool->emptyCache(); }

bool peer::compact() {
  pool->relocator().compact([](const Block&) { return true; });
  return true;
}

peer::Usage peer::usage() {
  SimUsage usage{};
  simUsage(0, &usage);
  return {usage.bytes, usage.peakBytes, simTotalCalls(), simModelledMicros()};
}
