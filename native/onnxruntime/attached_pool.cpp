#include "onnxruntime/attached_pool.h"

#include "runtime/pool_registry.h"

namespace cuda_allocator::ort {
namespace {

// Keeps sessions running once their pool has closed. Nobody could empty its cache, so it has none.
PoolPtr standInFor(ManagedPool& closed) {
  const BackendChoice backend = closed.backend.kind == BackendKind::Cuda ? BackendChoice::Cuda : BackendChoice::Host;
  PoolPtr pool = createPrivatePool({.backend = backend}, closed.ordinal);
  Settings settings = closed.settings();
  settings.maxCached = 0;
  settings.sleepAfter.reset();
  pool->configure(settings);
  return pool;
}

}  // namespace

PoolPtr AttachedPool::open() {
  const std::lock_guard lock(mutex_);
  if (!pool_->closed()) return pool_;
  // A default pool starts afresh after shutdown(), but perhaps with the other kind of memory.
  PoolPtr next = pool_->role == ManagedPool::Role::Default ? PoolRegistry::instance().defaultPool(ordinal) : nullptr;
  const bool follows = next && next->backend.kind == kind;
  pool_ = follows ? std::move(next) : standInFor(*pool_);
  standIn_ = !follows;
  return pool_;
}

void AttachedPool::switchTo(const PoolPtr& pool) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(standIn_, false)) pool_->close();
  pool_ = pool;
}

}  // namespace cuda_allocator::ort
