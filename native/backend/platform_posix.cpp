// The platform seam on Linux and macOS.
#ifndef _WIN32
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backend/platform.h"

namespace cuda_allocator::platform {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

Bytes pageSize() { return static_cast<Bytes>(sysconf(_SC_PAGESIZE)); }

}  // namespace

Bytes physicalMemory() { return static_cast<Bytes>(sysconf(_SC_PHYS_PAGES)) * pageSize(); }

Address reservePages(Bytes size) {
  void* start = mmap(nullptr, size, PROT_NONE, kAnonymous, -1, 0);
  return start == MAP_FAILED ? 0 : reinterpret_cast<Address>(start);
}

bool commitPages(Address address, Bytes size) {
  return mprotect(toPointer(address), size, PROT_READ | PROT_WRITE) == 0;
}

bool decommitPages(Address address, Bytes size) {
  return mmap(toPointer(address), size, PROT_NONE, kAnonymous | MAP_FIXED, -1, 0) != MAP_FAILED;
}

bool releasePages(Address address, Bytes size) { return munmap(toPointer(address), size) == 0; }

bool zeroPagesLazily([[maybe_unused]] Address address, [[maybe_unused]] Bytes size) {
#ifdef __linux__
  return madvise(toPointer(address), size, MADV_DONTNEED) == 0;
#else
  return false;
#endif
}

void discardPages(Address address, Bytes size) {
#ifdef __linux__
  zeroPagesLazily(address, size);
#else
  madvise(toPointer(address), size, MADV_FREE);
#endif
}

bool isMapped(Address address) { return msync(toPointer(roundDown(address, pageSize())), 1, MS_ASYNC) == 0; }

OpenedLibrary openLibrary(Library library) {
  const std::string name = library == Library::Cuda ? "libcuda.so.1" : "libnvidia-ml.so.1";
  OpenedLibrary result;
  // WSL keeps the driver in a folder that a container may leave off the search path.
  for (const std::string& path : {name, "/usr/lib/wsl/lib/" + name}) {
    if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return {handle, false, ""};
    const std::string error = dlerror();  // NOLINT(concurrency-mt-unsafe)
    // A library whose own dependency is absent reports that dependency's name instead.
    const bool absent = error.find("such file") != std::string::npos && error.find(path + ":") != std::string::npos;
    const bool absentOnMac = error.find("(no such file") != std::string::npos;
    if (!absent && !absentOnMac) return {nullptr, false, error};
    result = {nullptr, true, name + " was not found"};
  }
  return result;
}

void* keepLoadedLibrary(const std::string& name) { return dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD); }

void* findSymbol(void* library, const char* name) { return dlsym(library, name); }

void stayLoaded() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&stayLoaded), &self) != 0) {
    dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  }
}

unsigned processId() { return static_cast<unsigned>(getpid()); }

}  // namespace cuda_allocator::platform
#endif
