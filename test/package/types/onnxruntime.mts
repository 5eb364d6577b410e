// What attach() takes and returns fits onnxruntime-node's own types, and a refusal gets through the shipped binary.
import { deepEqual, rejects } from 'node:assert/strict';
import { Allocator, DeviceBuffer, OutOfMemoryError } from 'cuda-allocator';
import { attach } from 'cuda-allocator/onnxruntime';
import * as ort from 'onnxruntime-node';

using allocator = new Allocator({ backend: 'host', limit: '4MiB' });
const options: ort.InferenceSession.SessionOptions = { ...attach(ort, { allocator }), logSeverityLevel: 4 };

// The smallest model: output = Relu(input), over any number of floats.
const RELU =
  'CAg6TwodCgVpbnB1dBIGb3V0cHV0GgZvdXRwdXQiBFJlbHUSAWdaFAoFaW5wdXQSCwoJCAESBQoDEgFuYhUKBm91dHB1dBILCgkIARIFCgMSAW5CAhAR';
const session = await ort.InferenceSession.create(Buffer.from(RELU, 'base64'), options);
const run = (length: number) => session.run({ input: new ort.Tensor(new Float32Array(length)) });
await rejects(run(2 ** 21), (error) => error instanceof OutOfMemoryError && error.requestedBytes > 2 ** 22);
await run(2 ** 10);

// A DeviceBuffer needs no cast, on its way in or out.
const onDevice = await ort.InferenceSession.create(Buffer.from(RELU, 'base64'), {
  ...attach(ort, { allocator, device: 0 }),
  preferredOutputLocation: { output: 'gpu-buffer' },
});
const buffer = allocator.alloc(8);
buffer.write(Float32Array.of(-1, 2));
const input = ort.Tensor.fromGpuBuffer(buffer, { dataType: 'float32', dims: [2] });
const { output } = await onDevice.run({ input });
const held: DeviceBuffer | undefined = output?.gpuBuffer;
deepEqual([held instanceof DeviceBuffer, input.gpuBuffer.byteLength], [true, 8]);
deepEqual(await output?.getData(), Float32Array.of(0, 2));
await onDevice.release();
