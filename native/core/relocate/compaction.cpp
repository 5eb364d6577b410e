#include "core/relocate/compaction.h"

#include "core/memory/sources.h"
#include "core/policy/compaction.h"
#include "core/release/eviction.h"
#include "core/state/headroom.h"

namespace cuda_allocator {
namespace {

// For each backing in which one of the caller's blocks begins or ends, such a block. No other can be partly idle.
std::map<Address, Block*> findCandidates(PoolState& state, const Owns& owns) {
  std::map<Address, Block*> candidates;
  state.layout.nodes.forEachInUse([&](Block& block) {
    if (block.state != BlockState::Live || block.size == 0 || !owns(block)) return;
    for (const Address end : {block.address, block.end() - 1}) {
      const Backing& backing = std::prev(state.backings.all().upper_bound(end))->second;
      if (backing.handle && backing.size > state.page) candidates.emplace(backing.address, &block);
    }
  });
  return candidates;
}

struct Plan {
  Backing old;
  std::vector<Block*> liveBlocks;
  std::vector<Block*> freeBlocks;
  std::vector<Extent> live;
  std::vector<Extent> kept;

  Bytes gain() const { return old.size - totalSize(kept); }
};

// Nothing if the handle cannot be replaced now, or if that would gain nothing.
std::optional<Plan> planFor(PoolState& state, Address address, Block* within, const Owns& owns) {
  Plan plan{.old = state.backings.all().at(address)};
  if (plan.old.handle->references > 1) return std::nullopt;  // still mapped where it moved from
  Block* block = within;
  while (block->address > address) block = block->before;
  for (; block && block->address < plan.old.end(); block = block->after) {
    if (block->state == BlockState::Free) {
      plan.freeBlocks.push_back(block);
      continue;
    }
    if (block->state != BlockState::Live || !owns(*block)) return std::nullopt;
    plan.liveBlocks.push_back(block);
    appendMerging(plan.live, {block->address, block->size});
  }
  plan.live = partsWithin(plan.live, {address, plan.old.size});
  plan.kept = policy::pagesToKeep(plan.old, plan.live, state.page);
  if (plan.gain() == 0) return std::nullopt;
  return plan;
}

// One handle's replacement. Until the old handle is unmapped a failure changes nothing, and the destructor hands what
// was made to the pending list. From then on the new handles are displaced, and the only way is forward.
class Replacement {
 public:
  explicit Replacement(Relocation& relocation)
      : relocation_(relocation), state_(relocation.state), device_(*relocation.device) {}
  ~Replacement();
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;

  // Claims the handle's free blocks, so that other threads leave it alone. Returns false if there is nothing to do.
  bool claim(PoolState& state, Address address, Block* within, const Owns& owns);
  // Returns by how much the new handles are smaller.
  Bytes run();

 private:
  // A new handle, with all the host memory that its success or failure will need.
  struct Piece {
    Extent place;
    std::shared_ptr<Handle> handle = std::make_shared<Handle>();
    Backings::Prepared backing;
    Block* scratch = nullptr;  // where it is mapped to be filled
    PendingList::Prepared undoScratch;
    bool created = false;
  };

  bool copyOnDevice();
  void mapAtScratch(Piece& piece);
  void dropScratch(PoolState& state, Piece& piece) noexcept;
  void commit(PoolState& state) noexcept;
  void unclaim(PoolState& state, Block* block, bool mapped) noexcept;

