// Work that JavaScript awaits. One background thread polls for all of it, so libuv's pool stays free, and a fatal
// error, after which the driver would never run a callback, is still seen.
#include <cstring>
#include <thread>

#include "binding/contents.h"
#include "binding/glue.h"
#include "binding/notifier.h"
#include "core/support/poller.h"
#include "runtime/errors.h"

namespace cuda_allocator::binding {

struct Wait {
  Fence fence;
  std::optional<copies::Staging> staging;  // of a read, until its bytes are handed over
  // Written by the background before it notifies.
  std::mutex mutex;
  std::exception_ptr failure;
  Bytes result = 0;
};

namespace {

using std::chrono::microseconds;

constexpr microseconds kSoonest(128);
constexpr microseconds kLatest(1024);

std::uint32_t add(ThreadState& state, const std::shared_ptr<Wait>& wait) {
  if (!state.notifier) throw InvalidState("no callback is set for finished work");
  state.waits.emplace(++state.lastWait, wait);
  state.notifier->keepLoopAlive(state.env, true);
  return state.lastWait;
}

Napi::Value watch(ThreadState& state, const std::shared_ptr<Wait>& wait) {
  const std::uint32_t id = add(state, wait);
  if (wait->fence.stream->knownReached(wait->fence.ticket)) {
    state.notifier->notify(id);
    return toNumber(state.env, id);
  }
  Poller::forPromises().add(
      [weak = std::weak_ptr(wait), notifier = state.notifier, id,
       start = Poller::Clock::now()]() -> std::optional<microseconds> {
        if (const std::shared_ptr<Wait> watched = weak.lock()) {
          const std::lock_guard lock(watched->mutex);
          try {
            if (watched->fence.stream && !watched->fence.stream->reached(watched->fence.ticket)) {
              // Short waits are seen soon, and long ones cost next to nothing.
              const auto waited = std::chrono::duration_cast<microseconds>(Poller::Clock::now() - start);
              return std::clamp(waited / 2, kSoonest, kLatest);
            }
          } catch (const BackendError&) {
            watched->failure = std::current_exception();
          }
        }
        notifier->notify(id);
        return std::nullopt;
      },
      kSoonest);
  return toNumber(state.env, id);
}

void onFinished(ThreadState& state, const Info& info) {
  state.notifier = Notifier::create(info[0].As<Napi::Function>());
}

Napi::Value startWait(ThreadState& state, const Info& info) {
  const std::shared_ptr<Stream> stream = state.streams.at(idAt(info, 0));
  const auto wait = std::make_shared<Wait>();
  wait->fence = {stream, toBytes(info[1])};
  return watch(state, wait);
}

// A copy that nobody awaits answers with its ticket.
Napi::Value watchIf(bool awaited, ThreadState& state, const std::shared_ptr<Wait>& wait) {
  return awaited ? watch(state, wait) : toNumber(state.env, wait->fence.ticket);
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

// (slot, offset, toDevice, host bytes, awaited)
Napi::Value startStagedCopy(ThreadState& state, const Info& info) {
  const Bytes offset = toBytes(info[1]);
  const bool toDevice = flagAt(info, 2);
  const std::span<std::uint8_t> host = toSpan(info[3]);
  const Range range{idAt(info, 0), offset, host.size()};
  const Buffer buffer = toDevice ? prepareWrite(state, range) : prepareRead(state, range);
  const auto wait = std::make_shared<Wait>();
  const copies::Staging& staging = wait->staging.emplace(buffer, host.size());
  if (toDevice) std::copy(host.begin(), host.end(), staging.data());
  wait->fence = copies::queue(toDevice ? copies::Direction::ToDevice : copies::Direction::ToHost, buffer, offset,
                              staging.buffer(), 0, host.size());
  if (toDevice) noteWritten(state, range);
  if (toDevice) wait->staging.reset();  // the pool holds it back until the copy is done
  return watchIf(flagAt(info, 4), state, wait);
}

// For work that may wait for the GPU for any length of time.
Napi::Value startOnNewThread(ThreadState& state, std::function<Bytes()> work) {
  return startInBackground(state, std::move(work),
                           [](std::function<void()> task) { std::thread(std::move(task)).detach(); });
}

Napi::Value startEmptyCache(ThreadState& state, const Info& info) {
  const PoolPtr pool = info[0].IsUndefined() ? nullptr : state.pools.at(idAt(info, 0)).pool;
  return startOnNewThread(state, [pool] { return pool ? pool->emptyCache() : PoolRegistry::instance().emptyCache(); });
}

// The first step of a sleep. Returns whether any load or run of a model is still to be waited for.
Napi::Value refuseUses(ThreadState& state, const Info& info) {
  return Napi::Boolean::New(info.Env(), state.pools.at(idAt(info, 0)).pool->refuseUses());
}

Napi::Value startWaitForUses(ThreadState& state, const Info& info) {
  return startOnNewThread(state, [pool = state.pools.at(idAt(info, 0)).pool] {
    pool->waitForUses();
    return Bytes{0};
  });
}

Napi::Value startSleep(ThreadState& state, const Info& info) {
  const PoolPtr pool = state.pools.at(idAt(info, 0)).pool;
  state.hideAddress();
  const bool begun = pool->beginSleep();
  try {
    return startOnNewThread(state, [pool, begun] {
      if (begun) pool->finishSleep();
      return Bytes{0};
    });
  } catch (...) {
    if (begun) pool->cancelSleep();
    throw;
  }
}

Napi::Value startWake(ThreadState& state, const Info& info) {
  return startOnNewThread(state, [pool = state.pools.at(idAt(info, 0)).pool] {
    pool->wake();
    return Bytes{0};
  });
}

// Ends a wait, blocking if its work is not done yet, and hands over the bytes of a staged read.
Napi::Value finish(ThreadState& state, const Info& info) {
  const auto entry = state.waits.extract(idAt(info, 0));
  if (!entry) throw InvalidState("the wait has already ended");
  if (state.waits.empty()) state.notifier->keepLoopAlive(state.env, false);
  Wait& wait = *entry.mapped();
  std::unique_lock lock(wait.mutex);
  const Fence fence = std::exchange(wait.fence, {});
  const Bytes result = wait.result;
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
  return toNumber(info.Env(), result);
}

}  // namespace

Napi::Value startInBackground(ThreadState& state, std::function<Bytes()> work,
                              const std::function<void(std::function<void()>)>& launch) {
  const auto wait = std::make_shared<Wait>();
  const std::uint32_t id = add(state, wait);
  try {
    launch([work = std::move(work), wait, notifier = state.notifier, id] {
      try {
        const Bytes result = work();
        const std::lock_guard lock(wait->mutex);
        wait->result = result;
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

void exportWaits(Exports& exports) {
  exports.add<onFinished>("onFinished");
  exports.add<startWait>("startWait");
  exports.add<startPinnedCopy>("startPinnedCopy");
  exports.add<startStagedCopy>("startStagedCopy");
  exports.add<startEmptyCache>("startEmptyCache");
  exports.add<refuseUses>("refuseUses");
  exports.add<startWaitForUses>("startWaitForUses");
  exports.add<startSleep>("startSleep");
  exports.add<startWake>("startWake");
  exports.add<finish>("finish");
}

}  // namespace cuda_allocator::binding
