// The platform seam on Windows.
#ifdef _WIN32
#include "backend/platform.h"
#include "backend/windows_api.h"

namespace cuda_allocator::platform {

Bytes physicalMemory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  return GlobalMemoryStatusEx(&status) ? status.ullTotalPhys : 0;
}

Address reservePages(Bytes size) {
  return reinterpret_cast<Address>(VirtualAlloc(nullptr, size, MEM_RESERVE, PAGE_NOACCESS));
}

bool commitPages(Address address, Bytes size) {
  return VirtualAlloc(toPointer(address), size, MEM_COMMIT, PAGE_READWRITE) != nullptr;
}

bool decommitPages(Address address, Bytes size) { return VirtualFree(toPointer(address), size, MEM_DECOMMIT); }

bool releasePages(Address address, Bytes /*size*/) { return VirtualFree(toPointer(address), 0, MEM_RELEASE); }

bool zeroPagesLazily(Address /*address*/, Bytes /*size*/) { return false; }

// Unlocking pages that are not locked takes them out of the working set.
void discardPages(Address address, Bytes size) {
  if (VirtualAlloc(toPointer(address), size, MEM_RESET, PAGE_READWRITE)) VirtualUnlock(toPointer(address), size);
}

bool isMapped(Address address) {
  MEMORY_BASIC_INFORMATION region{};
  return VirtualQuery(toPointer(address), &region, sizeof region) != 0 && region.State == MEM_COMMIT;
}

OpenedLibrary openLibrary(Library library) {
  const std::string name = library == Library::Cuda ? "nvcuda.dll" : "nvml.dll";
  // The driver installs both in System32; the working folder must never be searched.
  if (HMODULE handle = LoadLibraryExA(name.c_str(), nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32)) return {handle, false, ""};
  const DWORD error = GetLastError();
  if (error == ERROR_MOD_NOT_FOUND) return {nullptr, true, name + " was not found"};
  return {nullptr, false, name + " failed to load with Windows error " + std::to_string(error)};
}

void* keepLoadedLibrary(const std::string& name) {
  HMODULE handle = nullptr;
  return GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_PIN, name.c_str(), &handle) ? handle : nullptr;
}

void* findSymbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

void stayLoaded() {
  HMODULE self = nullptr;
  GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     reinterpret_cast<LPCSTR>(&stayLoaded), &self);
}

unsigned processId() { return GetCurrentProcessId(); }

}  // namespace cuda_allocator::platform
#endif