  Relocation& relocation_;
  Guarded<PoolState>& state_;
  Device& device_;
  Plan plan_;
  std::vector<Piece> pieces_;
  std::vector<Block*> claimedInKeptPages_;
  std::vector<Block*> claimedInIdlePages_;
  Block* oldHandleBlock_ = nullptr;  // has no addresses: it carries the old handle's size through the pending list
  PendingList::Prepared releaseOld_;
  Bytes setAside_ = 0;  // of the limit, for handles that are still to be created
};

bool Replacement::claim(PoolState& state, Address address, Block* within, const Owns& owns) {
  std::optional<Plan> plan = planFor(state, address, within, owns);
  if (!plan) return false;
  plan_ = std::move(*plan);
  pieces_.resize(plan_.kept.size());
  for (std::size_t i = 0; i < pieces_.size(); i++) {
    pieces_[i].place = plan_.kept[i];
    pieces_[i].backing = state.backings.prepare(plan_.kept[i].size, pieces_[i].handle);
  }
  const std::size_t mostParts = plan_.freeBlocks.size() + (2 * pieces_.size());
  claimedInKeptPages_.reserve(mostParts);
  claimedInIdlePages_.reserve(mostParts);
  Layout& layout = state.layout;
  layout.nodes.ensure(mostParts + 3);

  oldHandleBlock_ = layout.addRegion(0, plan_.old.size, SizeClass::Empty);
  for (Block* free : plan_.freeBlocks) {
    Block* part = layout.claim(free, std::max(free->address, address), std::min(free->end(), plan_.old.end()));
    while (part) {
      const auto run = std::ranges::upper_bound(plan_.kept, part->address, {}, &Extent::end);
      const bool kept = run != plan_.kept.end() && run->address <= part->address;
      (kept ? claimedInKeptPages_ : claimedInIdlePages_).push_back(part);
      layout.lanes[part->lane].misses++;
      if (run == plan_.kept.end()) break;
      part = layout.splitOff(part, std::min(part->size, (kept ? run->end() : run->address) - part->address));
    }
  }
  return true;
}

Bytes Replacement::run() {
  if (!copyOnDevice()) {
    for (Piece& piece : pieces_) {
      piece.handle->displaced = relocation_.save(partsWithin(plan_.live, piece.place));
      piece.handle->displaced->granted = piece.handle->displaced->mapped = false;
    }
  }
  VirtualSource(device_).unmap(plan_.old.address, plan_.old.size);
  commit(*state_.lock());
  relocation_.restoreOrRefuseWork({plan_.old.address, plan_.old.size});
  return plan_.gain();
}

// Makes and fills the new handles while the old one is still there. Returns false if there is no room for both.
bool Replacement::copyOnDevice() {
  if (!device_.traits().handlesKeepBytes) return false;
  const Bytes needed = totalSize(plan_.kept);
  const DeviceRoom room = measureDeviceRoom(state_, device_);
  {
    const auto state = state_.lock();
    if (state->accounts.room(room.most) < needed) return false;
    state->accounts.ask(setAside_ = needed);
  }
  try {
    for (Piece& piece : pieces_) mapAtScratch(piece);
  } catch (const BackendError& error) {
    if (!error.outOfMemory()) throw;
    const auto state = state_.lock();
    for (Piece& piece : pieces_) {
      auto unused = std::make_shared<Handle>();
      dropScratch(*state, piece);
      piece.backing.mapped().handle = piece.handle = std::move(unused);
    }
    return false;
  }
  try {
    for (const Piece& piece : pieces_) {
      for (const Extent& live : partsWithin(plan_.live, piece.place)) {
        const Address target = piece.scratch->address + (live.address - piece.place.address);
        device_.queueCopy(target, live.address, live.size, kDefaultStream);
      }
    }
    device_.synchronizeStream(kDefaultStream);
  } catch (const std::exception&) {
    device_.synchronizeStream(kDefaultStream);  // the copies already queued must end before the scratch is unmapped
    throw;
  }
  return true;
}

void Replacement::mapAtScratch(Piece& piece) {
  const VirtualSource source(device_);
  const Bytes size = piece.place.size;
  piece.handle->displaced = std::make_unique<Displacement>(Displacement{.mapped = false});
  const Bytes page = state_.lock()->page;
  const Address start = source.reserve(size, page);
  try {
    const auto state = state_.lock();
    state->layout.nodes.ensure(1);
    state->ranges.add(start, size);
    piece.scratch = state->layout.addRegion(start, size, plan_.liveBlocks.front()->sizeClass);
  } catch (const std::bad_alloc&) {
    source.unreserve(start, size);
    throw;
  }
  piece.handle->id = source.create(size);
  piece.created = true;
  source.map(start, size, piece.handle->id, piece.undoScratch->mapped);
}

// Sends a scratch range on its way back, and with it the new handle, unless that has become a backing.
void Replacement::dropScratch(PoolState& state, Piece& piece) noexcept {
  Block* scratch = std::exchange(piece.scratch, nullptr);
  if (!scratch) return;
  if (!std::exchange(piece.created, false)) {
    state.layout.makeFree(state.layout.lanes[kHoleLane], scratch);
    return;
  }
  Accounts& accounts = state.accounts;
  setAside_ -= scratch->size;
  accounts.answered(scratch->size);
  accounts.reserved(scratch->size);
  if (piece.undoScratch->mapped) accounts.mapped();
  if (piece.handle->references++ == 0) accounts.leaving(scratch->size);
  piece.undoScratch->handle = piece.handle;
  makePending(state, piece.undoScratch, Fate::Empty, scratch);
}

void Replacement::commit(PoolState& state) noexcept {
  Accounts& accounts = state.accounts;
  for (const Block* block : plan_.liveBlocks) state.backings.letGo(*block);
  state.backings.remove(plan_.old.address);
  for (Piece& piece : pieces_) {
    state.backings.add(std::move(piece.backing), piece.place.address);
    piece.handle->references++;
    if (!piece.created) accounts.addAbsent(piece.place.size);
    dropScratch(state, piece);
  }
  for (Block* block : plan_.liveBlocks) block->live.uncountedAt = state.backings.hold(*block);
  for (Block* block : claimedInIdlePages_) unclaim(state, block, false);
  claimedInIdlePages_.clear();

  accounts.unmapped();
  accounts.leaving(plan_.old.size);
  releaseOld_->handle = plan_.old.handle;
  releaseOld_->mapped = false;
  makePending(state, releaseOld_, Fate::Empty, std::exchange(oldHandleBlock_, nullptr));
}

void Replacement::unclaim(PoolState& state, Block* block, bool mapped) noexcept {
  Lanes& lanes = state.layout.lanes;
  lanes[block->lane].misses--;
  state.layout.makeFree(lanes[mapped ? block->lane : kHoleLane], block);
}

Replacement::~Replacement() {
  const auto state = state_.lock();
  for (Piece& piece : pieces_) dropScratch(*state, piece);
  state->accounts.answered(setAside_);
  state.notify();  // the claims end below
  for (Block* block : claimedInKeptPages_) unclaim(*state, block, true);
  for (Block* block : claimedInIdlePages_) unclaim(*state, block, true);
  if (oldHandleBlock_) state->layout.nodes.push(oldHandleBlock_);
}

}  // namespace

Bytes compactableBytes(PoolState& state, const Owns& owns) {
  Bytes gain = 0;
  for (const auto& [address, block] : findCandidates(state, owns)) {
    if (const std::optional<Plan> plan = planFor(state, address, block, owns)) gain += plan->gain();
  }
  return gain;
}

Bytes compactHandles(Relocation& relocation, const Owns& owns) {
  const std::map<Address, Block*> candidates = findCandidates(*relocation.state.lock(), owns);
  Bytes gain = 0;
  std::optional<std::uint64_t> freesWaitedFor;
  for (const auto& [address, block] : candidates) {
    Replacement replacement(relocation);
    if (!replacement.claim(*relocation.state.lock(), address, block, owns)) continue;
    // After the claim, as other threads may have freed blocks of this handle with work still queued on them.
    const std::uint64_t frees = relocation.state.lock()->accounts.endedBlocks();
    if (std::exchange(freesWaitedFor, frees) != frees && !waitForDevices(usersOf(relocation.state))) break;
    gain += replacement.run();
  }
  return gain;
}

}  // namespace cuda_allocator
