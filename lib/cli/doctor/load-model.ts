// Loads a model on the GPU as a program would, and prints why that failed: node load-model.js ONNXRUNTIME_FOLDER DEVICE

import { Allocator } from '../../allocator.js';
import { attach } from '../../onnxruntime.js';
import { messageOf } from './message.js';

/** The smallest model: output = Relu(input). */
const RELU =
  'CAg6TwodCgVpbnB1dBIGb3V0cHV0GgZvdXRwdXQiBFJlbHUSAWdaFAoFaW5wdXQSCwoJCAESBQoDEgFuYhUKBm91dHB1dBILCgkIARIFCgMSAW5CAhAR';

async function load(path: string, device: number): Promise<void> {
  const ort = require(path);
  const allocator = new Allocator({ backend: 'cuda', device });
  const session = await ort.InferenceSession.create(Buffer.from(RELU, 'base64'), attach(ort, { allocator }));
  await session.release();
}

load(process.argv[2], Number(process.argv[3])).catch((error) => {
  console.log(messageOf(error));
  process.exitCode = 1;
});
