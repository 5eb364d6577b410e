// cuBLAS over the cuda backend. A call only queues its work, on the stream that the handle was given.
const { alloc, devices, withContext } = require('cuda-allocator');
const koffi = require('koffi');
const { TYPES, CONSTANTS, FAILURES, DRIVER_FUNCTIONS, CUBLAS_FUNCTIONS } = require('./cublas-api.js');
const { loadBlas } = require('./load.js');

const { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_SIDE_LEFT } = CONSTANTS;
const WINDOWS = process.platform === 'win32';
const OLDEST_CUBLAS = 11;
const HOPPER = 9;
const REMEDY = 'Install the CUDA toolkit, or set CUDA_ALLOCATOR_BACKEND=host to use OpenBLAS instead.';

for (const [name, type] of Object.entries(TYPES)) koffi.alias(name, type);

/**
 * The functions by name. Each throws unless it returns 0.
 * @param {import('koffi').LibraryHandle} library
 * @param {string[]} prototypes
 * @param {Record<string, number>} [failures]
 * @returns {Record<string, (...values: unknown[]) => void>}
 */
function bind(library, prototypes, failures = {}) {
  /** @type {Record<string, (...values: unknown[]) => void>} */
  const functions = {};
  for (const prototype of prototypes) {
    const call = library.func(prototype);
    functions[call.info.name] = (...values) => {
      const status = call(...values);
      if (status === 0) return;
      const failure = Object.keys(failures).find((name) => failures[name] === status);
      throw new Error(`${call.info.name} failed with ${failure ?? `status ${status}`}`);
    };
  }
  return functions;
}

/**
 * What a function writes through its first parameter.
 * @param {(...values: unknown[]) => void} call
 * @param {...unknown} values
 * @returns {unknown}
 */
function output(call, ...values) {
  const written = [null];
  call(written, ...values);
  return written[0];
}

/**
 * Newest first, and none newer than the driver, which could load but not run.
 * @param {number} driverVersion
 * @returns {string[]}
 */
function cublasFiles(driverVersion) {
  const files = [];
  for (let major = Math.floor(driverVersion / 1000); major >= OLDEST_CUBLAS; major--) {
    files.push(WINDOWS ? `cublas64_${major}.dll` : `libcublas.so.${major}`);
  }
  return files;
}

/**
 * @param {import('cuda-allocator').Stream} stream
 * @returns {import('./index.js').Blas}
 */
function openCublas(stream) {
  const driver = bind(koffi.load(WINDOWS ? 'nvcuda.dll' : 'libcuda.so.1'), DRIVER_FUNCTIONS);
  const files = cublasFiles(Number(output(driver.cuDriverGetVersion)));
  const cublas = bind(loadBlas('cuBLAS', files, REMEDY), CUBLAS_FUNCTIONS, FAILURES);

  // Our pointers belong to the device's primary context, and cuBLAS works in whichever context is current.
  /** @type {<T>(action: () => T) => T} */
  const inContext = (action) => withContext(action, { device: stream.device });

  // With this, cuBLAS's scratch memory counts in our stats and under our limit. The sizes are NVIDIA's advice.
  const major = devices()[stream.device].computeCapability?.major ?? 0;
  const workspace = alloc(major >= HOPPER ? '32MiB' : '4MiB', { stream, label: 'cuBLAS workspace' }).keep();
  const handle = inContext(() => output(cublas.cublasCreate_v2));
  inContext(() => {
    cublas.cublasSetStream_v2(handle, stream.handle); // first, as it resets the workspace
    cublas.cublasSetWorkspace_v2(handle, workspace.ptr, workspace.byteLength);
  });

  return {
    name: 'cuBLAS',
    // The scalars are passed by host pointer, and read before the call returns.
    gemm(alpha, a, b, beta, c) {
      const operations = [a, b].map(({ transposed }) => (transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
      const shape = [c.rows, c.columns, a.transposed ? a.rows : a.columns];
      const operands = [[alpha], a.buffer.ptr, a.rows, b.buffer.ptr, b.rows, [beta], c.buffer.ptr, c.rows];
      inContext(() => cublas.cublasSgemm_v2(handle, ...operations, ...shape, ...operands));
    },
    // `a` as one long column, scaled by the diagonal matrix of `b`.
    multiply(a, b, c) {
      const count = c.rows * c.columns;
      const operands = [a.buffer.ptr, count, b.buffer.ptr, 1, c.buffer.ptr, count];
      inContext(() => cublas.cublasSdgmm(handle, CUBLAS_SIDE_LEFT, count, 1, ...operands));
    },
    close() {
      inContext(() => cublas.cublasDestroy_v2(handle));
      workspace.free();
    },
  };
}

module.exports = { openCublas };
