// Calls a registered allocator as the CUDA provider would: through the real ONNX Runtime's C API.
const { basename } = require('node:path');
const { promisify } = require('node:util');
const koffi = require('koffi');
require('onnxruntime-node');

const addon = Object.keys(require.cache).find((file) => basename(file) === 'onnxruntime_binding.node');
const pointerAt = (table, place) => koffi.decode(table, place * 8, 'void *');
const functionAt = (table, place, result, ...parameters) =>
  koffi.decode(pointerAt(table, place), koffi.proto(result, parameters));

const base = koffi.load(addon).func('OrtGetApiBase', 'void *', [])();
const api = functionAt(base, 0, 'void *', 'uint32')(23);
const errorMessage = functionAt(api, 2, 'str', 'uint64');
const createEnv = functionAt(api, 3, 'uint64', 'int', 'str', 'void *');
const createMemoryInfo = functionAt(api, 68, 'uint64', 'str', 'int', 'int', 'int', 'void *');
const allocate = functionAt(api, 75, 'uint64', 'uint64', 'uint64', 'void *');
const free = functionAt(api, 76, 'uint64', 'uint64', 'uint64');
const releaseEnv = functionAt(api, 92, 'void', 'uint64');
const sharedAllocator = functionAt(api, 376, 'uint64', 'uint64', 'uint64', 'void *');

function check(status) {
  if (status) throw new Error(errorMessage(status));
}

function resultOf(call, ...parameters) {
  const result = new BigUint64Array(1);
  check(call(...parameters, result));
  return result[0];
}

/** What a session would find for that kind of memory, 'Cuda' or 'Cpu'. The async calls run on other threads. */
function registeredAllocator(name, device = 0) {
  const env = resultOf(createEnv, 2, 'test');
  const allocator = resultOf(sharedAllocator, env, resultOf(createMemoryInfo, name, 0, device, 0));
  releaseEnv(env);
  if (!allocator) return undefined;
  return {
    alloc: (bytes) => resultOf(allocate, allocator, bytes),
    /** An OrtSyncStream starts with its table of virtual functions and its handle. A failure ends the process. */
    allocOn: (handle, bytes) =>
      BigInt(
        functionAt(
          allocator,
          6,
          'uint64',
          'uint64',
          'uint64',
          'void *',
        )(allocator, bytes, BigUint64Array.of(0n, handle)),
      ),
    free: (ptr) => check(free(allocator, ptr)),
    async allocAsync(bytes) {
      const result = new BigUint64Array(1);
      check(await promisify(allocate.async)(allocator, bytes, result));
      return result[0];
    },
    freeAsync: async (ptr) => check(await promisify(free.async)(allocator, ptr)),
  };
}

module.exports = { registeredAllocator };
