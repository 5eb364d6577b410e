// Work that JavaScript awaits. None of it takes a thread of libuv's pool.
#include "binding/contents.h"
#include "binding/glue.h"
#include "binding/notifier.h"
#include "core/streams/fence_watch.h"
#include "core/support/poller.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {

struct Wait {
  Fence fence;
  std::optional<copies::Staging> staging;  // of a read, until its bytes are handed over
  // Written by the background before it notifies.
  std::mutex mutex;
  std::exception_ptr failure;
  MakeResult result;
  std::optional<FenceWatch> watch;  // last, so that it ends before what it writes
};

namespace {

std::uint32_t addWait(ThreadState& state, const std::shared_ptr<Wait>& wait) {
  if (!state.notifier) throw InvalidState("no callback is set for finished work");
  state.waits.emplace(++state.lastWait, wait);
  state.notifier->keepLoopAlive(state.env, true);
  return state.lastWait;
}

Napi::Value watchFence(ThreadState& state, const std::shared_ptr<Wait>& wait) {
  const std::uint32_t id = addWait(state, wait);
  if (wait->fence.stream->knownReached(wait->fence.ticket)) {
    state.notifier->notify(id);
    return toNumber(state.env, id);
  }
  wait->watch.emplace(wait->fence, [watched = wait.get(), notifier = state.notifier, id](std::exception_ptr failure) {
    const std::lock_guard lock(watched->mutex);
    watched->failure = std::move(failure);
    notifier->notify(id);
  });
  return toNumber(state.env, id);
}

void onFinished(ThreadState& state, const Info& info) {
  state.notifier = Notifier::create(info[0].As<Napi::Function>());
}

Napi::Value startWait(ThreadState& state, const Info& info) {
  const std::shared_ptr<Stream> stream = state.streams.at(idAt(info, 0));
  const auto wait = std::make_shared<Wait>();
  wait->fence = {stream, toBytes(info[1])};
  return watchFence(state, wait);
}

// A copy that nobody awaits answers with its ticket.
Napi::Value watchIf(bool awaited, ThreadState& state, const std::shared_ptr<Wait>& wait) {
  return awaited ? watchFence(state, wait) : toNumber(state.env, wait->fence.ticket);
}

// (slot, offset, toDevice, pinned slot, offset into it, length, awaited)
Napi::Value startPinnedCopy(ThreadState& state, const Info& info) {
  const bool toDevice = flagAt(info, 2);
  const Range device{idAt(info, 0), toBytes(info[1]), toBytes(info[5])};
  const Range host{idAt(info, 3), toBytes(info[4]), device.size};
  const Buffer buffer = toDevice ? prepareWrite(state, device) : prepareRead(state, device);
  const Buffer pinned = toDevice ? prepareRead(state, host) : prepareWrite(state, host);
  const auto wait = std::make_shared<Wait>();
  wait->fence = copies::queue(toDevice ? copies::Direction::ToDevice : copies::Direction::ToHost, buffer, device.offset,
                              pinned, host.offset, host.size);
  noteWritten(state, toDevice ? device : host);
  return watchIf(flagAt(info, 6), state, wait);
}

// (slot, offset, toDevice, host bytes, awaited). Returns undefined if pinned memory is short, for JavaScript to retry.
Napi::Value startStagedCopy(ThreadState& state, const Info& info) {
  const Bytes offset = toBytes(info[1]);
  const bool toDevice = flagAt(info, 2);
  const std::span<std::uint8_t> host = toSpan(info[3]);
  const Range range{idAt(info, 0), offset, host.size()};
  const Buffer buffer = toDevice ? prepareWrite(state, range) : prepareRead(state, range);
  const auto wait = std::make_shared<Wait>();
  try {
    wait->staging.emplace(buffer, host.size());
  } catch (const OutOfMemory&) {
    return info.Env().Undefined();
  }
  const copies::Staging& staging = *wait->staging;
  if (toDevice) std::copy(host.begin(), host.end(), staging.data());
  wait->fence = copies::queue(toDevice ? copies::Direction::ToDevice : copies::Direction::ToHost, buffer, offset,
                              staging.buffer(), 0, host.size());
  if (toDevice) noteWritten(state, range);
  if (toDevice) wait->staging.reset();  // the pool holds it back until the copy is done
  return watchIf(flagAt(info, 4), state, wait);
}

Napi::Value startEmptyCache(ThreadState& state, const Info& info) {
  const PoolPtr pool = info[0].IsUndefined() ? nullptr : poolAt(state, info);
  return startBlocking(state, [pool]() -> MakeResult {
    const Bytes bytes = pool ? pool->emptyCache() : PoolRegistry::instance().emptyCache();
    return [bytes](Napi::Env env) { return toNumber(env, bytes); };
  });
}

// For the tests, before they check that the background has not done something.
Napi::Value startWaitForBackgroundLook(ThreadState& state, const Info& /*info*/) {
  return startInBackground(
      state, [] { return nullptr; },
      [](const std::function<void()>& done) {
        Poller::background().afterEveryTask([done] { Poller::forPromises().afterEveryTask(done); });
      });
}

// Ends a wait, blocking if its work is not done yet, and hands over the bytes of a staged read.
Napi::Value finish(ThreadState& state, const Info& info) {
  const auto entry = state.waits.extract(idAt(info, 0));
  if (!entry) throw InvalidState("the wait has already ended");
  if (state.waits.empty()) state.notifier->keepLoopAlive(state.env, false);
  Wait& wait = *entry.mapped();
  wait.watch.reset();
  std::unique_lock lock(wait.mutex);
  const Fence fence = std::exchange(wait.fence, {});
  const MakeResult result = std::move(wait.result);
  if (wait.failure) std::rethrow_exception(wait.failure);
  lock.unlock();

  if (fence.stream) copies::wait(fence);
  if (wait.staging) {
    const std::span<std::uint8_t> target = toSpan(info[1]);
    if (target.size() != wait.staging->buffer().block->requested()) {
      throw Napi::TypeError::New(info.Env(), "The target was detached or resized while the copy ran");
    }
    std::copy_n(wait.staging->data(), target.size(), target.data());
    wait.staging.reset();
  }
  return result ? result(info.Env()) : info.Env().Undefined();
}

}  // namespace

