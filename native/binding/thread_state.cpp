#include "binding/thread_state.h"

#include "runtime/named_streams.h"
#include "runtime/transfers.h"

namespace cuda_allocator::binding {

void BlockGuard::freeOrphan() noexcept {
  const Buffer freed = std::exchange(orphan, {});
  if (!freed.block) return;
  if (countedIn) {
    *countedIn -= freed.block->size;
    freed.pool->setDeferred(*freed.block, false);
  }
  freed.pool->freeWithoutThrowing(freed.block, cause);
}

ThreadState::ThreadState(napi_env env) : env(env) {
  if (napi_env none = nullptr; firstEnv_.compare_exchange_strong(none, env)) firstState_ = this;
}

ThreadState::~ThreadState() {
  if (firstEnv_ == env) firstEnv_ = nullptr;
}

std::uint32_t ThreadState::addPool(PoolPtr pool) {
  // Buffers claimed earlier already have an entry, and must follow this thread's options for the pool too.
  for (std::uint32_t id = 0; id < pools.limit(); id++) {
    PoolEntry* entry = pools.find(id);
    if (!entry || entry->named || entry->pool != pool) continue;
    entry->named = true;
    return id;
  }
  if (pools.size() >= Slot::kPools / 2) throw std::length_error("too many allocators are open in one thread");
  return pools.add({.pool = std::move(pool)});
}

void ThreadState::forgetPool(std::uint32_t id) {
  PoolEntry& entry = pools.at(id);
  entry.named = false;
  if (entry.liveBuffers == 0) pools.remove(id);
}

Buffer ThreadState::buffer(std::uint32_t slot) {
  const Slot& found = slots.at(slot);
  if (!found.block) throw std::logic_error("the tracker has no buffer");
  return {pools.at(found.pool()).pool, found.block};
}

void ThreadState::freeOnceUnviewed(std::uint32_t id, FreeCause cause) {
  Slot& slot = slots.at(id);
  const auto entry = viewGuards.find(id);
  const std::shared_ptr<BlockGuard> guard = entry == viewGuards.end() ? nullptr : entry->second.lock();
  if (!guard) return free(slot, cause);
  guard->orphan = buffer(id);
  guard->cause = cause;
  if (cause != FreeCause::Collected) {
    guard->orphan.pool->setDeferred(*slot.block, true);
    guard->countedIn = freedViewBytes;
    *freedViewBytes += slot.block->size;
  }
  vacate(slot, slot.pool(), pools.at(slot.pool()));
}

std::shared_ptr<void> ThreadState::holdAsInput(const Block* block, Extent part) {
  auto& inUse = runInputs_[block].inUse;
  const auto added = inUse.emplace(part.address, part.end());
  return {nullptr, [this, block, &inUse, added](void* /*nothing*/) {
            inUse.erase(added);
            if (inUse.empty()) runInputs_.erase(block);
          }};
}

bool ThreadState::isReadByRun(const Block* block, Extent part) const {
  const auto found = runInputs_.find(block);
  return found != runInputs_.end() && std::ranges::any_of(found->second.inUse, [&](const auto& input) {
           return std::max(input.first, part.address) < std::min(input.second, part.end());
         });
}

bool ThreadState::leaveToRun(const PoolPtr& pool, Block* block, FreeCause cause) {
  const auto found = runInputs_.find(block);
  if (found == runInputs_.end()) return false;
  found->second.orphan = {pool, block};
  // By the time that the run ends, nobody vouches for the block's streams.
  found->second.cause = cause == FreeCause::Explicit ? FreeCause::Swept : cause;
  return true;
}

void ThreadState::removeSlot(std::uint32_t id) {
  napi_ref tracker = slots.at(id).tracker;
  slots.remove(id);
  viewGuards.erase(id);
  napi_delete_reference(env, tracker);
}

// Nothing here waits: the background gives the memory back once the GPU is done with it.
void ThreadState::end() noexcept {
  try {
    for (std::uint32_t id = 0; id < slots.limit(); id++) {
      Slot* slot = slots.find(id);
      if (slot && slot->block) freeOnceUnviewed(id, FreeCause::Swept);
      if (slot) removeSlot(id);
    }
    waits.clear();
    for (std::uint32_t id = 0; id < uses.limit(); id++) {
      if (const auto* use = uses.find(id)) (*use)->end();
    }
    forgetLastSweep();
    Transfers::instance().forEach([&](Transfers::Offered& offered) {
      if (offered.sender == this) offered.sender = nullptr;
    });
    for (std::uint32_t id = 0; id < streams.limit(); id++) {
      if (const auto* stream = streams.find(id)) closeStream(**stream, false);
    }
    for (std::uint32_t id = 0; id < pools.limit(); id++) {
      const PoolEntry* entry = pools.find(id);
      if (entry && entry->pool->role == ManagedPool::Role::Private) entry->pool->close();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell
  }
}

}  // namespace cuda_allocator::binding
