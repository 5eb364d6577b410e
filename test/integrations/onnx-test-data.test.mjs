// Whatever onnxruntime-node can run must give the same bytes in a pool. The models are ONNX's own tests, from Debian's
// libonnx-testdata.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';

const require = createRequire(import.meta.url);
const { ca, fresh } = require('../support/harness.js');
const ort = require('onnxruntime-node');
const { parse } = require('protobufjs');
const { attach } = require('cuda-allocator/onnxruntime');

const DATA = '/usr/share/libonnx-testdata/data';
const TensorProto = parse(`syntax = "proto3";
  message TensorProto {
    repeated int64 dims = 1; int32 type = 2; repeated float floats = 4; repeated int32 ints = 5;
    repeated string strings = 6; repeated int64 longs = 7; bytes raw = 9; repeated double doubles = 10;
  }`).root.lookupType('TensorProto');
const TYPES = {
  1: ['float32', Float32Array],
  2: ['uint8', Uint8Array],
  3: ['int8', Int8Array],
  4: ['uint16', Uint16Array],
  5: ['int16', Int16Array],
  6: ['int32', Int32Array],
  7: ['int64', BigInt64Array],
  9: ['bool', Uint8Array],
  10: ['float16', Uint16Array],
  11: ['float64', Float64Array],
  12: ['uint32', Uint32Array],
  13: ['uint64', BigUint64Array],
};

function readTensor(file) {
  const { dims, type, floats, ints, strings, longs, raw, doubles } = TensorProto.decode(readFileSync(file));
  if (type === 8) return new ort.Tensor('string', strings, dims.map(Number));
  const [name, Elements] = TYPES[type];
  const listed = [...floats, ...ints, ...doubles, ...longs.map((long) => BigInt(long.toString()))];
  const data = raw.length > 0 ? new Elements(Uint8Array.from(raw).buffer) : Elements.from(listed);
  return new ort.Tensor(name, data, dims.map(Number));
}

const contentsOf = ({ type, dims, data }) => ({
  type,
  dims,
  array: data.constructor.name,
  data: type === 'string' ? data : Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64'),
});

async function run(model, options) {
  const session = await ort.InferenceSession.create(model, { ...options, intraOpNumThreads: 1, logSeverityLevel: 4 });
  try {
    const input = (index) => readTensor(join(dirname(model), `test_data_set_0/input_${index}.pb`));
    const outputs = await session.run(Object.fromEntries(session.inputNames.map((name, at) => [name, input(at)])));
    const { inputMetadata, outputMetadata } = session;
    return { inputMetadata, outputMetadata, outputs: Object.values(outputs).map(contentsOf) };
  } finally {
    await session.release();
  }
}

test.skipIf(!process.env.CI && !existsSync(DATA))("ONNX's test models give the same bytes in a pool", async () => {
  fresh({}, { backend: 'host' });
  const models = readdirSync(DATA, { recursive: true }).filter((file) => file.endsWith('model.onnx'));
  let compared = 0;
  for (const model of models.map((file) => join(DATA, file))) {
    const expected = await run(model, {}).catch(() => {});
    if (!expected) continue;
    expect(await run(model, attach(ort)).catch(String), model).toEqual(expected);
    compared++;
  }
  expect(compared).toBeGreaterThan(900);
  expect(ca.stats().allocs).toBeGreaterThan(compared);
  expect(ca.stats().liveBuffers).toBe(0);
});
