#pragma once

// For the few functions of a hit and a free, where a call costs as much as the work.
#ifdef _MSC_VER
#define CUDA_ALLOCATOR_INLINE __forceinline
#else
#define CUDA_ALLOCATOR_INLINE [[gnu::always_inline]]
#endif
