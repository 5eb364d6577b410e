// Writes every thread's allocations to a trace file, in the format of docs/formats.md.
#pragma once

#include <fstream>
#include <functional>
#include <map>
#include <string_view>
#include <unordered_map>

#include "backend/shared_file.h"
#include "core/streams/stream.h"

namespace cuda_allocator {

class Recorder {
 public:
  struct Request {
    Bytes bytes;
    int device;
    std::uint32_t pool;
    const Stream* stream;  // null for the default stream
    std::string_view label;
    Bytes maxBytes = 0;  // of a resizable buffer
  };

  struct Holding {
    Bytes reserved = 0;
    bool asleep = false;
  };

  static Recorder& instance();
  // All that a hit or a free pays while nothing is recorded.
  static bool active() { return active_.load(std::memory_order_relaxed); }

  // Returns the id that stop() takes. Throws InvalidState if a recording is running or the file cannot be written.
  // A file that another process records to is left alone, and so is any that exists if `keepExisting`: the recording
  // then goes beside it, with this process's id in its name.
  std::uint64_t start(const std::string& path, bool keepExisting = false);
  void stop(std::uint64_t id);
  // Why the recording stopped by itself, once.
  std::optional<std::string> takeFailure();

  // None of these throws: a recording that cannot go on stops, and the program does not.
  void allocated(Address address, const Request& request) noexcept;
  void failed(const Request& request) noexcept;
  void resized(Address address, Bytes bytes, int device) noexcept;
  void freed(Address address, int device) noexcept;
  void relabelled(Address address, int device, std::string_view label) noexcept;
  // Writes what has changed. It calls `read` under its lock, so that no thread's reading overwrites a later one.
  void held(int device, std::uint32_t pool, const std::function<Holding()>& read) noexcept;
  void mark() noexcept;

 private:
  Recorder() = default;
  bool openUnlessTaken(const std::string& path, bool keepExisting);
  template <class Write>
  void row(Write write) noexcept;
  void writeRequest(char op, const std::string& id, const Request& request);
  void writeSize(char op, std::uint64_t id, Bytes bytes, int device);
  void endRow(std::string_view label, std::optional<std::uint32_t> pool = std::nullopt);
  void flush();
  void close();

  static inline std::atomic<bool> active_ = false;
  std::mutex mutex_;
  std::ofstream file_;
  std::unique_ptr<platform::SharedFile> lock_;  // on the same file
  std::string path_;
  std::string unwritten_;
  std::optional<std::string> failure_;
  std::chrono::steady_clock::time_point start_;
  std::uint64_t recording_ = 0;
  std::uint64_t nextBuffer_ = 0;
  std::unordered_map<Address, std::uint64_t> buffers_;
  std::unordered_map<const Stream*, std::size_t> streams_;
  std::map<std::pair<int, std::uint32_t>, Holding> holdings_;  // as last written, by device and pool
};

}  // namespace cuda_allocator