Napi::Value startInBackground(ThreadState& state, std::function<MakeResult()> work,
                              const std::function<void(std::function<void()>)>& launch) {
  const auto wait = std::make_shared<Wait>();
  const std::uint32_t id = addWait(state, wait);
  try {
    launch([work = std::move(work), wait, notifier = state.notifier, id] {
      try {
        MakeResult result = work();
        const std::lock_guard lock(wait->mutex);
        wait->result = std::move(result);
      } catch (const std::exception&) {
        const std::lock_guard lock(wait->mutex);
        wait->failure = std::current_exception();
      }
      notifier->notify(id);
    });
  } catch (const std::exception&) {
    state.waits.erase(id);
    if (state.waits.empty()) state.notifier->keepLoopAlive(state.env, false);
    throw;
  }
  return toNumber(state.env, id);
}

Napi::Value startBlocking(ThreadState& state, std::function<MakeResult()> work) {
  return startInBackground(state, std::move(work),
                           [](std::function<void()> task) { Poller::background().runOnce(std::move(task)); });
}

void exportWaits(Exports& exports) {
  exports.add<onFinished>("onFinished");
  exports.add<startWait>("startWait");
  exports.add<startPinnedCopy>("startPinnedCopy");
  exports.add<startStagedCopy>("startStagedCopy");
  exports.add<startEmptyCache>("startEmptyCache");
  exports.add<startWaitForBackgroundLook>("startWaitForBackgroundLook");
  exports.add<finish>("finish");
}

}  // namespace cuda_allocator::binding
