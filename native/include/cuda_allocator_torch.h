// Makes cuda-allocator's pools libtorch's CUDA allocator. It needs libtorch 2.10 or later with CUDA, and the C++ that
// libtorch does: C++17, or C++20 from libtorch 2.14.
//
//   cuda_allocator_torch::install(cuda_allocator_api_from_value(env, value));
#ifndef CUDA_ALLOCATOR_TORCH_H_
#define CUDA_ALLOCATOR_TORCH_H_

#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "cuda_allocator.h"

namespace cuda_allocator_torch {
namespace detail {

namespace pluggable = torch::cuda::CUDAPluggableAllocator;

inline constexpr const char* kName = "cuda-allocator";
inline const cuda_allocator_api* api = nullptr;

inline void check(cuda_allocator_status status) {
  TORCH_CHECK_WITH(OutOfMemoryError, status != CUDA_ALLOCATOR_OUT_OF_MEMORY, "CUDA out of memory. ", api->last_error());
  TORCH_CHECK(status == CUDA_ALLOCATOR_OK, kName, ": ", api->last_error());
}

// For what libtorch calls from destructors.
inline void warnUnlessOk(cuda_allocator_status status) {
  if (status == CUDA_ALLOCATOR_OK) return;
  TORCH_WARN(kName, ": ", api->last_error());
}

// libtorch never destroys its own streams, but a tensor may outlive an external one, whose id is its handle.
inline bool isExternal(c10::cuda::CUDAStream stream) {
  return stream.stream() && stream.id() == reinterpret_cast<c10::StreamId>(stream.stream());
}
inline void deleter(void* pointer) { warnUnlessOk(api->free_without_stream(pointer)); }
inline void deleterOnOwnStream(void* pointer) { warnUnlessOk(api->free(pointer)); }

inline cuda_allocator_stats statsOf(c10::DeviceIndex device) {
  cuda_allocator_stats stats{};
  check(api->stats(device, &stats, sizeof stats));
  return stats;
}

// Which of our graph pools stands for each of libtorch's, and which allocations go to it.
class GraphPools {
 public:
  using Key = std::pair<c10::DeviceIndex, c10::MempoolId_t>;
  using Filter = std::function<bool(cudaStream_t)>;

  void begin(const Key& key, Filter filter) {
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream(key.first);
    check(api->begin_capture(key.first, stream));
    const std::lock_guard<std::mutex> lock(mutex_);
    Pool& pool = pools_[key];
    if (pool.graphs == 0) check(api->create_graph_pool(&pool.id, key.first));
    pool.graphs++;
    routes_.push_back({key, pool.id, stream, std::move(filter)});
  }

  void end(const Key& key) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto route = std::find_if(routes_.rbegin(), routes_.rend(), [&](const Route& r) { return r.key == key; });
    if (route == routes_.rend()) return;
    cudaStream_t stream = route->stream;
    routes_.erase(std::next(route).base());
    lock.unlock();
    warnUnlessOk(api->end_capture(key.first, stream));
  }

  void release(const Key& key) {
    std::unique_lock<std::mutex> lock(mutex_);
    const auto found = pools_.find(key);
    if (found == pools_.end() || found->second.graphs == 0) return;
    if (--found->second.graphs > 0) return;
    const uint64_t id = found->second.id;
    pools_.erase(found);
    lock.unlock();
    end(key);  // in case its capture failed
    warnUnlessOk(api->release_graph_pool(id));
  }

  // Zero if the stream's allocations go to the default pool.
  uint64_t poolFor(c10::DeviceIndex device, cudaStream_t stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto route = std::find_if(routes_.rbegin(), routes_.rend(),
                                    [&](const Route& r) { return r.key.first == device && r.filter(stream); });
    return route == routes_.rend() ? 0 : route->id;
  }

 private:
  struct Pool {
    uint64_t id = 0;
    int graphs = 0;  // that share it
  };
  struct Route {
    Key key;
    uint64_t id;
    cudaStream_t stream;
    Filter filter;
  };

  std::mutex mutex_;
  std::map<Key, Pool> pools_;
  std::vector<Route> routes_;
};

// A subclass, as the base has no hook for much of this. What is not overridden throws that it is unsupported.
class Allocator final : public pluggable::CUDAPluggableAllocator {
 public:
  Allocator() : CUDAPluggableAllocator(nullptr, nullptr) { initialized_ = true; }

  std::string name() override { return kName; }

  c10::DataPtr allocate(size_t bytes) override {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
    void* pointer = raw_alloc_with_stream(bytes, stream);
    return {pointer, pointer, isExternal(stream) ? deleter : deleterOnOwnStream, stream.device()};
  }
  void* raw_alloc(size_t bytes) override { return raw_alloc_with_stream(bytes, c10::cuda::getCurrentCUDAStream()); }
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    const c10::DeviceIndex device = c10::cuda::current_device();
    const uint64_t pool = graphPools_.poolFor(device, stream);
    void* pointer = nullptr;
    check(pool ? api->graph_alloc(&pointer, bytes, pool, stream)
               : api->alloc(&pointer, bytes, CUDA_ALLOCATOR_BACKEND_CUDA, device, stream));
    return pointer;
  }
  c10::DeleterFnPtr raw_deleter() const override { return deleter; }
  void raw_delete(void* pointer) override { deleter(pointer); }

