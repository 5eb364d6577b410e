// Shared files on Windows.
#ifdef _WIN32
#include <filesystem>

#include "backend/cuda_driver.h"
#include "backend/shared_file.h"
#include "backend/windows_api.h"

namespace cuda_allocator::platform {
namespace {

// A locked byte cannot be read, so the two locks lie far beyond the file's end.
constexpr Bytes kUsersByte = Bytes{1} << 62;
constexpr Bytes kCreatorsByte = kUsersByte + 1;
constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

void require(bool done, const char* step) {
  if (done) return;
  const DWORD code = GetLastError();
  throw cu::makeError(cu::kOperatingSystem, std::string("could not ") + step +
                                                " a shared buffer's file: Windows error " + std::to_string(code));
}

HANDLE handleOf(std::intptr_t file) { return reinterpret_cast<HANDLE>(file); }

OVERLAPPED at(Bytes offset) {
  OVERLAPPED position{};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return position;
}

bool lockByte(std::intptr_t file, Bytes offset, bool exclusive) {
  OVERLAPPED position = at(offset);
  const DWORD flags = LOCKFILE_FAIL_IMMEDIATELY | (exclusive ? LOCKFILE_EXCLUSIVE_LOCK : 0);
  const bool locked = LockFileEx(handleOf(file), flags, 0, 1, 0, &position);
  require(locked || GetLastError() == ERROR_LOCK_VIOLATION, "lock");
  return locked;
}

std::intptr_t openFile(const std::string& path, DWORD disposition, DWORD flags) {
  const std::filesystem::path wide(std::u8string(path.begin(), path.end()));
  return reinterpret_cast<std::intptr_t>(
      CreateFileW(wide.c_str(), GENERIC_READ | GENERIC_WRITE, kShareAll, nullptr, disposition, flags, nullptr));
}

}  // namespace

std::unique_ptr<SharedFile> SharedFile::create(const std::string& name, Bytes size) {
  const std::u8string path = (std::filesystem::temp_directory_path() / name).u8string();
  std::unique_ptr<SharedFile> file(new SharedFile({path.begin(), path.end()}));
  file->file_ = openFile(file->path_, CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE);
  require(file->file_ != -1, "create");
  LARGE_INTEGER end{};
  end.QuadPart = static_cast<LONGLONG>(size);
  require(SetFilePointerEx(handleOf(file->file_), end, nullptr, FILE_BEGIN) && SetEndOfFile(handleOf(file->file_)),
          "size");
  require(lockByte(file->file_, kCreatorsByte, true), "lock");
  return file;
}

std::unique_ptr<SharedFile> SharedFile::open(const std::string& path) {
  std::unique_ptr<SharedFile> file(new SharedFile(path));
  file->file_ = openFile(path, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL);
  // A file that its creator has closed refuses access, until the last user has closed it too.
  if (file->file_ == -1 || GetFileType(handleOf(file->file_)) != FILE_TYPE_DISK) return nullptr;
  return file;
}

SharedFile::~SharedFile() {
  if (file_ != -1) CloseHandle(handleOf(file_));
}

bool SharedFile::creatorHoldsIt() const {
  if (!lockByte(file_, kCreatorsByte, false)) return true;
  OVERLAPPED position = at(kCreatorsByte);
  UnlockFileEx(handleOf(file_), 0, 1, 0, &position);
  return false;
}

bool SharedFile::read(std::span<std::byte> target, Bytes offset) const noexcept {
  OVERLAPPED position = at(offset);
  DWORD moved = 0;
  return ReadFile(handleOf(file_), target.data(), static_cast<DWORD>(target.size()), &moved, &position) &&
         moved == target.size();
}

bool SharedFile::write(std::span<const std::byte> source, Bytes offset) const noexcept {
  OVERLAPPED position = at(offset);
  DWORD moved = 0;
  return WriteFile(handleOf(file_), source.data(), static_cast<DWORD>(source.size()), &moved, &position) &&
         moved == source.size();
}

bool SharedFile::tryLock(Lock lock) const { return lockByte(file_, kUsersByte, lock == Lock::Exclusive); }

Address SharedFile::map(Bytes offset, Bytes size) const {
  const std::unique_ptr<void, decltype(&CloseHandle)> mapping(
      CreateFileMappingW(handleOf(file_), nullptr, PAGE_READWRITE, 0, 0, nullptr), CloseHandle);
  require(mapping != nullptr, "map");
  const OVERLAPPED position = at(offset);
  void* start = MapViewOfFile(mapping.get(), FILE_MAP_WRITE, position.OffsetHigh, position.Offset, size);
  require(start != nullptr, "map");
  return reinterpret_cast<Address>(start);
}

void SharedFile::unmap(Address address, Bytes /*size*/) { require(UnmapViewOfFile(toPointer(address)), "unmap"); }

}  // namespace cuda_allocator::platform
#endif
