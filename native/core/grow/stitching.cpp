#include "core/grow/stitching.h"

#include "core/release/alias_release.h"
#include "core/release/other_streams.h"

namespace cuda_allocator {
namespace {

// Needs one spare node.
Block* makeStitched(PoolState& state, Lane& lane, std::unique_ptr<OtherUses> uses, Address address,
                    Bytes bytes) noexcept {
  for (Block* piece = uses->pieces; piece; piece = piece->nextFree) {
    piece->state = BlockState::Piece;
    piece->live.uncountedAt = state.backings.hold(*piece);
  }
  uses->alias->buffers++;
  state.aliases.noteUse(*uses->alias);
  Block* block = state.layout.addRegion(address, roundUp(bytes, kAlignment), SizeClass::Stitched);
  state.countLive(lane, block, bytes, 0);
  block->uses = uses.release();
  return block;
}

}  // namespace

Block* takeStitched(PoolState& state, Lane& lane, const FreeMap& free, Bytes bytes, std::size_t aliases, Run& run) {
  const Bytes size = roundUp(bytes, kAlignment);
  run = free.findRun(state.aliases, size, aliases);
  if (run.size < size || state.refusing) return nullptr;
  auto uses = std::make_unique<OtherUses>(OtherUses{.alias = run.alias});
  state.layout.nodes.ensure((2 * run.homes.size()) + 1);
  uses->pieces = free.claim(state.layout, run.homes, size);
  return makeStitched(state, lane, std::move(uses), run.address, bytes);
}

void Stitching::claim(PoolState& state, const FreeMap& free, const policy::Stitch& stitch) {
  const Run& run = stitch.run;
  for (std::size_t i = stitch.mapped; i < run.homes.size(); i++)
    toMap_.push_back(state.backings.containing(run.homes[i].address));
  state.layout.nodes.ensure(2 * run.homes.size());
  pieces_ = free.claim(state.layout, run.homes, request_.size());
  alias_ = run.alias;
  address_ = alias_ ? run.address : run.homes.front().address - toMap_.front().address;
  if (!alias_) return;
  alias_->buffers++;
  alias_->growing = true;
}

Block* Stitching::finish() {
  if (!alias_) addAlias();
  for (const Backing& backing : toMap_) mapNext(backing);
  auto uses = std::make_unique<OtherUses>(OtherUses{.alias = alias_});
  const auto state = state_.lock();
  dropSurplusAliases(*state);
  state->layout.nodes.ensure(1);
  state->accounts.countMiss();
  uses->pieces = std::exchange(pieces_, nullptr);
  alias_->growing = false;
  std::exchange(alias_, nullptr)->buffers--;
  return makeStitched(*state, request_.lane, std::move(uses), address_, request_.bytes);
}

void Stitching::addAlias() {
  Bytes mapped = 0;
  for (const Backing& backing : toMap_) mapped += backing.size;
  const Bytes page = state_.lock()->page;
  const Bytes size = policy::aliasSize(mapped, page);
  std::list<Alias> added(1);
  const VirtualSource source(request_.memory);
  const Address start = source.reserve(size, page);
  try {
    const auto state = state_.lock();
    state->layout.nodes.ensure(1);
    state->ranges.add(start, size);
    alias_ = &(added.front() = {.buffers = 1, .growing = true, .self = added.begin()});
    alias_->rest = state->layout.addRegion(start, size, SizeClass::Alias);
    alias_->rest->state = BlockState::Mapping;
    state->aliases.byLastUse.splice(state->aliases.byLastUse.begin(), added);
  } catch (const std::bad_alloc&) {
    source.unreserve(start, size);
    throw;
  }
  address_ += start;
}

void Stitching::mapNext(const Backing& backing) {
  std::vector<AliasMapping>& mappings = backing.handle->aliases;
  Block* block = nullptr;
  {
    const auto state = state_.lock();
    state->layout.nodes.ensure(1);
    mappings.push_back({alias_, block = alias_->rest, false});
    alias_->rest = state->layout.splitOff(block, backing.size);
    block->home = backing.address;
    backing.handle->references++;
    alias_->mappings++;
    state->aliases.mappings++;
  }
  const auto [mapped, failure] = VirtualSource(request_.memory).map(block->address, backing.size, backing.handle->id);
  const auto state = state_.lock();
  std::ranges::find(mappings, block, &AliasMapping::block)->mapped = mapped;
  if (mapped) state->accounts.mapped();
  if (failure) std::rethrow_exception(failure);
  alias_->addStretch({block->address, {backing.address, backing.size}});
}

Stitching::~Stitching() {
  if (!pieces_) return;
  const auto state = state_.lock();
  while (Block* piece = pieces_) {
    pieces_ = piece->nextFree;
    state->layout.makeFree(state->layout.lanes[piece->lane], piece);
  }
  if (!alias_) return;
  alias_->growing = false;
  alias_->buffers--;
}

}  // namespace cuda_allocator
