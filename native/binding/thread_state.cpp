#include "binding/thread_state.h"

namespace cuda_allocator::binding {

BlockGuard::~BlockGuard() {
  if (orphan.block) orphan.pool->freeWithoutThrowing(orphan.block, cause);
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
  const auto guard = viewGuards.extract(id);
  if (!guard) return free(slot, cause);
  guard.mapped()->orphan = buffer(id);
  guard.mapped()->cause = cause;
  vacate(slot, slot.pool(), pools.at(slot.pool()));
}

std::shared_ptr<BlockGuard> ThreadState::lend(const Block* block) {
  std::weak_ptr<BlockGuard>& loan = loans_[block];
  std::shared_ptr<BlockGuard> guard = loan.lock();
  if (!guard) loan = guard = std::make_shared<BlockGuard>();
  return guard;
}

bool ThreadState::onLoan(const Block* block) const {
  const auto loan = loans_.find(block);
  return loan != loans_.end() && !loan->second.expired();
}

void ThreadState::forgetEndedLoans() {
  std::erase_if(loans_, [](const auto& loan) { return loan.second.expired(); });
}

bool ThreadState::leaveToLoan(const PoolPtr& pool, Block* block, FreeCause cause) {
  const auto loan = loans_.extract(block);
  const std::shared_ptr<BlockGuard> guard = loan ? loan.mapped().lock() : nullptr;
  if (!guard) return false;
  guard->orphan = {pool, block};
  // By the time that the loan ends, nobody vouches for the block's streams.
  guard->cause = cause == FreeCause::Explicit ? FreeCause::Swept : cause;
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
      if (slot && slot->block) free(*slot, FreeCause::Swept);
      if (slot) removeSlot(id);
    }
    waits.clear();
    for (std::uint32_t id = 0; id < streams.limit(); id++) {
      if (const auto* stream = streams.find(id)) (*stream)->close(false);
    }
    for (std::uint32_t id = 0; id < pools.limit(); id++) {
      const PoolEntry* entry = pools.find(id);
      if (entry && entry->pool->role == ManagedPool::Role::Private) entry->pool->close();
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is nobody left to tell
  }
}

}  // namespace cuda_allocator::binding
