#include "core/release/alias_release.h"

#include "core/policy/stitching.h"
#include "core/release/eviction.h"

namespace cuda_allocator {
namespace {

void unmap(PoolState& state, const std::shared_ptr<Handle>& handle, std::vector<AliasMapping>::iterator mapping,
           const std::vector<Fence>& fences, Fate fate) {
  const auto [alias, block, mapped] = *mapping;
  PendingList::Prepared entry(fences);
  alias->cutFromStretches(block->address, block->size);
  handle->aliases.erase(mapping);
  alias->mappings--;
  state.aliases.mappings--;
  if (!mapped) {
    handle->references--;
    return makeHole(state, block);
  }
  entry->handle = handle;
  block->nextFree = nullptr;
  makePending(state, entry, fate, block);
}

void drop(PoolState& state, Alias& alias, Fate fate) {
  while (alias.mappings > 0) {
    const Block* block = alias.rest->before;
    while (block->state != BlockState::Mapping) block = block->before;
    const std::shared_ptr<Handle>& handle = state.backings.all().at(block->home).handle;
    std::vector<Fence> fences = alias.lastUses;
    // A sleep or a wake copies a stitched buffer through its alias.
    if (const Displacement* displaced = handle->displaced.get(); displaced && displaced->copyingOn)
      fences.push_back({displaced->copyingOn, displaced->copyEnds});
    unmap(state, handle, std::ranges::find(handle->aliases, block, &AliasMapping::block), fences, fate);
  }
  // Nothing is mapped in the rest. Its entry keeps the alias's streams from ending under the lock.
  PendingList::Prepared entry(alias.lastUses);
  entry->mapped = false;
  alias.rest->nextFree = nullptr;
  makePending(state, entry, fate, alias.rest);
  state.aliases.byLastUse.erase(alias.self);
}

// A graph may have the addresses of any alias, and a relocation reads a handle's mappings without the lock.
bool mayDrop(const PoolState& state) { return !state.retaining && !state.handleInUse; }

}  // namespace

void unmapFromAliases(PoolState& state, const std::shared_ptr<Handle>& handle, const std::vector<Fence>& fences,
                      Fate fate) {
  while (!handle->aliases.empty()) {
    Alias& alias = *handle->aliases.back().alias;
    unmap(state, handle, std::prev(handle->aliases.end()), fences, fate);
    if (alias.mappings == 0 && alias.buffers == 0) drop(state, alias, Fate::Undo);
  }
}

void dropSurplusAliases(PoolState& state) {
  Aliases& aliases = state.aliases;
  for (unsigned seen = 0; seen < policy::kCandidates && mayDrop(state); seen++) {
    if (!policy::hasTooManyAliases(aliases, state.backings)) return;
    Alias& oldest = aliases.byLastUse.back();
    oldest.buffers > 0 ? aliases.noteUse(oldest) : drop(state, oldest, Fate::Undo);
  }
}

void dropUnusedAliases(PoolState& state, Fate fate) {
  std::list<Alias>& aliases = state.aliases.byLastUse;
  for (auto next = aliases.begin(); next != aliases.end() && mayDrop(state);) {
    if (Alias& alias = *next++; alias.buffers == 0) drop(state, alias, fate);
  }
}

}  // namespace cuda_allocator
