// Throws a std::runtime_error of the libstdc++ that ONNX Runtime uses, which need not be the one linked into us.
#pragma once

#include <stdexcept>

#include "backend/platform.h"

namespace cuda_allocator::ort {

class RuntimeError {
 public:
  explicit RuntimeError(const std::string& library) : library_(platform::keepLoadedLibrary(library)) {}

  // Returns if ONNX Runtime has another C++ library. No frame of ours above the call may have anything to clean up.
  void throwIfPossible(const char* message) const {
    const auto allocate = find<void*(std::size_t)>("__cxa_allocate_exception");
    const auto raise = find<void(void*, void*, void (*)(void*))>("__cxa_throw");
    const auto construct = find<void(void*, const char*)>("_ZNSt13runtime_errorC1EPKc");
    const auto destroy = find<void(void*)>("_ZNSt13runtime_errorD1Ev");
    void* type = platform::findSymbol(library_, "_ZTISt13runtime_error");
    if (!allocate || !raise || !construct || !destroy || !type) return;
    void* error = allocate(sizeof(std::runtime_error));
    construct(error, message);
    raise(error, type, destroy);
  }

 private:
  template <class Signature>
  Signature* find(const char* name) const {
    return reinterpret_cast<Signature*>(platform::findSymbol(library_, name));
  }

  void* library_;
};

}  // namespace cuda_allocator::ort
