// Uses of a pool that reach beyond it: to an opener of a shared buffer, and to a second device.
#pragma once

#include "exerciser.h"
#include "runtime/sharing.h"

namespace cuda_allocator {

// Clears the simulated driver's settings and faults, and gives it the second device.
inline void resetDriver() {
  simReset();
  simConfigure("devices", 2);
}

// Each use frees what it allocates, however it ends.
class Crossings {
 public:
  enum class Kind : std::uint8_t {
    Share,
    CopyBetweenDevices,
    UseFromPeer,
    FreeUnderOpener,  // slow, as the owner then keeps the memory for a quarter of a second
  };

  Crossings(PoolPtr pool, Exerciser::Choose choose) : pool_(std::move(pool)), choose_(std::move(choose)) {}

  void step() { take(choose_(64) == 63 ? Kind::FreeUnderOpener : static_cast<Kind>(choose_(3))); }

  void take(Kind kind) {
    try {
      if (kind == Kind::CopyBetweenDevices) return copyBetweenDevices();
      if (kind == Kind::UseFromPeer) return useFromPeer();
      share(kind == Kind::FreeUnderOpener);
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the device is meant to fill up
    }
  }

  void finish() {
    if (farPool_) std::exchange(farPool_, nullptr)->close();
    pool_.reset();
  }

 private:
  struct Temporary : Buffer {
    explicit Temporary(Buffer buffer) : Buffer(std::move(buffer)) {}
    Temporary(const Temporary&) = delete;
    Temporary& operator=(const Temporary&) = delete;
    ~Temporary() { free(); }
    void free() noexcept {
      if (!block) return;
      pool->freeWithoutThrowing(std::exchange(block, nullptr), FreeCause::Explicit);
      try {
        if (pool->role == ManagedPool::Role::Imported) pool->emptyCache();  // so that its owner need not wait
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the background closes it
      }
    }
  };

  Bytes anySize() { return 1 + choose_(Bytes{1} << (10 + (4 * choose_(4)))); }
  std::uint8_t anyByte() { return static_cast<std::uint8_t>(1 + choose_(200)); }
  std::shared_ptr<Stream> anyStream(const ManagedPool& pool) {
    return choose_(2) == 0 ? nullptr : Stream::create(openDevice(pool.backend, pool.ordinal));
  }
  Buffer allocateIn(const PoolPtr& pool) {
    const std::shared_ptr<Stream> stream = anyStream(*pool);
    return {pool, pool->allocate(anySize(), stream)};
  }
  static std::uint8_t firstByte(const Buffer& buffer) {
    std::uint8_t found = 0;
    copies::read(buffer, 0, {&found, 1});
    return found;
  }

  void share(bool ownerGoesFirst) {
    const std::shared_ptr<Stream> stream = anyStream(*pool_);
    Block* block = nullptr;
    try {
      block = sharing::allocate(*pool_, anySize(), stream, {});
    } catch (const WrongState&) {
      return expect(retains(*pool_), "only a retaining pool to refuse a shareable buffer");
    }
    Temporary owner({pool_, block});
    expect(!retains(*pool_), "a retaining pool to refuse a shareable buffer");
    const std::uint8_t stamp = anyByte();
    copies::fill(owner, stamp, 0, 1);
    const sharing::Token token = sharing::share(owner);
    const std::string id(token.header.id.begin(), token.header.id.end());
    Temporary opener(sharing::open(token.path, id, static_cast<int>(choose_(2))));
    expect(opener.block->requested() == block->requested(), "an opened buffer to be as long as its owner");
    if (ownerGoesFirst) {
      owner.free();
      pool_->emptyCache();
      try {
        const Temporary late(sharing::open(token.path, id, 0));
        expect(false, "the token of a freed buffer to be refused");
      } catch (const BufferGone&) {  // NOLINT(bugprone-empty-catch)
      }
    }
    expect(firstByte(opener) == stamp, "an opener to see the owner's bytes");
    copies::fill(opener, 0xff, 0, 1);  // may still be queued at the free
  }

  // Each source is overwritten and freed while its copy may still be queued.
  void copyBetweenDevices() {
    if (!farPool_) farPool_ = createPrivatePool({.backend = BackendChoice::Cuda}, 1);
    const std::uint8_t stamp = anyByte();
    const auto move = [](const Buffer& target, Temporary& source) {
      copies::copy(target, 0, source, 0, 1);
      copies::fill(source, 0xff, 0, 1);
      source.free();
    };
    Temporary first(allocateIn(pool_));
    copies::fill(first, stamp, 0, 1);
    Temporary far(allocateIn(farPool_));
    move(far, first);
    const Temporary last(allocateIn(pool_));
    move(last, far);
    expect(firstByte(last) == stamp, "a byte to come back from the other device");
  }

  // The simulated driver aborts unless device 1 may touch all of the block, whatever was moved or woken to make it.
  void useFromPeer() {
    if (!pool_->options.peers) return;
    const Temporary buffer(allocateIn(pool_));
    const std::shared_ptr<Stream> peer = Stream::create(openDevice(pool_->backend, 1));
    const std::shared_ptr<Stream> own = pool_->streamOf(buffer.block);
    copies::order(*peer, *own);
    pool_->addUse(buffer.block, peer);
    const SimRange range{buffer.block->address, buffer.block->requested(), 1};
    const Stream::Open open(*peer);
    simQueueKernelOver(open.handle(), 20, &range, 1, 1);
  }

  PoolPtr pool_;
  Exerciser::Choose choose_;
  PoolPtr farPool_;
};

}  // namespace cuda_allocator
