// cuBLAS's handles and float32 products. A product computes nothing, but occupies its stream and uses its matrices.
#include "runtime.h"

namespace {

constexpr int kExecutionFailed = 13;

struct Handle {
  void* stream = nullptr;
  int mathMode = 0;
};

// The bytes from the first element of a batch of column-major matrices to the last.
uint64_t span(bool transposed, int64_t rows, int64_t columns, int leading, int64_t stride, int count) {
  if (rows == 0 || columns == 0 || count == 0) return 0;
  if (transposed) std::swap(rows, columns);
  return sizeof(float) * (stride * (count - 1) + leading * (columns - 1) + rows);
}

}  // namespace

extern "C" {
int cublasCreate_v2(Handle** handle) {
  *handle = new Handle();
  return 0;
}

int cublasDestroy_v2(Handle* handle) {
  delete handle;
  return 0;
}

int cublasSetStream_v2(Handle* handle, void* stream) {
  handle->stream = stream;
  return 0;
}

int cublasGetMathMode(Handle* handle, int* mode) {
  *mode = handle->mathMode;
  return 0;
}

int cublasSetMathMode(Handle* handle, int mode) {
  handle->mathMode = mode;
  return 0;
}

int cublasSgemmStridedBatched(Handle* handle, int transposeA, int transposeB, int m, int n, int k, const float*,
                              const float* a, int leadingA, int64_t strideA, const float* b, int leadingB,
                              int64_t strideB, const float*, float* c, int leadingC, int64_t strideC, int count) {
  const int error = occupy(handle->stream, {reads(a, span(transposeA, m, k, leadingA, strideA, count)),
                                            reads(b, span(transposeB, k, n, leadingB, strideB, count)),
                                            writes(c, span(false, m, n, leadingC, strideC, count))});
  return error ? kExecutionFailed : 0;
}

int cublasSgemm_v2(Handle* handle, int transposeA, int transposeB, int m, int n, int k, const float* alpha,
                   const float* a, int leadingA, const float* b, int leadingB, const float* beta, float* c,
                   int leadingC) {
  return cublasSgemmStridedBatched(handle, transposeA, transposeB, m, n, k, alpha, a, leadingA, 0, b, leadingB, 0, beta,
                                   c, leadingC, 0, 1);
}
}
