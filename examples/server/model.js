// The server's model: a table of token embeddings. Looking them up takes only copies, so it needs no other library.
const { Allocator } = require('cuda-allocator');

/** @typedef {import('cuda-allocator').DeviceBuffer} DeviceBuffer */

const TOKEN_BYTES = Uint16Array.BYTES_PER_ELEMENT;
const VOCABULARY = 1024;
const DIMENSIONS = 2048;
const ROW_BYTES = DIMENSIONS * Float32Array.BYTES_PER_ELEMENT;

class Model {
  // A pool of its own: the default pool is left to the answers, and can shrink to nothing.
  #pool = new Allocator();
  #table = this.#pool.alloc(VOCABULARY * ROW_BYTES, { label: 'weights' });

  constructor() {
    const weights = new Float32Array(VOCABULARY * DIMENSIONS);
    for (let index = 0; index < weights.length; index++) weights[index] = index / DIMENSIONS;
    this.#table.write(weights);
  }

  /**
   * @param {number[]} tokens
   * @returns {Promise<DeviceBuffer>}
   */
  async upload(tokens) {
    const input = await this.#pool.allocAsync(tokens.length * TOKEN_BYTES, { label: 'tokens' });
    await input.writeAsync(Uint16Array.from(tokens));
    return input;
  }

  /**
   * @param {DeviceBuffer} input
   * @returns {number}
   */
  outputBytes(input) {
    return (input.byteLength / TOKEN_BYTES) * ROW_BYTES;
  }

  /**
   * Queues the work that gives `output` a row of floats for each token. A kernel would read the tokens where they are.
   * @param {DeviceBuffer} input
   * @param {DeviceBuffer} output
   * @returns {Promise<void>}
   */
  async embed(input, output) {
    const tokens = new Uint16Array(input.byteLength / TOKEN_BYTES);
    await input.readAsync(tokens);
    for (const [position, token] of tokens.entries()) {
      const range = { offset: position * ROW_BYTES, sourceOffset: token * ROW_BYTES, byteLength: ROW_BYTES };
      output.copyFrom(this.#table, range);
    }
  }

  /** @returns {void} */
  close() {
    this.#pool.close();
  }
}

module.exports = { Model, VOCABULARY };
