// A session that onnxruntime-node runs. That knows no buffers, so an input on the device is downloaded for it.
import { download, isOnDevice, readFeed } from './tensors.js';
import type { Ort, SessionHandler, Tensors } from './types.js';

async function onHost(ort: Ort, feeds: Tensors, names: string[]): Promise<Tensors> {
  const inputs = names.map((name) => readFeed(name, feeds[name]));
  const downloaded = await Promise.all(inputs.map(async (input) => [input.name, await download(ort.Tensor, input)]));
  return { ...feeds, ...Object.fromEntries(downloaded) };
}

export function acceptingBuffers(ort: Ort, session: SessionHandler): SessionHandler {
  const run = session.run.bind(session);
  session.run = async (feeds, fetches, runOptions) => {
    const onDevice = session.inputNames.filter((name) => isOnDevice(feeds[name]));
    return run(onDevice.length > 0 ? await onHost(ort, feeds, onDevice) : feeds, fetches, runOptions);
  };
  return session;
}
