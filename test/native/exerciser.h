// One user of a pool, driven by a stream of numbers. It stamps every buffer and checks the stamp before freeing it.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>

#include "control.h"
#include "runtime/copies.h"
#include "runtime/errors.h"
#include "runtime/pool_registry.h"

namespace cuda_allocator {

inline void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "expected %s\n", what);
  std::abort();
}

// Over every user, so that a program can check that it has made some.
inline std::atomic<std::uint64_t> stitchedBlocks = 0;

inline bool retains(const ManagedPool& pool) { return pool.options.retain.value_or(false); }

// Streams that every thread allocates on, and that any of them may close at any time.
class SharedStreams {
 public:
  static constexpr std::size_t kCount = 2;

  std::shared_ptr<Stream> exchange(std::size_t index, std::shared_ptr<Stream> next) {
    const std::lock_guard lock(mutex_);
    return std::exchange(streams_[index], std::move(next));
  }
  std::shared_ptr<Stream> at(std::size_t index) {
    const std::lock_guard lock(mutex_);
    return streams_[index];
  }

 private:
  std::mutex mutex_;
  std::array<std::shared_ptr<Stream>, kCount> streams_;
};

class Exerciser {
 public:
  // Returns a number below its argument.
  using Choose = std::function<std::uint64_t(std::uint64_t)>;

  Exerciser(PoolPtr pool, Choose choose, std::uint64_t firstStamp, SharedStreams* shared = nullptr)
      : pool_(std::move(pool)), choose_(std::move(choose)), nextStamp_(firstStamp), shared_(shared) {}

  // If it throws, this object is still in step with the pool.
  void step() {
    if (retains(*pool_)) checkRetention();
    if (shared_ && choose_(3) == 0) return choose_(2) == 0 ? replaceSharedStream() : fillRepeatedlyOnSharedStream();
    const std::uint64_t choice = choose_(112);
    if (choice >= 100) return resizeOne();
    if (choice < 3) return actAsSession();
    if (choice < 6) return allocateAcrossGaps();
    if (choice < 40) return allocate();
    if (choice < 76) return freeOne();
    if (choice < 79) return uploadAgain();
    if (choice < 82) return copyBetween();
    if (choice < 84) return actAsSecondUser();
    if (choice < 88) return useOnSecondStream();
    if (choice < 91) return replaceStream();
    if (choice < 94) return reconfigure();
    if (choice < 95) return pool_->maintenance().emptyCacheLater();
    if (choice < 96) return static_cast<void>(pool_->emptyCache());
    if (choice < 97) return static_cast<void>(PoolRegistry::instance().shutdown());  // which spares private pools
    if (choice == 97) compact();
    if (choice == 98 && !shared_) sleepAndWake();
    const Stats stats = pool_->stats();
    expect(stats.allocatedBytes + stats.cachedBytes + stats.pendingBytes == stats.reservedBytes, "the stats to add up");
    expect(stats.releasableBytes <= stats.cachedBytes + stats.pendingBytes, "only idle bytes to be releasable");
  }

  void finish() {
    while (!held_.empty()) freeOne();
    letGo();
  }

  // A growth that fails halfway gives back what it had got, even in a retaining pool.
  bool faultsPossible = false;

  bool hasCompacted() const { return hasCompacted_; }
  Bytes secondUsersBytes() const { return theirMemory_ == 0 ? 0 : theirBytes_; }

  // For a device that can no longer be read.
  void abandon() {
    for (const Held& held : std::exchange(held_, {})) pool_->free(held.block);
    letGo();
  }

 private:
  struct Held {
    Block* block;
    std::uint64_t stamp;  // 0 until it is written
    bool resizable = false;
  };

  // A graph could have any address that was ever live. The simulated driver aborts on a look at an unmapped one.
  void checkRetention() {
    for (const Address address : freedEnds_) {
      std::uint8_t byte = 0;
      if (address != 0) simPeek(address, &byte, 1);
    }
    const Stats stats = pool_->stats();
    expect(stats.driverFrees == 0 || faultsPossible, "a retaining pool to unmap and release nothing");
  }

