#include "runtime/recorder.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "backend/platform.h"
#include "core/support/poller.h"
#include "runtime/errors.h"

namespace cuda_allocator {
namespace {

constexpr std::size_t kBufferBytes = 64 * kKiB;
// A process that is killed runs no exit handler, and loses at most this much.
constexpr std::chrono::milliseconds kFlushPeriod(250);

std::string lastError() { return std::generic_category().message(errno); }

std::filesystem::path toPath(const std::string& text) { return std::u8string(text.begin(), text.end()); }

// trace.csv becomes trace.1234.csv.
std::string withProcessId(std::string path) {
  const std::size_t extension = toPath(path).extension().u8string().size();
  return path.insert(path.size() - extension, '.' + std::to_string(platform::processId()));
}

// Whether a spreadsheet could take a cell that begins so for a formula, or the apostrophe for one of ours.
bool needsApostrophe(std::string_view text) {
  const auto first = std::ranges::find_if(text, [](unsigned char letter) { return letter > ' ' && letter != '"'; });
  return first != text.end() && std::string_view("=+-@'").find(*first) != std::string_view::npos;
}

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

bool Recorder::openUnlessTaken(const std::string& path, bool keepExisting) {
  // Not emptied before it is known to be ours.
  std::ofstream file(toPath(path), std::ios::binary | std::ios::app);
  if (!file) throw InvalidState("Cannot record to " + path + ": " + lastError());
  std::unique_ptr<platform::SharedFile> lock;
  std::error_code error;
  try {
    lock = platform::SharedFile::open(path);
    if (lock && !lock->tryLock(platform::SharedFile::Lock::Exclusive)) return false;
  } catch (const BackendError&) {  // NOLINT(bugprone-empty-catch): a file system without locks can still be written
  }
  if (std::filesystem::is_regular_file(toPath(path), error)) {
    if (keepExisting && std::filesystem::file_size(toPath(path), error) > 0) return false;
    file = std::ofstream(toPath(path), std::ios::binary);
  }
  file_ = std::move(file);
  lock_ = std::move(lock);
  path_ = path;
  return true;
}

std::uint64_t Recorder::start(const std::string& path, bool keepExisting) {
  const std::lock_guard lock(mutex_);
  if (file_.is_open()) throw InvalidState("A recording to " + path_ + " is already running");
  if (!openUnlessTaken(path, keepExisting)) {
    // Processes in different containers can have the same id.
    std::string other = withProcessId(path);
    while (!openUnlessTaken(other, true)) other = withProcessId(other);
    std::fprintf(stderr, "cuda-allocator: %s may be another process's, so this one records to %s\n", path.c_str(),
                 other.c_str());
  }
  unwritten_ = "op,id,bytes,stream,device,pool,time_us,escaped,label\n";
  start_ = std::chrono::steady_clock::now();
  nextBuffer_ = 0;
  active_ = true;
  Poller::background().add(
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
  lock_.reset();
  buffers_ = {};
  streams_ = {};
  holdings_.clear();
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

void Recorder::endRow(std::string_view label, std::optional<std::uint32_t> pool) {
  const auto elapsed = std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - start_);
  unwritten_ += ',' + (pool ? std::to_string(*pool) : "") + ',' + std::to_string(elapsed.count()) + ',';
  std::string cell;
  bool escaped = false;
  for (std::size_t i = 0; i < label.size(); i++) {
    // Where the list separator is a semicolon, a spreadsheet begins a cell there, quoted or not.
    if ((i == 0 || label[i - 1] == ';') && needsApostrophe(label.substr(i))) {
      cell += '\'';
      escaped = true;
    }
    if (label[i] == '"') cell += '"';
    cell += static_cast<unsigned char>(label[i]) < ' ' ? ' ' : label[i];  // a row is always one line
  }
  unwritten_ += escaped ? "1," : ",";
  unwritten_ += cell.empty() ? "\n" : '"' + cell + "\"\n";
}

void Recorder::writeRequest(char op, const std::string& id, const Request& request) {
  const bool named = request.stream && !request.stream->isDefault();
  const std::size_t stream = named ? streams_.emplace(request.stream, streams_.size() + 1).first->second : 0;
  unwritten_ += op + (',' + id) + ',' + std::to_string(request.bytes) + ',' + std::to_string(stream) + ',' +
                std::to_string(request.device);
  endRow(request.label, request.pool);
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

void Recorder::relabelled(Address address, int device, std::string_view label) noexcept {
  row([&] {
    const auto buffer = buffers_.find(address);
    if (buffer == buffers_.end()) return;
    unwritten_ += "l," + std::to_string(buffer->second) + ",,," + std::to_string(device);
    endRow(label);
  });
}

void Recorder::held(int device, std::uint32_t pool, const std::function<Holding()>& read) noexcept {
  row([&] {
    const Holding now = read();
    const Holding before = std::exchange(holdings_[{device, pool}], now);
    const auto write = [&](char op, const std::string& bytes) {
      unwritten_ += op + (",," + bytes) + ",," + std::to_string(device);
      endRow("", pool);
    };
    if (now.reserved != before.reserved) write('h', std::to_string(now.reserved));
    if (now.asleep != before.asleep) write(now.asleep ? 's' : 'w', "");
    if (now.reserved == 0 && !now.asleep) holdings_.erase({device, pool});
  });
}

void Recorder::mark() noexcept {
  row([&] {
    unwritten_ += "m,,,,";
    endRow("");
  });
}

}  // namespace cuda_allocator
