// A session that onnxruntime-node runs. That knows no buffers, so an input on the device is downloaded for it.
import { download, isOnDevice, readFeed } from './tensors.js';
import type { Model, Options, Ort, SessionHandler, Tensors } from './types.js';

async function onHost(ort: Ort, feeds: Tensors, names: string[]): Promise<Tensors> {
  const inputs = names.map((name) => readFeed(name, feeds[name]));
  const downloaded = await Promise.all(inputs.map(async (input) => [input.name, await download(ort.Tensor, input)]));
  return { ...feeds, ...Object.fromEntries(downloaded) };
}

export async function loadPlainSession(
  ort: Ort,
  model: Model,
  options: Options,
  providers: readonly unknown[],
): Promise<SessionHandler> {
  const executionProviders = { value: providers, enumerable: true, configurable: true };
  const session = await ort.InferenceSession.create(model, Object.create(options, { executionProviders }));
  const { inputNames, outputNames, inputMetadata, outputMetadata } = session;
  return {
    inputNames,
    outputNames,
    inputMetadata,
    outputMetadata,
    async run(feeds, fetches, runOptions) {
      const onDevice = inputNames.filter((name) => isOnDevice(feeds[name]));
      return session.run(onDevice.length > 0 ? await onHost(ort, feeds, onDevice) : feeds, fetches, runOptions);
    },
    dispose: () => session.release(),
    startProfiling: () => session.startProfiling(),
    endProfiling: () => session.endProfiling(),
  };
}
