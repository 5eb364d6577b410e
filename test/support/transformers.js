// What the tests of transformers.js share.
const { cpSync, mkdirSync, realpathSync, symlinkSync } = require('node:fs');
const { dirname, join } = require('node:path');
const { ROOT } = require('./programs.js');

/**
 * Installs transformers.js, for `require`, in the folder `project`, with the folder `runtime` as its onnxruntime-node.
 * @type {(project: string, runtime: string) => string} the package's folder
 */
function copyTransformers(project, runtime) {
  const modules = join(project, 'node_modules');
  const name = '@huggingface/transformers';
  mkdirSync(modules, { recursive: true });
  for (const file of ['package.json', 'dist/transformers.node.cjs'])
    cpSync(join(ROOT, 'node_modules', name, file), join(modules, name, file));
  symlinkSync(runtime, join(modules, 'onnxruntime-node'));
  symlinkSync(join(dirname(realpathSync(runtime)), 'onnxruntime-common'), join(modules, 'onnxruntime-common'));
  symlinkSync(join(ROOT, 'node_modules/sharp'), join(modules, 'sharp'));
  return join(modules, name);
}

/**
 * Calls `observe` after each run of a model, with ONNX Runtime's own tensors.
 * @type {(model: { sessions: object }, observe: (feeds: object, outputs: object) => void) => void}
 */
function watchSteps({ sessions: { model: session } }, observe) {
  const run = session.run.bind(session);
  session.run = async (feeds) => {
    const outputs = await run(feeds);
    observe(feeds, outputs);
    return outputs;
  };
}

module.exports = { copyTransformers, watchSteps };
