#include "runtime/sharing.h"

#include "backend/cuda_device.h"
#include "runtime/copies.h"

namespace cuda_allocator::sharing {
namespace {

std::shared_ptr<CudaDevice> openGpu(const ChosenBackend& backend, int ordinal) {
  return std::static_pointer_cast<CudaDevice>(openDevice(backend, ordinal));
}

// Processes number their devices differently when CUDA_VISIBLE_DEVICES differs.
std::shared_ptr<Device> deviceToOpenOn(const ChosenBackend& backend, SharedHeader header, std::optional<int> named) {
  if (backend.kind == BackendKind::Host) return openDevice(backend, named.value_or(0));
  header.busId.back() = 0;
  for (int ordinal = 0; ordinal < backend.deviceCount; ordinal++) {
    const std::shared_ptr<CudaDevice> owner = openGpu(backend, ordinal);
    if (owner->busId() != header.busId.data()) continue;
    const std::shared_ptr<CudaDevice> opener = openGpu(backend, named.value_or(ordinal));
    if (opener == owner || opener->canAccess(*owner)) return opener;
    throw std::out_of_range("Expected device to be the buffer's, " + std::to_string(ordinal) +
                            ", or one that can be its peer, received " + std::to_string(opener->ordinal()));
  }
  throw std::out_of_range(std::string("Expected a token for a GPU that this process can see, received one for ") +
                          header.busId.data() + ". Check CUDA_VISIBLE_DEVICES.");
}

}  // namespace

Block* allocate(ManagedPool& pool, Bytes bytes, const std::shared_ptr<Stream>& stream, std::string_view label) {
  const auto segment = std::make_shared<ExportedSegment>(openDevice(pool.backend, pool.ordinal), bytes);
  return pool.allocateCustom(bytes, stream, segment, label);
}

Token share(const Buffer& buffer) {
  CustomSegment* segment = customSegmentOf(*buffer.block);
  if (buffer.pool->role == ManagedPool::Role::Imported) {
    copies::finishQueued(buffer);
    const auto& imported = static_cast<ImportedSegment&>(*segment);
    return Token{imported.path(), imported.header()};
  }
  // An opener sees the whole segment, and the driver may have left this process's old bytes in it.
  if (buffer.pool->backend.kind == BackendKind::Cuda) copies::clearPadding(buffer);
  copies::finishQueued(buffer);
  auto& exported = static_cast<ExportedSegment&>(*segment);
  return Token{exported.path(), exported.publish()};
}

Buffer open(const std::string& path, const std::string& id, std::optional<int> device) {
  const auto segment = std::make_shared<ImportedSegment>(path, id);
  const SharedHeader& header = segment->header();
  const ChosenBackend backend =
      chooseBackend(header.backend == BackendKind::Cuda ? BackendChoice::Cuda : BackendChoice::Host);
  const std::shared_ptr<Device> opener = deviceToOpenOn(backend, header, device);
  segment->openOn(opener);
  // The memory is the owner's, so no limit of this process applies. Only the host backend would take one so high.
  const Options options{.limit = Limit{kLargestSize}, .virtualMemory = VirtualMemory::Off};
  const PoolPtr pool = ManagedPool::create(ManagedPool::Role::Imported, backend, opener, options);
  const Buffer buffer{pool, pool->allocateCustom(header.byteLength, nullptr, segment)};
  pool->close();
  return buffer;
}

std::size_t closeFreed() {
  for (const PoolPtr& pool : ManagedPool::all()) {
    if (pool->role == ManagedPool::Role::Imported && pool->counters().liveBuffers == 0) pool->maintenance().workOnce();
  }
  return ImportedSegment::count();
}

}  // namespace cuda_allocator::sharing
