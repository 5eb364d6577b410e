// A pool that has been given to attach(). Its sessions go on after it has closed.
#pragma once

#include "runtime/managed_pool.h"

namespace cuda_allocator::ort {

class AttachedPool {
 public:
  explicit AttachedPool(const PoolPtr& pool)
      : kind(pool->backend.kind), ordinal(pool->ordinal), id(pool->id), first(pool), pool_(pool) {}

  // The pool that serves the next request.
  PoolPtr open();
  // For a default pool that has been opened anew.
  void switchTo(const PoolPtr& pool);

  const BackendKind kind;
  const int ordinal;
  const std::uint32_t id;  // as ManagedPool's
  const PoolPtr first;     // an Allocator's sessions keep their weights there, even once it has closed
  // Whether any options that attach() returned let a session have several threads.
  std::atomic<bool> gaveParallelOptions = false;

 private:
  std::mutex mutex_;
  PoolPtr pool_;
  bool standIn_ = false;
};

}  // namespace cuda_allocator::ort
