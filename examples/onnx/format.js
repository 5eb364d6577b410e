// Writes just enough of the ONNX file format, which is Protocol Buffers, for a graph over floats and
// 64-bit integers.

const FLOAT = 1;
const INT64 = 7;
const INTEGER = 2;
const INTEGERS = 7;
const PORT_TYPES = { float32: FLOAT, int32: 6, int64: INT64, string: 8, bool: 9, float16: 10, float64: 11 };
const IR_VERSION = 8;
const OPERATOR_SET = 17;

/** @typedef {[field: number, value: number | string | Uint8Array]} Field */
/**
 * @typedef {{ name: string, dims: (number | string)[], type?: keyof typeof PORT_TYPES }} Port A dimension that is a name
 * may vary between runs.
 */
/** @typedef {{ name: string, dims: number[], data: Float32Array | BigInt64Array }} Weight */
/**
 * @typedef {object} Node
 * @property {string} op
 * @property {string} [domain] For an operator that is not one of ONNX's own.
 * @property {string[]} inputs
 * @property {string | string[]} output
 * @property {Record<string, number | number[]>} [attributes]
 */

/** @type {(value: number) => number[]} */
const varint = (value) => (value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))]);

/** @type {(...fields: Field[]) => Buffer} */
const message = (...fields) =>
  Buffer.concat(
    fields.flatMap(([field, value]) => {
      if (typeof value === 'number') return [Buffer.from([...varint(field * 8), ...varint(value)])];
      const bytes = Buffer.from(value);
      return [Buffer.from([...varint(field * 8 + 2), ...varint(bytes.length)]), bytes];
    }),
  );

/** @type {(field: number, values: Field[1][]) => Field[]} */
const repeated = (field, values) => values.map((value) => [field, value]);

/** @type {(port: Port) => Buffer} */
function encodePort({ name, dims, type }) {
  const sizes = dims.map((dim) => message([typeof dim === 'number' ? 1 : 2, dim]));
  const tensorType = message([1, PORT_TYPES[type ?? 'float32']], [2, message(...repeated(1, sizes))]);
  return message([1, name], [2, message([1, tensorType])]);
}

/** @type {(weight: Weight) => Buffer} */
const encodeWeight = ({ name, dims, data }) =>
  message(
    ...repeated(1, dims),
    [2, data instanceof BigInt64Array ? INT64 : FLOAT],
    [8, name],
    [9, new Uint8Array(data.buffer, data.byteOffset, data.byteLength)],
  );

/** @type {(node: Node) => Buffer} */
function encodeNode({ op, domain = '', inputs, output, attributes = {} }) {
  const encoded = Object.entries(attributes).map(([name, value]) =>
    typeof value === 'number'
      ? message([1, name], [3, value], [20, INTEGER])
      : message([1, name], ...repeated(8, value), [20, INTEGERS]),
  );
  const outputs = [output].flat();
  return message(...repeated(1, inputs), ...repeated(2, outputs), [3, outputs[0]], [4, op], ...repeated(5, encoded), [
    7,
    domain,
  ]);
}

/** @type {(graph: { name: string, input: Port | Port[], output: Port | Port[], weights: Weight[], nodes: Node[] }) => Buffer} */
function encodeModel({ name, input, output, weights, nodes }) {
  const graph = message(
    ...repeated(1, nodes.map(encodeNode)),
    [2, name],
    ...repeated(5, weights.map(encodeWeight)),
    ...repeated(11, [input].flat().map(encodePort)),
    ...repeated(12, [output].flat().map(encodePort)),
  );
  const domains = new Set(nodes.flatMap(({ domain }) => domain ?? []));
  const operatorSets = [message([2, OPERATOR_SET]), ...Array.from(domains, (domain) => message([1, domain], [2, 1]))];
  return message([1, IR_VERSION], [7, graph], ...repeated(8, operatorSets));
}

module.exports = { encodeModel };
