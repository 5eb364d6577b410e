// Leaves nothing on the GPU between requests. ONNX Runtime keeps its CUDA context until its process ends, so the model
// lives in a child, which the first request starts and a quiet spell ends.
const { fork } = require('node:child_process');
const { once } = require('node:events');
const { temporaryModel } = require('./transformers/models.js');

const IDLE_MS = 200;

/** Only the child loads these packages. @type {(folder: string) => void} */
function serve(folder) {
  const { pipeline } = require('@huggingface/transformers');
  const { attach } = require('cuda-allocator/transformers');
  const loading = pipeline('text-generation', folder, attach({ dtype: 'fp32' }));
  process.on('message', (/** @type {{ id: number, text: string }} */ { id, text }) =>
    loading
      .then((generate) => generate(text, { max_new_tokens: 8 }))
      .then(
        ([{ generated_text }]) => process.send?.({ id, text: generated_text }),
        (error) => process.send?.({ id, error: error.message }),
      ),
  );
}

class ModelProcess {
  /** @type {Map<number, { resolve: (text: string) => void, reject: (error: Error) => void }>} */
  #waiting = new Map();
  #lastId = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #idle;

  /** @param {string} folder */
  constructor(folder) {
    this.child = fork(__filename, [folder]);
    this.child.on('message', (/** @type {{ id: number, text: string, error?: string }} */ { id, text, error }) => {
      if (error === undefined) this.#waiting.get(id)?.resolve(text);
      else this.#waiting.get(id)?.reject(new Error(error));
      this.#waiting.delete(id);
      if (this.#waiting.size === 0) this.#idle = setTimeout(() => this.child.disconnect(), IDLE_MS);
    });
    this.child.on('exit', () => {
      clearTimeout(this.#idle);
      for (const { reject } of this.#waiting.values()) reject(new Error("The model's process has ended"));
    });
  }

  /** @type {(text: string) => Promise<string>} */
  generate(text) {
    clearTimeout(this.#idle);
    const id = ++this.#lastId;
    this.child.send({ id, text });
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }
}

/** @returns {Promise<void>} */
async function main() {
  const folder = temporaryModel('decoder');
  /** @type {ModelProcess | undefined} */
  let model;
  const running = () => {
    if (!model?.child.connected) model = new ModelProcess(folder);
    return model;
  };
  for (const text of ['the cache', 'no room']) {
    console.log(await running().generate(text));
    await once(running().child, 'exit');
    console.log('Idle: no process of ours is on the GPU');
  }
}

if (process.argv[2]) {
  serve(process.argv[2]);
} else {
  main().catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}
