#include "core/relocate/compaction.h"

#include <list>

#include "core/memory/sources.h"
#include "core/policy/compaction.h"
#include "core/release/eviction.h"
#include "core/release/other_streams.h"
#include "core/state/headroom.h"

namespace cuda_allocator {
namespace {

struct Candidates {
  // For each backing in which one of the caller's blocks begins or ends, such a block. No other can be partly idle.
  std::map<Address, Block*> byBacking;
  // The pieces of the caller's stitched blocks, and where each lies in its alias.
  std::map<const Block*, Address> pieces;
};

Candidates findCandidates(PoolState& state, const Owns& owns) {
  Candidates candidates;
  const auto add = [&](Block& block) {
    for (const Address end : {block.address, block.end() - 1}) {
      const Backing& backing = state.backings.containing(end);
      if (backing.handle && backing.size > state.page) candidates.byBacking.emplace(backing.address, &block);
    }
  };
  state.layout.nodes.forEachInUse([&](Block& block) {
    if (block.state != BlockState::Live || block.size == 0 || !owns(block)) return;
    if (block.sizeClass != SizeClass::Stitched) return add(block);
    Address address = block.address;
    for (Block* piece = block.uses->pieces; piece; address += piece->size, piece = piece->nextFree) {
      candidates.pieces.emplace(piece, address);
      add(*piece);
    }
  });
  return candidates;
}

struct Plan {
  Backing old;
  std::vector<Block*> liveBlocks;
  std::vector<Block*> freeBlocks;
  std::vector<Extent> live;
  std::vector<Extent> inUse;  // the same bytes, at the addresses through which their buffers reach them
  std::vector<Extent> kept;

  Bytes gain() const { return old.size - totalSize(kept); }
};

// Nothing if the handle cannot be replaced now, or if that would gain nothing.
std::optional<Plan> planFor(PoolState& state, Address address, const Candidates& candidates, const Owns& owns) {
  Plan plan{.old = state.backings.all().at(address)};
  if (plan.old.handle->isBeingUnmapped()) return std::nullopt;
  Block* block = candidates.byBacking.at(address);
  while (block->address > address) block = block->before;
  for (; block && block->address < plan.old.end(); block = block->after) {
    if (block->state == BlockState::Free) {
      plan.freeBlocks.push_back(block);
      continue;
    }
    const auto piece = candidates.pieces.find(block);
    if (piece == candidates.pieces.end() && (block->state != BlockState::Live || !owns(*block))) return std::nullopt;
    plan.inUse.push_back({piece == candidates.pieces.end() ? block->address : piece->second, block->size});
    plan.liveBlocks.push_back(block);
    appendMerging(plan.live, {block->address, block->size});
  }
  std::ranges::sort(plan.inUse, {}, &Extent::address);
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
  bool claim(PoolState& state, Address address, const Candidates& candidates, const Owns& owns);
  // Returns by how much the new handles are smaller.
  Bytes run();
  // In place of run(), for a handle that the driver has back. The new ones share its copy on the host.
  void replaceAbsent(PoolState& state);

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
  void unmapOld();
  void commit(PoolState& state) noexcept;
  void replaceInAlias(PoolState& state, const AliasMapping& old) noexcept;
  void unclaim(PoolState& state, Block* block, bool mapped) noexcept;

  Relocation& relocation_;
  Guarded<PoolState>& state_;
  Device& device_;
  Plan plan_;
  std::vector<Piece> pieces_;
  std::vector<Block*> claimedInKeptPages_;
  std::vector<Block*> claimedInIdlePages_;
  Block* oldHandleBlock_ = nullptr;  // has no addresses: it carries the old handle's size through the pending list
  std::vector<Block*> spareNodes_;   // for its aliases
  PendingList::Prepared releaseOld_;
  Bytes setAside_ = 0;  // of the limit, for handles that are still to be created
};

bool Replacement::claim(PoolState& state, Address address, const Candidates& candidates, const Owns& owns) {
  std::optional<Plan> plan = planFor(state, address, candidates, owns);
  if (!plan) return false;
  plan_ = std::move(*plan);
  pieces_.resize(plan_.kept.size());
  for (std::size_t i = 0; i < pieces_.size(); i++) {
    pieces_[i].place = plan_.kept[i];
    pieces_[i].backing = state.backings.prepare(plan_.kept[i].size, pieces_[i].handle);
  }
  const std::vector<AliasMapping>& aliases = plan_.old.handle->aliases;
  for (const AliasMapping& mapping : aliases) mapping.alias->cutFromStretches(mapping.block->address, plan_.old.size);
  spareNodes_.reserve(2 * pieces_.size() * aliases.size());
  const std::size_t mostParts = plan_.freeBlocks.size() + (2 * pieces_.size());
  claimedInKeptPages_.reserve(mostParts);
  claimedInIdlePages_.reserve(mostParts);
  Layout& layout = state.layout;
  layout.nodes.ensure(mostParts + 3 + spareNodes_.capacity());

  state.handleInUse = plan_.old.handle.get();
  while (spareNodes_.size() < spareNodes_.capacity()) spareNodes_.push_back(layout.addRegion(0, 0, SizeClass::Empty));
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
      piece.handle->displaced = relocation_.save(liveBytesOf(plan_.old, piece.place, plan_.inUse));
      piece.handle->displaced->granted = piece.handle->displaced->mapped = false;
    }
  }
  for (Piece& piece : pieces_) piece.handle->aliases.reserve(plan_.old.handle->aliases.size());
  unmapOld();
  {
    const auto state = state_.lock();
    state->accounts.unmapped();
    commit(*state);
  }
  relocation_.restoreOrRefuseWork({plan_.old.address, plan_.old.size});
  return plan_.gain();
}