  // Both ends, where a neighbour that overlapped would write.
  template <class Visit>
  void forEachEnd(const Held& held, Visit visit) {
    if (held.block->requested() < 16) return;
    for (const Bytes offset : {Bytes{0}, held.block->requested() - 8}) visit(Buffer{pool_, held.block}, offset);
  }

  // Leaves two gaps on one stream, and asks for both together, which a pool that holds enough stitches.
  void allocateAcrossGaps() {
    const std::shared_ptr<Stream> stream = streams_[choose_(streams_.size())];
    const Bytes size = (2 + choose_(14)) * kMiB;
    const std::size_t before = held_.size();
    for (std::size_t i = 0; i < 3; i++) {
      allocate(size, stream);
      if (held_.size() != before + i + 1) return;
    }
    freeAt(before + 2);
    freeAt(before);
    allocate((2 * size) - choose_(kMiB), stream);
  }

  void allocate() {
    const Bytes bytes = choose_(Bytes{1} << (10 + (4 * choose_(5))));
    allocate(bytes, streams_[choose_(streams_.size())]);
  }

  void allocate(Bytes bytes, const std::shared_ptr<Stream>& stream) {
    held_.reserve(held_.size() + 1);
    try {
      held_.push_back({pool_->allocate(bytes, stream), 0});
      stitchedBlocks += held_.back().block->sizeClass == SizeClass::Stitched ? 1 : 0;
    } catch (const OutOfMemory&) {
      return freeOne();
    }
    writeStamp(held_.back());
  }

  void writeStamp(Held& held) {
    const std::uint64_t stamp = nextStamp_++;
    forEachEnd(held, [&](const Buffer& buffer, Bytes offset) {
      copies::write(buffer, offset, {reinterpret_cast<const std::uint8_t*>(&stamp), sizeof stamp});
    });
    held.stamp = stamp;
  }

  // The stamp at the front must survive, and the one at the end is written anew.
  void resizeOne() {
    constexpr Bytes kMost = 48 * kMiB;
    const Bytes length = choose_(3) == 0 ? choose_(64) : choose_(kMost);
    Held* held = nullptr;
    held_.reserve(held_.size() + 1);
    try {
      if (std::ranges::none_of(held_, &Held::resizable) || choose_(8) == 0)
        return held_.push_back({pool_->allocateResizable(length, kMost, streams_[choose_(streams_.size())]), 0, true});
      held = &*std::ranges::find_if(held_, &Held::resizable);
      const bool keepsStamp = held->stamp != 0 && std::min(held->block->requested(), length) >= 16;
      const Address address = held->block->address;
      pool_->resize(held->block, length);
      const std::uint64_t stamp = std::exchange(held->stamp, 0);
      expect(held->block->address == address && held->block->requested() == length, "a block to resize in place");
      std::uint64_t found = stamp;
      if (keepsStamp) copies::read({pool_, held->block}, 0, {reinterpret_cast<std::uint8_t*>(&found), sizeof found});
      expect(found == stamp, "a resized buffer to keep its bytes");
    } catch (const OutOfMemory&) {
      return freeOne();
    }
    writeStamp(*held);
  }

  void freeOne() {
    if (!held_.empty()) freeAt(choose_(held_.size()));
  }

  void freeAt(std::size_t index) {
    std::swap(held_[index], held_.back());
    Held& held = held_.back();
    if (held.stamp != 0) {
      forEachEnd(held, [&](const Buffer& buffer, Bytes offset) {
        std::uint64_t found = 0;
        copies::read(buffer, offset, {reinterpret_cast<std::uint8_t*>(&found), sizeof found});
        expect(found == held.stamp, "a live buffer to keep its bytes");
      });
    }
    // Work that is still queued at the free, and would spoil the next owner's stamp if it ran late.
    held.stamp = 0;
    if (held.block->requested() > 0)
      freedEnds_[frees_++ % freedEnds_.size()] = held.block->address + held.block->requested() - 1;
    if (held.block->requested() <= 64 * kKiB) copies::fill({pool_, held.block}, 0xff);
    pool_->free(held.block, choose_(4) == 0 ? FreeCause::Collected : FreeCause::Explicit);
    held_.pop_back();
  }

