// What we use of cublas_api.h and cuda.h. scripts/check-cuda-headers.sh checks it against the real headers.

const TYPES = {
  CUresult: 'int',
  cudaStream_t: 'void *',
  cublasHandle_t: 'void *',
  cublasStatus_t: 'int',
  cublasOperation_t: 'int',
  cublasSideMode_t: 'int',
};

const CONSTANTS = { CUBLAS_OP_N: 0, CUBLAS_OP_T: 1, CUBLAS_SIDE_LEFT: 0 };

// cublasGetStatusName would do, but the first releases of cuBLAS 11 lack it.
const FAILURES = {
  CUBLAS_STATUS_NOT_INITIALIZED: 1,
  CUBLAS_STATUS_ALLOC_FAILED: 3,
  CUBLAS_STATUS_INVALID_VALUE: 7,
  CUBLAS_STATUS_ARCH_MISMATCH: 8,
  CUBLAS_STATUS_MAPPING_ERROR: 11,
  CUBLAS_STATUS_EXECUTION_FAILED: 13,
  CUBLAS_STATUS_INTERNAL_ERROR: 14,
  CUBLAS_STATUS_NOT_SUPPORTED: 15,
};

const DRIVER_FUNCTIONS = ['CUresult cuDriverGetVersion(_Out_ int *version)'];

const CUBLAS_FUNCTIONS = [
  'cublasStatus_t cublasCreate_v2(_Out_ cublasHandle_t *handle)',
  'cublasStatus_t cublasDestroy_v2(cublasHandle_t handle)',
  'cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream)',
  'cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void *workspace, size_t bytes)',
  `cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
    int k, const float *alpha, const float *a, int lda, const float *b, int ldb, const float *beta, float *c, int ldc)`,
  `cublasStatus_t cublasSdgmm(cublasHandle_t handle, cublasSideMode_t side, int m, int n, const float *a, int lda,
    const float *x, int incx, float *c, int ldc)`,
];

module.exports = { TYPES, CONSTANTS, FAILURES, DRIVER_FUNCTIONS, CUBLAS_FUNCTIONS };
