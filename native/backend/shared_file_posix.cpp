// Shared files on Linux and macOS.
#ifndef _WIN32
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

#include "backend/cuda_driver.h"
#include "backend/shared_file.h"

namespace cuda_allocator::platform {
namespace {

void require(bool done, const char* step) {
  if (done) return;
  const int code = errno;
  throw cu::makeError(
      code == ENOMEM ? cu::kOutOfMemory : cu::kOperatingSystem,
      std::string("could not ") + step + " a shared buffer's file: " + std::generic_category().message(code));
}

int descriptor(std::intptr_t file) { return static_cast<int>(file); }

}  // namespace

std::unique_ptr<SharedFile> SharedFile::create(const std::string& name, Bytes size) {
  std::unique_ptr<SharedFile> file(new SharedFile("/tmp/" + name));
#ifdef __linux__
  // It has no name on disk, and so goes with the process. The wrapper for this call needs a newer glibc than ours.
  constexpr unsigned kCloseOnExec = 1;
  file->file_ = syscall(SYS_memfd_create, name.c_str(), kCloseOnExec);
  require(file->file_ >= 0, "create");
  file->path_ = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file->file_);
#else
  file->file_ = ::open(file->path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  require(file->file_ >= 0, "create");
  file->namedOnDisk_ = true;
#endif
  require(ftruncate(descriptor(file->file_), static_cast<off_t>(size)) == 0, "size");
  return file;
}

std::unique_ptr<SharedFile> SharedFile::open(const std::string& path) {
  // An old path may have come to name a pipe or a device, which opening alone could disturb.
  struct stat found{};
  const bool exists = stat(path.c_str(), &found) == 0;
  require(exists || errno != EACCES, "open");
  if (!exists || !S_ISREG(found.st_mode)) return nullptr;
  std::unique_ptr<SharedFile> file(new SharedFile(path));
  file->file_ = ::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (file->file_ < 0 && errno == ENOENT) return nullptr;
  require(file->file_ >= 0, "open");
  return file;
}

SharedFile::~SharedFile() {
  if (namedOnDisk_) unlink(path_.c_str());
  if (file_ >= 0) close(descriptor(file_));
}

bool SharedFile::creatorHoldsIt() const {
  struct stat named{};
  struct stat opened{};
  return stat(path_.c_str(), &named) == 0 && fstat(descriptor(file_), &opened) == 0 && named.st_dev == opened.st_dev &&
         named.st_ino == opened.st_ino;
}

bool SharedFile::read(std::span<std::byte> target, Bytes offset) const noexcept {
  return std::cmp_equal(pread(descriptor(file_), target.data(), target.size(), static_cast<off_t>(offset)),
                        target.size());
}

bool SharedFile::write(std::span<const std::byte> source, Bytes offset) const noexcept {
  return std::cmp_equal(pwrite(descriptor(file_), source.data(), source.size(), static_cast<off_t>(offset)),
                        source.size());
}

bool SharedFile::tryLock(Lock lock) const {
  const bool locked = flock(descriptor(file_), (lock == Lock::Shared ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
  require(locked || errno == EWOULDBLOCK, "lock");
  return locked;
}

Address SharedFile::map(Bytes offset, Bytes size) const {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor(file_), static_cast<off_t>(offset));
  require(start != MAP_FAILED, "map");
  return reinterpret_cast<Address>(start);
}

void SharedFile::unmap(Address address, Bytes size) { require(munmap(toPointer(address), size) == 0, "unmap"); }

}  // namespace cuda_allocator::platform
#endif