  Held* pickStamped() {
    Held* held = held_.empty() ? nullptr : &held_[choose_(held_.size())];
    return held && held->stamp != 0 && held->block->requested() >= 16 ? held : nullptr;
  }

  // The pinned source is freed, and so open to reuse, while the copy is still queued.
  void uploadAgain() {
    const Held* held = pickStamped();
    if (!held) return;
    const Buffer target{pool_, held->block};
    std::optional<copies::Staging> source;
    try {
      source.emplace(target, 8);
    } catch (const OutOfMemory&) {
      return;
    }
    std::memcpy(source->data(), &held->stamp, 8);
    copies::queue(copies::Direction::ToDevice, target, 0, source->buffer(), 0, 8);
  }

  void copyBetween() {
    const Held* source = pickStamped();
    Held* target = pickStamped();
    if (!source || !target || source == target) return;
    target->stamp = 0;
    forEachEnd(*target,
               [&](const Buffer& buffer, Bytes at) { copies::copy(buffer, at, {pool_, source->block}, 0, 8); });
    target->stamp = source->stamp;
  }

  // As another library in the process would, through the driver alone.
  bool joinContext() { return inContext_ = inContext_ || simRetainContext(0) == 0; }

  void actAsSecondUser() {
    if (theirMemory_ != 0) {
      simFree(std::exchange(theirMemory_, 0), 0);
    } else if (joinContext() && simMalloc(&theirMemory_, theirBytes_ = (1 + choose_(48)) * 2 * kMiB, 0) != 0) {
      theirMemory_ = 0;
    }
  }

  // As ONNX Runtime would: its stream dies unannounced, before the last free and with work still queued.
  void actAsSession() {
    const std::shared_ptr<Stream> stream = Stream::createTransient(openDevice(pool_->backend, pool_->ordinal));
    std::uint64_t handle = 0;
    if (!joinContext() || simCreateStream(&handle, 0, 0) != 0) return;
    Block* block = nullptr;
    const auto end = [&](const std::uint64_t* dying) {
      simDestroyStream(*dying);
      if (block) pool_->freeWithoutThrowing(block, FreeCause::Explicit);
    };
    const std::unique_ptr<const std::uint64_t, decltype(end)> howeverItEnds(&handle, end);
    for (int tensor = 0; tensor < 3; tensor++) {
      if (block) pool_->freeWithoutThrowing(std::exchange(block, nullptr), FreeCause::Explicit);
      try {
        const Stream::Visit visit(*stream, handle);
        block = pool_->allocate(8 + choose_(Bytes{1} << (10 + (4 * choose_(4)))), stream);
      } catch (const OutOfMemory&) {
        return;
      }
      simQueueFill(handle, block->address, 8, 0xff, 0);
    }
  }

  void destroyTheirStream() {
    if (streams_.back()) std::exchange(streams_.back(), nullptr)->close(choose_(2) == 0);
    if (theirStream_ != 0) simDestroyStream(std::exchange(theirStream_, 0));
  }

  void letGo() {
    destroyTheirStream();
    streams_ = {};
    if (theirMemory_ != 0) simFree(std::exchange(theirMemory_, 0), 0);
    if (std::exchange(inContext_, false)) simReleaseContext(0);
  }

  void useOnSecondStream() {
    const std::shared_ptr<Stream>& stream = streams_[choose_(streams_.size())];
    if (stream && !held_.empty()) pool_->addUse(held_[choose_(held_.size())].block, stream);
  }

  void replaceStream() {
    std::shared_ptr<Stream>& stream = streams_[1 + choose_(streams_.size() - 1)];
    const std::shared_ptr<Device> device = openDevice(pool_->backend, pool_->ordinal);
    if (&stream == &streams_.back()) {
      destroyTheirStream();
      if (joinContext() && simCreateStream(&theirStream_, 0, 0) == 0) stream = Stream::borrow(device, theirStream_);
      return;
    }
    const std::shared_ptr<Stream> old = std::exchange(stream, Stream::create(device));
    if (old && choose_(2) == 0) old->close(true);
  }