void Replacement::replaceAbsent(PoolState& state) {
  for (Piece& piece : pieces_) {
    piece.handle->displaced = std::make_unique<Displacement>(*plan_.old.handle->displaced);
    piece.handle->aliases.reserve(plan_.old.handle->aliases.size());
  }
  releaseOld_->granted = false;
  commit(state);
}

// If the driver refuses one of several addresses, the old handle is put back at the others.
void Replacement::unmapOld() {
  const Extent whole{plan_.old.address, plan_.old.size};
  std::unique_ptr<Displacement> toPutBack;
  if (!plan_.old.handle->aliases.empty()) {
    const bool keepsBytes = device_.traits().handlesKeepBytes;
    toPutBack = relocation_.save(keepsBytes ? std::vector<Extent>() : liveBytesOf(plan_.old, whole, plan_.inUse));
  }
  try {
    relocation_.unmapAliases(plan_.old);
    VirtualSource(device_).unmap(whole.address, whole.size);
  } catch (const BackendError&) {
    if (!toPutBack) throw;
    state_.lock()->backings.all().at(whole.address).handle->displaced = std::move(toPutBack);
    relocation_.restoreOrRefuseWork(whole);
    throw;
  }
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
  const auto [mapped, failure] = source.map(start, size, piece.handle->id);
  piece.undoScratch->mapped = mapped;
  if (failure) std::rethrow_exception(failure);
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
  for (Block* spare : std::exchange(spareNodes_, {})) state.layout.nodes.push(spare);
  for (const AliasMapping& mapping : std::exchange(plan_.old.handle->aliases, {})) replaceInAlias(state, mapping);
  for (Block* block : plan_.liveBlocks) block->live.uncountedAt = state.backings.hold(*block);
  for (Block* block : claimedInIdlePages_) unclaim(state, block, false);
  claimedInIdlePages_.clear();

  accounts.leaving(plan_.old.size);
  releaseOld_->handle = plan_.old.handle;
  releaseOld_->mapped = false;
  makePending(state, releaseOld_, Fate::Empty, std::exchange(oldHandleBlock_, nullptr));
}

// The new handles take their places in the old one's, where restoring them will map them.
void Replacement::replaceInAlias(PoolState& state, const AliasMapping& old) noexcept {
  const Address start = old.block->address;
  Block* left = old.block;
  for (Piece& piece : pieces_) {
    const Address address = start + (piece.place.address - plan_.old.address);
    if (Block* idle = left; address > idle->address) {
      left = state.layout.splitOff(idle, address - idle->address);
      makeHole(state, idle);
    }
    Block* block = std::exchange(left, state.layout.splitOff(left, piece.place.size));
    block->home = piece.place.address;
    piece.handle->aliases.push_back({old.alias, block, false});
    piece.handle->references++;
  }
  if (left) makeHole(state, left);
  plan_.old.handle->references--;
  old.alias->mappings += pieces_.size() - 1;
  state.aliases.mappings += pieces_.size() - 1;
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
  for (Block* spare : spareNodes_) state->layout.nodes.push(spare);
  if (oldHandleBlock_) state->layout.nodes.push(oldHandleBlock_);
  state->handleInUse = nullptr;
}

}  // namespace

Bytes compactableBytes(PoolState& state, const Owns& owns) {
  Bytes gain = 0;
  const Candidates candidates = findCandidates(state, owns);
  for (const auto& [address, block] : candidates.byBacking) {
    if (const std::optional<Plan> plan = planFor(state, address, candidates, owns)) gain += plan->gain();
  }
  return gain;
}

// All under one hold of the lock, as other threads may free their blocks at any time.
void shrinkAbsentHandles(Relocation& relocation) {
  {
    const Owns all = [](const Block& /*block*/) { return true; };
    std::list<Replacement> replacements;
    const auto state = relocation.state.lock();
    const Candidates candidates = findCandidates(*state, all);
    for (const auto& [address, block] : candidates.byBacking) {
      const Displacement* displaced = state->backings.all().at(address).handle->displaced.get();
      if (!displaced || displaced->granted) continue;
      Replacement& replacement = replacements.emplace_back(relocation);
      if (replacement.claim(*state, address, candidates, all)) replacement.replaceAbsent(*state);
    }
  }
  relocation.releaser.runAll();
}

Bytes compactHandles(Relocation& relocation, const Owns& owns) {
  const Candidates candidates = findCandidates(*relocation.state.lock(), owns);
  Bytes gain = 0;
  std::optional<std::uint64_t> freesWaitedFor;
  for (const auto& [address, block] : candidates.byBacking) {
    Replacement replacement(relocation);
    if (!replacement.claim(*relocation.state.lock(), address, candidates, owns)) continue;
    // After the claim, as other threads may have freed blocks of this handle with work still queued on them.
    const std::uint64_t frees = relocation.state.lock()->accounts.endedBlocks();
    if (std::exchange(freesWaitedFor, frees) != frees && !waitForDevices(usersOf(relocation.state))) break;
    gain += replacement.run();
  }
  return gain;
}

}  // namespace cuda_allocator