  // A tensor over someone else's memory, as from from_blob, has another deleter.
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    if (data.get_deleter() != deleter && data.get_deleter() != deleterOnOwnStream) return;
    check(api->record_stream(data.get(), stream.device_index(), stream));
  }
  void* getBaseAllocation(void* pointer, size_t* bytes) override {
    if (bytes) check(api->size_of(pointer, bytes));
    return pointer;
  }

  // A graph pool gives nothing back before its release, so naming one changes nothing.
  void emptyCache(c10::MempoolId_t /*pool*/) override { check(api->empty_cache(nullptr)); }
  void setMemoryFraction(double fraction, c10::DeviceIndex device) override {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "Expected a memory fraction from 0 to 1, received ", fraction);
    check(api->set_limit(device, static_cast<uint64_t>(fraction * static_cast<double>(getMemoryInfo(device).second))));
  }
  double getMemoryFraction(c10::DeviceIndex device) override {
    return static_cast<double>(statsOf(device).limit_bytes) / static_cast<double>(getMemoryInfo(device).second);
  }
  // cudnn.benchmark sizes its workspace by this, and tries smaller ones if that runs out of memory.
  void cacheInfo(c10::DeviceIndex device, size_t* largest) override {
    const cuda_allocator_stats now = statsOf(device);
    *largest = std::min<uint64_t>(getMemoryInfo(device).first + now.releasable_bytes,
                                  now.limit_bytes - std::min(now.limit_bytes, now.allocated_bytes));
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const cuda_allocator_stats now = statsOf(device);
    const auto set = [](auto& byKind, uint64_t current, uint64_t peak) {
      auto& all = byKind[static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE)];
      all.current = static_cast<int64_t>(current);
      all.peak = static_cast<int64_t>(peak);
    };
    c10::CachingDeviceAllocator::DeviceStats stats;
    set(stats.requested_bytes, now.requested_bytes, now.peak_requested_bytes);
    set(stats.allocated_bytes, now.allocated_bytes, now.peak_allocated_bytes);
    set(stats.reserved_bytes, now.reserved_bytes, now.peak_reserved_bytes);
    return stats;
  }
  void resetPeakStats(c10::DeviceIndex device) override { check(api->reset_peaks(device)); }
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {}  // getDeviceStats reports no running totals
  bool isHistoryEnabled() override { return false; }

  void beginAllocateToPool(c10::DeviceIndex device, c10::MempoolId_t pool, GraphPools::Filter filter) override {
    graphPools_.begin({device, pool}, std::move(filter));
  }
  void endAllocateToPool(c10::DeviceIndex device, c10::MempoolId_t pool) override { graphPools_.end({device, pool}); }
  void releasePool(c10::DeviceIndex device, c10::MempoolId_t pool) override { graphPools_.release({device, pool}); }

  void enablePeerAccess(c10::DeviceIndex peer, c10::DeviceIndex device) override {
    check(api->allow_peer(device, peer));
    CUDAPluggableAllocator::enablePeerAccess(peer, device);
  }
  // Without peer access, only the peer form of a copy reaches another device's virtual memory.
  cudaError_t memcpyAsync(void* target, int targetDevice, const void* source, int sourceDevice, size_t bytes,
                          cudaStream_t stream, bool peerAccess) override {
    if (peerAccess || targetDevice == sourceDevice)
      return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(target, targetDevice, source, sourceDevice, bytes, stream);
  }

 private:
  GraphPools graphPools_;
};

}  // namespace detail

// Call it before libtorch first uses CUDA. Later calls do nothing. It throws c10::Error, and changes nothing, if it is
// too late or `api` will not do. The library that calls it must never be unloaded.
inline void install(const cuda_allocator_api* api) {
  TORCH_CHECK(api && api->version >= 3, "Expected the table of cuda-allocator's C API, version 3 or later");
  static std::mutex mutex;
  const std::lock_guard<std::mutex> lock(mutex);
  auto* current = c10::cuda::CUDACachingAllocator::get();
  if (current->name() == detail::kName) return;
  TORCH_CHECK(!current->initialized(), "Install cuda-allocator before libtorch first uses CUDA");
  detail::api = api;
  // Never destroyed, as tensors may outlive any static object.
  static auto& allocator = *new std::shared_ptr<detail::Allocator>(std::make_shared<detail::Allocator>());
  detail::pluggable::changeCurrentAllocator(allocator);
  // That leaves torch.accelerator, and whatever else asks by device type, with libtorch's own allocator.
  c10::SetAllocator(c10::kCUDA, allocator.get());
}

}  // namespace cuda_allocator_torch

#endif
