#include "onnxruntime/attach.h"

#include <limits>
#include <map>

#include "backend/platform.h"
#include "runtime/errors.h"

namespace cuda_allocator::ort {
namespace {

Api openApi(const std::string& library) {
  void* handle = platform::keepLoadedLibrary(library);
  void* symbol = handle ? platform::findSymbol(handle, "OrtGetApiBase") : nullptr;
  if (!symbol) throw InvalidState("ONNX Runtime's library was not found through " + library);
  const ApiBase* base = reinterpret_cast<GetApiBase*>(symbol)();
  if (const Entry* table = base->GetApi(kApiVersion)) return {table};
  throw InvalidState(std::string("The process has loaded ONNX Runtime ") + base->GetVersionString() +
                     ", which is too old to take a pool");
}

void check(const Api& api, Status* status) {
  const std::unique_ptr<Status, void (*)(Status*)> failure(status, api.ReleaseStatus);
  if (failure) throw std::runtime_error(std::string("ONNX Runtime refused the pool: ") + api.GetErrorMessage(status));
}

// What sessions call. Nothing says when the last of them has ended, so it is never destroyed.
class Attachment : public Allocator {
 public:
  Attachment(const Api& api, const PoolPtr& pool)
      : Allocator{kApiVersion, allocate, free, describe}, memory(pool->backend.kind, pool->ordinal), api_(api) {
    if (pool->backend.kind == BackendKind::Cuda) AllocOnStream = allocateOnStream;
    // A session picks its allocators by the device that these names stand for, so the kinds of memory never mix.
    const char* name = pool->backend.kind == BackendKind::Cuda ? "Cuda" : "Cpu";
    check(api, api.GetAllocatorWithDefaultOptions(&builtIn_));
    check(api, api.CreateMemoryInfo(name, kDeviceAllocator, pool->ordinal, kDefaultMemory, &info_));
  }

  // The environment is a counted singleton. Our count goes back, so that it ends when onnxruntime-node means it to.
  void registerWith(const Api& api) {
    Env* shared = nullptr;
    check(api, api.CreateEnv(kLogWarnings, "cuda-allocator", &shared));
    const std::unique_ptr<Env, void (*)(Env*)> env(shared, api.ReleaseEnv);
    Allocator* present = nullptr;
    check(api, api.GetSharedAllocator(env.get(), info_, &present));
    // Only once, as a session that is loading on another thread reads the registry without a lock.
    if (present != this) check(api, api.RegisterAllocator(env.get(), this));
  }

  SessionMemory memory;
  std::map<std::uint32_t, std::shared_ptr<AttachedPool>> pools;  // by id

 private:
  // ONNX Runtime writes through a null result, so failure has to be an exception. Ours would come from another C++
  // runtime than the one that catches it, so its own allocator is made to throw, past a frame with nothing to clean up.
  static void* allocateOnStream(Allocator* self, std::size_t bytes, SyncStream* stream) {
    constexpr std::size_t kImpossible = std::numeric_limits<std::size_t>::max() / 4;
    auto& attachment = *static_cast<Attachment*>(self);
    if (bytes == 0) return nullptr;
    const auto handle = reinterpret_cast<StreamHandle>(stream ? attachment.api_.SyncStream_GetHandle(stream) : nullptr);
    if (const Address address = attachment.memory.allocate(bytes, handle)) return toPointer(address);
    return attachment.builtIn_->Alloc(attachment.builtIn_, kImpossible);
  }
  static void* allocate(Allocator* self, std::size_t bytes) { return allocateOnStream(self, bytes, nullptr); }
  static void free(Allocator* self, void* pointer) noexcept {
    static_cast<Attachment*>(self)->memory.free(reinterpret_cast<Address>(pointer));
  }
  static const MemoryInfo* describe(const Allocator* self) noexcept {
    return static_cast<const Attachment*>(self)->info_;
  }

  const Api api_;
  Allocator* builtIn_ = nullptr;
  MemoryInfo* info_ = nullptr;
};

struct Attachments {
  std::mutex mutex;
  std::map<std::tuple<const Entry*, BackendKind, int>, std::unique_ptr<Attachment>> byDevice;
};

Attachments& attachments() {
  static Attachments& all = *new Attachments();
  return all;
}

}  // namespace

void attach(const std::string& library, const PoolPtr& pool, bool oneThread) {
  Attachments& all = attachments();
  const Api api = openApi(library);
  const std::lock_guard lock(all.mutex);
  std::unique_ptr<Attachment>& attachment = all.byDevice[{api.table, pool->backend.kind, pool->ordinal}];
  if (!attachment) attachment = std::make_unique<Attachment>(api, pool);
  std::erase_if(attachment->pools, [](const auto& each) { return each.first != 0 && each.second->first->closed(); });
  const auto [entry, isNew] = attachment->pools.try_emplace(pool->id, std::make_shared<AttachedPool>(pool));
  if (!isNew) entry->second->switchTo(pool);
  if (!oneThread) entry->second->gaveParallelOptions = true;
  attachment->memory.setLatest(entry->second);
  attachment->registerWith(api);
}

Attached attached(const std::string& library, BackendKind kind, int ordinal, std::optional<std::uint32_t> id) {
  Attachments& all = attachments();
  const Api api = openApi(library);
  const std::lock_guard lock(all.mutex);
  const auto found = all.byDevice.find({api.table, kind, ordinal});
  if (found == all.byDevice.end() || !found->second) throw InvalidState("attach() has no pool on that device");
  Attachment& attachment = *found->second;
  const auto pool = id ? attachment.pools.find(*id) : attachment.pools.end();
  if (id && (pool == attachment.pools.end() || (*id != 0 && pool->second->first->closed()))) throw PoolClosed();
  return {api.table, attachment.Info(&attachment), &attachment.memory, id ? pool->second : attachment.memory.latest()};
}

std::vector<LabelledBuffer> sessionBuffersIn(const ManagedPool& pool) {
  std::vector<LabelledBuffer> buffers;
  const std::lock_guard lock(attachments().mutex);
  for (const auto& [device, attachment] : attachments().byDevice) {
    if (attachment) attachment->memory.list(pool, buffers);
  }
  return buffers;
}

}  // namespace cuda_allocator::ort
