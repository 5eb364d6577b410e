// A cache that stays on the device from one run to the next, while prefetch brings the tokens.
const { prefetch } = require('cuda-allocator');
const { attach } = require('cuda-allocator/onnxruntime');
const ort = require('onnxruntime-node');
const { WIDTH, buildCache, rowsOf } = require('./onnx/cache.js');

const TOKENS = Array.from({ length: 8 }, (_, index) => new Float32Array(WIDTH).fill(index + 1));

async function main() {
  const session = await ort.InferenceSession.create(buildCache(), {
    ...attach(ort),
    preferredOutputLocation: { present: 'gpu-buffer' },
  });

  let past = rowsOf(ort, 0, 0);
  for await (const buffer of prefetch(TOKENS)) {
    // ONNX Runtime's types expect WebGPU's buffer.
    const token = ort.Tensor.fromGpuBuffer(/** @type {never} */ (buffer), { dataType: 'float32', dims: [1, WIDTH] });
    const { mean, present } = await session.run({ token, past });
    past.dispose();
    past = present;
    console.log(`${present.dims[0]} rows in a ${present.location}, whose mean is ${mean.data[0]}`);
  }

  console.log(`Downloaded ${(await past.getData(true)).length} floats`);
  await session.release();
}

main().catch((error) => {
  if (error.code !== 'ERR_CUDA_UNAVAILABLE') throw error;
  console.log(`${error.message}\nOr run this example with CUDA_ALLOCATOR_BACKEND=host.`);
});