  void replaceSharedStream() {
    const std::shared_ptr<Stream> next = Stream::create(openDevice(pool_->backend, pool_->ordinal));
    if (const auto old = shared_->exchange(choose_(SharedStreams::kCount), next)) old->close(true);
  }

  // The fills must land in order even if the stream closes between them, or during one.
  void fillRepeatedlyOnSharedStream() {
    Buffer buffer{pool_};
    try {
      buffer.block = pool_->allocate(16, shared_->at(choose_(SharedStreams::kCount)));
    } catch (const OutOfMemory&) {
      return;
    }
    for (std::uint8_t value = 1; value <= 8; value++) copies::fill(buffer, value);
    std::uint8_t found = 0;
    copies::read(buffer, 0, {&found, 1});
    expect(found == 8, "the last fill to win");
    pool_->free(buffer.block);
  }

  void compact() {
    const Owns mine = [&](const Block& block) { return std::ranges::find(held_, &block, &Held::block) != held_.end(); };
    hasCompacted_ = hasCompacted_ || pool_->relocator().compactableBytes(mine) > 0;
    pool_->relocator().compact(mine);
  }

  // For a pool's only user, as nobody else could go on meanwhile.
  void sleepAndWake() {
    const Stats before = pool_->stats();
    const auto inSegment = [](const BlockView& block) { return !block.inRange; };
    if (!before.virtualMemory || before.allocatedBytes > 16 * kMiB || std::ranges::any_of(pool_->blocks(), inSegment))
      return;
    try {
      pool_->relocator().beginSleep();
    } catch (const WrongState&) {
      if (retains(*pool_)) return;
      throw;
    }
    pool_->relocator().finishSleep();
    try {
      Settings roomy = pool_->settings();
      roomy.limit = {};
      roomy.headroom = 0;
      pool_->configure(roomy);
      pool_->relocator().wake();
    } catch (const std::exception&) {
      pool_->relocator().wake();  // a fault fires once
    }
  }

  void reconfigure() {
    const auto sizeOrOff = [&] { return choose_(2) == 0 ? kUnlimited : (2 + choose_(62)) * kMiB; };
    Settings settings = pool_->settings();
    settings.splitThreshold = sizeOrOff();
    settings.recycleThreshold = sizeOrOff();
    settings.maxCached = choose_(4) == 0 ? 0 : sizeOrOff();
    settings.limit.bytes = choose_(2) == 0 ? kUnlimited : (64 + choose_(192)) * kMiB;
    settings.headroom = settings.maxCached == kUnlimited ? 0 : settings.maxCached;
    settings.idleTimeout = std::chrono::milliseconds(choose_(2));
    pool_->configure(settings);
  }

  PoolPtr pool_;
  Choose choose_;
  std::uint64_t nextStamp_;
  SharedStreams* shared_;
  std::vector<Held> held_;
  std::array<std::shared_ptr<Stream>, 4> streams_;  // the first stays null: the default stream; the last is borrowed
  std::uint64_t theirStream_ = 0;
  std::uint64_t theirMemory_ = 0;
  Bytes theirBytes_ = 0;
  std::array<Address, 16> freedEnds_{};  // the last bytes of the latest buffers to be freed
  std::size_t frees_ = 0;
  bool inContext_ = false;
  bool hasCompacted_ = false;
};

enum class PoolKind : std::uint8_t { Plain, WithPeer, Retaining };

inline PoolPtr makePool(bool virtualMemory, PoolKind kind = PoolKind::Plain) {
  Options options;
  if (kind == PoolKind::WithPeer) options.peers = Peers{.devices = {1}};
  if (kind == PoolKind::Retaining) options.retain = true;
  options.backend = BackendChoice::Cuda;
  options.virtualMemory = virtualMemory ? VirtualMemory::Auto : VirtualMemory::Off;
  return createPrivatePool(options, 0);
}

}  // namespace cuda_allocator
