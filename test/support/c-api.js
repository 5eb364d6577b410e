// The C API, called as native code would: through the binary's exported symbols.
const koffi = require('koffi');
const { binaryPath } = require('../../dist/addon.js');

const binary = koffi.load(binaryPath());
const getApi = binary.func('void* cuda_allocator_get_api(uint32_t)');

// In the order of cuda_allocator_api, after its version.
const SIGNATURES = {
  alloc: ['int', ['void*', 'size_t', 'int', 'int', 'uint64']],
  free: ['int', ['uint64']],
  freeWithoutStream: ['int', ['uint64']],
  recordStream: ['int', ['uint64', 'int', 'uint64']],
  stats: ['int', ['int', 'void*', 'size_t']],
  emptyCache: ['int', ['void*']],
  lastError: ['str', []],
  setLimit: ['int', ['int', 'uint64']],
  resetPeaks: ['int', ['int']],
  sizeOf: ['int', ['uint64', 'void*']],
  allowPeer: ['int', ['int', 'int']],
  createGraphPool: ['int', ['void*', 'int']],
  graphAlloc: ['int', ['void*', 'size_t', 'uint64', 'uint64']],
  releaseGraphPool: ['int', ['uint64']],
  beginCapture: ['int', ['int', 'uint64']],
  endCapture: ['int', ['int', 'uint64']],
};
const table = Object.fromEntries(
  Object.entries(SIGNATURES).map(([name, signature], index) => {
    const address = koffi.decode(getApi(3), 8 + 8 * index, 'void*');
    return [name, koffi.decode(address, koffi.proto(...signature))];
  }),
);

const STATUS = { OK: 0, OUT_OF_MEMORY: 1, INVALID_ARGUMENT: 2, WRONG_BACKEND: 3, CUDA_ERROR: 5, FAILED: 6 };
const [CUDA, HOST] = [1, 2];

module.exports = { getApi, table, STATUS, CUDA, HOST };
