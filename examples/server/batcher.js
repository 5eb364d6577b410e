// Gathers the requests that arrive together, and starts them from one timer, as a dynamic batcher does.
const { allocAsync, unscoped } = require('cuda-allocator');

/** @typedef {import('cuda-allocator').DeviceBuffer} DeviceBuffer */
/**
 * @typedef {object} Job
 * @property {DeviceBuffer} input
 * @property {AbortSignal} signal Ends the wait for memory.
 * @property {(output: Promise<DeviceBuffer>) => void} settle
 */

const WINDOW_MS = 2;

class Batcher {
  #model;
  /** @type {Job[]} */
  #jobs = [];

  /** @param {InstanceType<typeof import('./model.js').Model>} model */
  constructor(model) {
    this.#model = model;
  }

  /**
   * The output is in no scope, so the caller frees it.
   * @param {DeviceBuffer} input
   * @param {AbortSignal} signal
   * @returns {Promise<DeviceBuffer>}
   */
  submit(input, signal) {
    // The timer starts inside the first request. Without `unscoped`, that request's scope would free every output.
    if (this.#jobs.length === 0) unscoped(() => setTimeout(() => this.#runBatch(), WINDOW_MS));
    return new Promise((settle) => this.#jobs.push({ input, signal, settle }));
  }

  /**
   * No job waits for the memory of the others: a batch that exceeds the limit would then wait for itself.
   * @returns {void}
   */
  #runBatch() {
    for (const job of this.#jobs.splice(0)) job.settle(this.#run(job));
  }

  /**
   * @param {Job} job
   * @returns {Promise<DeviceBuffer>}
   */
  async #run({ input, signal }) {
    const output = await allocAsync(this.#model.outputBytes(input), { signal, label: 'embeddings' });
    try {
      await this.#model.embed(input, output);
      return output;
    } catch (error) {
      output.free();
      throw error;
    }
  }
}

module.exports = { Batcher };
