#include "runtime/recorder.h"

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "core/support/poller.h"
#include "runtime/errors.h"

namespace cuda_allocator {
namespace {

constexpr std::size_t kBufferBytes = 64 * kKiB;
// A process that is killed runs no exit handler, and loses at most this much.
constexpr std::chrono::milliseconds kFlushPeriod(250);

std::string lastError() { return std::generic_category().message(errno); }

}  // namespace

Recorder& Recorder::instance() {
  static Recorder& recorder = []() -> Recorder& {
    // process.exit() and uncaught errors skip Node's cleanup hooks, but not this.
    std::atexit([] {
      instance().stop(0);
      if (const auto failure = instance().takeFailure()) std::fprintf(stderr, "Warning: %s\n", failure->c_str());
    });
    return *new Recorder();
  }();
  return recorder;
}

std::uint64_t Recorder::start(const std::string& path) {
  const std::lock_guard lock(mutex_);
  if (file_.is_open()) throw InvalidState("A recording to " + path_ + " is already running");
  file_ = std::ofstream(std::filesystem::path(std::u8string(path.begin(), path.end())), std::ios::binary);
  if (!file_) throw InvalidState("Cannot record to " + path + ": " + lastError());
  path_ = path;
  unwritten_ = "op,id,bytes,stream,device,time_us,label\n";
  start_ = std::chrono::steady_clock::now();
  nextBuffer_ = 0;
  active_ = true;
  Poller::forReleases().add(
      [this, id = ++recording_]() -> std::optional<Poller::Delay> {
        const std::lock_guard flushing(mutex_);
        if (id != recording_ || !file_.is_open()) return std::nullopt;
        flush();
        return kFlushPeriod;
      },
      kFlushPeriod);
  return recording_;
}

// 0 stops whichever recording is running.
void Recorder::stop(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (!file_.is_open() || (id != 0 && id != recording_)) return;
  flush();
  close();
}

// Allocations keep coming to the slow path until one has picked up the failure.
void Recorder::close() {
  file_.close();
  buffers_ = {};
  streams_ = {};
  active_ = failure_.has_value();
}

std::optional<std::string> Recorder::takeFailure() {
  const std::lock_guard lock(mutex_);
  active_ = file_.is_open();
  return std::exchange(failure_, std::nullopt);
}

void Recorder::flush() {
  file_.write(unwritten_.data(), static_cast<std::streamsize>(unwritten_.size())).flush();
  unwritten_.clear();
  if (file_) return;
  failure_ = "cuda-allocator stopped recording to " + path_ + ": " + lastError();
  close();
}

template <class Write>
void Recorder::row(Write write) noexcept {
  const std::lock_guard lock(mutex_);
  if (!file_.is_open()) return;
  try {
    write();
    if (unwritten_.size() >= kBufferBytes) flush();
  } catch (const std::exception&) {
    failure_.emplace("out of memory");  // a string this short is stored without allocating
    close();
  }
}

void Recorder::endRow(std::string_view label) {
  const auto elapsed = std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start_);
  unwritten_ += ',' + std::to_string(elapsed.count()) + ',';
  if (!label.empty()) unwritten_ += '"';
  for (const char letter : label) {
    if (letter == '"') unwritten_ += '"';
    unwritten_ += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;  // a row is always one line
  }
  unwritten_ += label.empty() ? "\n" : "\"\n";
}

void Recorder::writeRequest(char op, const std::string& id, const Request& request) {
  const bool named = request.stream && !request.stream->isDefault();
  const std::size_t stream = named ? streams_.emplace(request.stream, streams_.size() + 1).first->second : 0;
  unwritten_ += op + (',' + id) + ',' + std::to_string(request.bytes) + ',' + std::to_string(stream) + ',' +
                std::to_string(request.device);
  endRow(request.label);
}

void Recorder::writeSize(char op, std::uint64_t id, Bytes bytes, int device) {
  unwritten_ += op + (',' + std::to_string(id)) + ',' + std::to_string(bytes) + ",," + std::to_string(device);
  endRow("");
}

void Recorder::allocated(Address address, const Request& request) noexcept {
  row([&] {
    if (request.bytes + request.maxBytes == 0 || !buffers_.emplace(address, nextBuffer_).second) return;
    const std::uint64_t id = nextBuffer_++;
    writeRequest('a', std::to_string(id), request);
    if (request.maxBytes > 0) writeSize('e', id, request.maxBytes, request.device);
  });
}

void Recorder::resized(Address address, Bytes bytes, int device) noexcept {
  row([&] {
    if (const auto buffer = buffers_.find(address); buffer != buffers_.end())
      writeSize('r', buffer->second, bytes, device);
  });
}

void Recorder::failed(const Request& request) noexcept {
  row([&] {
    writeRequest('x', "", request);
    flush();
  });
}

void Recorder::freed(Address address, int device) noexcept {
  row([&] {
    const auto buffer = buffers_.extract(address);
    if (!buffer) return;
    unwritten_ += "f," + std::to_string(buffer.mapped()) + ",,," + std::to_string(device);
    endRow("");
  });
}

void Recorder::mark() noexcept {
  row([&] {
    unwritten_ += "m,,,,";
    endRow("");
  });
}

}  // namespace cuda_allocator
