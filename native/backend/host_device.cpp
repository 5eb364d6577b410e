#include "backend/host_device.h"

#include <atomic>
#include <cstring>

#include "backend/cost_model.h"
#include "backend/platform.h"

namespace cuda_allocator {
namespace {

void require(bool granted, const char* step) {
  if (granted) return;
  throw BackendError(BackendError::Kind::OutOfMemory, 2, "CUDA_ERROR_OUT_OF_MEMORY",
                     std::string("the system refused to ") + step);
}

std::atomic<std::uint64_t> modelledNanoseconds = 0;
std::atomic<Bytes> containerLimit = ~Bytes{0};

void charge(cost_model::Cost cost, Bytes size) {
  modelledNanoseconds += static_cast<std::uint64_t>(1000 * cost.micros(size));
}

class HostDevice final : public Device {
 public:
  explicit HostDevice(Bytes segmentMultiple) : segmentMultiple_(segmentMultiple) {}

  MemoryTraits traits() const override { return {total_, segmentMultiple_, true, true, false}; }
  Bytes freeBytes() override { return minusOrZero(total_, granted_); }

  Address allocateSegment(Bytes size) override {
    const Address address = reserveRange(size, 0);
    const bool committed = platform::commitPages(address, size);
    if (!committed) platform::releasePages(address, size);
    require(committed, "commit memory");
    granted_ += size;
    charge(cost_model::kAlloc, size);
    return address;
  }
  void freeSegment(Address address, Bytes size) override {
    freeRange(address, size);
    granted_ -= size;
    charge(cost_model::kFree, size);
  }

  // A handle has no contents: it is the right to use that many bytes, at one of its addresses at a time.
  void checkVirtualMemory() override {}
  Bytes granularity() override { return segmentMultiple_; }
  Address reserveRange(Bytes size, Bytes /*alignment*/) override {
    const Address address = platform::reservePages(size);
    require(address != 0, "reserve address space");
    return address;
  }
  void freeRange(Address address, Bytes size) override {
    require(platform::releasePages(address, size), "release address space");
  }
  MemoryHandle createHandle(Bytes size) override {
    granted_ += size;
    charge(cost_model::kCreate, size);
    return ++lastHandle_;
  }
  void releaseHandle(MemoryHandle /*handle*/, Bytes size) override {
    granted_ -= size;
    charge(cost_model::kRelease, size);
  }
  void map(Address /*address*/, Bytes size, MemoryHandle /*handle*/) override { charge(cost_model::kMap, size); }
  void grantAccess(Address address, Bytes size) override {
    require(platform::commitPages(address, size), "commit memory");
    charge(cost_model::kSetAccess, size);
  }
  void unmap(Address address, Bytes size) override {
    require(platform::decommitPages(address, size), "decommit memory");
    charge(cost_model::kUnmap, size);
  }
  void discard(Address address, Bytes size) noexcept override {
    constexpr Bytes kLargestSystemPage = 64 * kKiB;
    const Address begin = roundUp(address, kLargestSystemPage);
    const Address end = roundDown(address + size, kLargestSystemPage);
    if (begin < end) platform::discardPages(begin, end - begin);
  }

  BackendKind kind() const override { return BackendKind::Host; }
  int ordinal() const override { return 0; }
  bool hasContext() const override { return true; }
  DeviceReport report() override { return {"Host memory", total_, freeBytes(), std::nullopt, std::nullopt}; }
  std::shared_ptr<Memory> pinnedMemory() override { return std::make_shared<HostDevice>(4 * kKiB); }

  StreamHandle createStream() override { return ++lastHandle_; }
  void destroyStream(StreamHandle /*stream*/) override {}
  bool ownsStream(StreamHandle /*stream*/) override { return true; }
  bool capturing(StreamHandle /*stream*/) override { return false; }
  bool streamIdle(StreamHandle /*stream*/) override { return true; }
  void synchronizeStream(StreamHandle /*stream*/) override {}
  void synchronizeAll() override {}

  EventHandle recordEvent(StreamHandle /*stream*/) override { return ++lastHandle_; }
  void discardEvent(EventHandle /*event*/) noexcept override {}
  bool eventDone(EventHandle /*event*/) override { return true; }
  void synchronizeEvent(EventHandle /*event*/) override {}
  void streamWaitEvent(StreamHandle /*stream*/, EventHandle /*event*/) override {}

  void write(Address target, const void* source, Bytes size) override { std::memmove(toPointer(target), source, size); }
  void read(void* target, Address source, Bytes size) override { std::memmove(target, toPointer(source), size); }
  void queueWrite(Address target, Address pinned, Bytes size, StreamHandle /*stream*/) override {
    write(target, toPointer(pinned), size);
  }
  void queueRead(Address pinned, Address source, Bytes size, StreamHandle /*stream*/) override {
    read(toPointer(pinned), source, size);
  }
  void queueCopy(Address target, Address source, Bytes size, StreamHandle /*stream*/) override {
    write(target, toPointer(source), size);
  }
  void queueFill(Address target, std::uint8_t value, Bytes size, StreamHandle /*stream*/) override {
    std::memset(toPointer(target), value, size);
  }
  // A buffer may be larger than the machine's memory, as long as most of it is never touched.
  void queueZeros(Address target, Bytes size, StreamHandle stream) override {
    const Address begin = roundUp(target, kMiB);
    const Address end = roundDown(target + size, kMiB);
    if (end < begin + (16 * kMiB) || !platform::zeroPagesLazily(begin, end - begin))
      return queueFill(target, 0, size, stream);
    queueFill(target, 0, begin - target, stream);
    queueFill(end, 0, target + size - end, stream);
  }

 private:
  const Bytes total_ = usableHostMemory();
  const Bytes segmentMultiple_;
  std::atomic<Bytes> granted_ = 0;
  std::atomic<std::uint64_t> lastHandle_ = 2;  // CUDA keeps stream handles 0 to 2 for its default streams
};

}  // namespace

void setContainerLimit(Bytes bytes) { containerLimit = bytes; }

Bytes usableHostMemory() { return std::min(platform::physicalMemory(), containerLimit.load()); }

std::shared_ptr<Device> hostDevice() {
  static const auto& device = *new std::shared_ptr<Device>(std::make_shared<HostDevice>(2 * kMiB));
  return device;
}

std::uint64_t hostModelledNanoseconds() { return modelledNanoseconds; }

}  // namespace cuda_allocator
