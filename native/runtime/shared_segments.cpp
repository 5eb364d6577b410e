#include "runtime/shared_segments.h"

#include <algorithm>
#include <map>
#include <random>

#include "backend/cuda_device.h"
#include "runtime/errors.h"

namespace cuda_allocator {
namespace {

using platform::SharedFile;
using Id = decltype(SharedHeader::id);

constexpr Bytes kBytesOffset = SharedFile::kMappingStep;
// A dying process may lose its lock before the driver has closed its access.
constexpr std::chrono::milliseconds kTimeToDie(250);
// How long an owner that is short of memory waits for an opener that has freed the buffer to close it.
constexpr std::chrono::milliseconds kTimeToClose(250);
constexpr Bytes kLeavingMarkOffset = sizeof(SharedHeader);

void setLeavingMark(const SharedFile& file, bool leaving) noexcept {
  const std::array mark{static_cast<std::byte>(leaving)};
  file.write(mark, kLeavingMarkOffset);
}

// CUDA does not let a process open its own handle, so such an opener takes the owner's address from here.
struct Published {
  std::mutex mutex;
  std::map<Id, std::weak_ptr<ExportedSegment>> byId;
};

Published& published() {
  static Published& all = *new Published();  // never destroyed: background threads outlive main
  return all;
}

std::shared_ptr<ExportedSegment> findPublished(const Id& id) {
  const std::lock_guard lock(published().mutex);
  const auto found = published().byId.find(id);
  return found == published().byId.end() ? nullptr : found->second.lock();
}

Id randomId() {
  std::random_device random;
  Id id{};
  for (char& digit : id) digit = "0123456789abcdef"[random() % 16];
  return id;
}

CudaDevice& gpu(Device& device) { return static_cast<CudaDevice&>(device); }

Address importFromOtherProcess(CudaDevice& device, const IpcHandle& handle) {
  try {
    return device.importSegment(handle);
  } catch (const BackendError& error) {
    // Which is how the driver refuses a handle of the caller's own process.
    if (error.code != cu::kInvalidContext) throw;
    throw InvalidState(
        "The token is from another installed copy of cuda-allocator in this process, and CUDA does not let a process "
        "open its own memory. Install one copy: `npm ls cuda-allocator` lists them.");
  }
}

}  // namespace

ExportedSegment::ExportedSegment(std::shared_ptr<Device> device, Bytes byteLength)
    : device_(std::move(device)), header_{.id = randomId(), .byteLength = byteLength, .backend = device_->kind()} {}

ExportedSegment::~ExportedSegment() {
  const std::lock_guard lock(published().mutex);
  published().byId.erase(header_.id);
}

Address ExportedSegment::allocate(Memory& memory, Bytes size) {
  const bool host = header_.backend == BackendKind::Host;
  if (!file_)  // a miss may try more than once
    file_ = SharedFile::create("cuda-allocator-" + std::string(id()), kBytesOffset + (host ? size : 0));
  return address_ = host ? file_->map(kBytesOffset, size) : memory.allocateSegment(size);
}

const SharedHeader& ExportedSegment::publish() {
  if (published_) return header_;
  if (header_.backend == BackendKind::Cuda) {
    header_.handle = gpu(*device_).exportSegment(address_);
    gpu(*device_).busId().copy(header_.busId.data(), header_.busId.size() - 1);
  }
  {
    const std::lock_guard lock(published().mutex);
    published().byId[header_.id] = weak_from_this();
  }
  published_ = file_->write(std::as_bytes(std::span(&header_, 1)));
  if (!published_) throw cu::makeError(cu::kOperatingSystem, "could not write a shared buffer's file");
  return header_;
}

void ExportedSegment::blockFreed() noexcept {
  const Id none{};
  file_->write(std::as_bytes(std::span(none)));
}

void ExportedSegment::free(Memory& memory, Address address, Bytes size) {
  blockFreed();  // the freeing thread may not have got that far
  if (header_.backend == BackendKind::Host) return SharedFile::unmap(address, size);  // openers have their own mappings
  {
    const std::lock_guard lock(freeing_);
    if (!freeFrom_ && file_->tryLock(SharedFile::Lock::Exclusive))
      freeFrom_ = wasOpen_ && !openerHasJustLeft() ? Clock::now() + kTimeToDie : Clock::time_point();
    if (!freeFrom_) {
      wasOpen_ = true;
      openerHasJustLeft();  // so that an old mark does not pass for the last opener's
    }
    if (!freeFrom_ || Clock::now() < *freeFrom_) throw InvalidState("another process has it open");
  }
  memory.freeSegment(address, size);
}

bool ExportedSegment::openerHasJustLeft() {
  std::array<std::byte, 1> mark{};
  if (file_->read(mark, kLeavingMarkOffset) && mark[0] != std::byte{0}) {
    setLeavingMark(*file_, false);
    openerLeftAt_ = Clock::now();
  }
  return openerLeftAt_ && Clock::now() - *openerLeftAt_ < kTimeToClose;
}

// Past the last time that could matter, it is the driver that refuses.
bool ExportedSegment::closingSoon() {
  const std::lock_guard lock(freeing_);
  return openerHasJustLeft() || (freeFrom_ && Clock::now() < *freeFrom_ + std::chrono::milliseconds(10));
}

ImportedSegment::ImportedSegment(const std::string& path, const std::string& id) : file_(SharedFile::open(path)) {
  const auto matches = [&] {
    return file_->read(std::as_writable_bytes(std::span(&header_, 1))) && header_.id[0] != 0 &&
           std::ranges::equal(header_.id, id);
  };
  // Before the lock, so as not to lock a stranger's file, and after it, as the owner may have freed it in between.
  if (file_ && matches() && file_->tryLock(SharedFile::Lock::Shared) && matches()) {
    count_++;
    return;
  }
  throw BufferGone(
      "The token's buffer has been freed, or its owner has ended. The owner must be on this machine and, in a "
      "container, share this process's PID namespace.");
}

Address ImportedSegment::allocate(Memory& /*memory*/, Bytes size) {
  if (header_.backend == BackendKind::Host) return file_->map(kBytesOffset, size);
  const std::shared_ptr<ExportedSegment> own = findPublished(header_.id);
  if (!own) return importFromOtherProcess(gpu(*device_), header_.handle);
  ownersDevice_ = own->device_;
  if (own->device_ != device_) gpu(*device_).enableAccessTo(gpu(*own->device_));
  return own->address_;
}

void ImportedSegment::checkUsable() const {
  if (header_.backend == BackendKind::Cuda && !file_->creatorHoldsIt())
    throw BufferGone("The process that owned this shared buffer has ended, and its memory with it. Free the buffer.");
}

void ImportedSegment::blockFreed() noexcept { setLeavingMark(*file_, true); }

void ImportedSegment::free(Memory& /*memory*/, Address address, Bytes size) {
  if (header_.backend == BackendKind::Host) return SharedFile::unmap(address, size);
  try {
    if (!ownersDevice_) gpu(*device_).closeImportedSegment(address);
  } catch (const BackendError&) {
    if (file_->creatorHoldsIt()) throw;  // or else a driver that has dropped it with its owner would be asked for ever
  }
}

}  // namespace cuda_allocator
