// A file that other processes can open for as long as its creator holds it. Its locks end with their process, so a
// crash leaves none behind. Failures throw BackendError.
#pragma once

#include <span>

#include "backend/backend.h"

namespace cuda_allocator::platform {

class SharedFile {
 public:
  // The offset of a mapping is a multiple of this.
  static constexpr Bytes kMappingStep = 64 * kKiB;

  // Full of zeros. `name` is unique.
  static std::unique_ptr<SharedFile> create(const std::string& name, Bytes size);
  // Null if there is no such file. One that exists may be any file at all, so check its contents.
  static std::unique_ptr<SharedFile> open(const std::string& path);
  ~SharedFile();
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;

  const std::string& path() const { return path_; }
  bool creatorHoldsIt() const;

  // These two return whether all the bytes were moved.
  bool read(std::span<std::byte> target, Bytes offset = 0) const noexcept;
  bool write(std::span<const std::byte> source, Bytes offset = 0) const noexcept;

  enum class Lock : std::uint8_t { Shared, Exclusive };
  // It lasts as long as this object.
  bool tryLock(Lock lock) const;

  Address map(Bytes offset, Bytes size) const;
  static void unmap(Address address, Bytes size);

 private:
  explicit SharedFile(std::string path) : path_(std::move(path)) {}

  std::string path_;
  std::intptr_t file_ = -1;
  bool namedOnDisk_ = false;  // and so to be deleted
};

}  // namespace cuda_allocator::platform
