// Everything that differs between operating systems.
#pragma once

#include <string>

#include "backend/backend.h"

namespace cuda_allocator::platform {

Bytes physicalMemory();

// Each returns 0 or false where the system refuses.
Address reservePages(Bytes size);
bool commitPages(Address address, Bytes size);
bool decommitPages(Address address, Bytes size);
bool releasePages(Address address, Bytes size);
// Makes committed pages read as zero, without touching them.
bool zeroPagesLazily(Address address, Bytes size);
// Gives the system back the memory of committed pages, which stay usable.
void discardPages(Address address, Bytes size);
bool isMapped(Address address);

enum class Library : std::uint8_t { Cuda, Nvml };

struct OpenedLibrary {
  void* handle = nullptr;
  bool missing = false;  // as opposed to present but unloadable
  std::string error;
};

// Libraries are never closed: their threads and exit handlers outlive any use of ours.
OpenedLibrary openLibrary(Library library);
// A library that something else has loaded, or null.
void* keepLoadedLibrary(const std::string& name);
void* findSymbol(void* library, const char* name);

// Keeps this binary, and so the process-wide pools, loaded after the worker that loaded it exits.
void stayLoaded();

unsigned processId();

}  // namespace cuda_allocator::platform
