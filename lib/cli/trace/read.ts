// Reads a trace from a file, telling its format by content and never by name.

import { csvFormat } from './csv.js';
import { DataError, type Value } from './data.js';
import { Devices } from './devices.js';
import { TraceError } from './error.js';
import { isJson, type JsonFilter, parseJson } from './json.js';
import { headText, isText, readText } from './lines.js';
import { isPickle, parsePickle } from './pickle.js';
import { isProfile, keepsEvent, PROFILE_KEYS, readProfile } from './profiler.js';
import { withoutProfilerFaults } from './profiler-text.js';
import { rmmFormat } from './rmm.js';
import { readSnapshot, SNAPSHOT_FILTER } from './snapshot.js';
import { type Source, withSource } from './source.js';
import { readTable } from './table.js';
import type { Trace } from './trace.js';

/** JSON is known to be a snapshot or a profile only once it is parsed. */
const JSON_FILTER: JsonFilter = {
  ...SNAPSHOT_FILTER,
  keys: new Set([...SNAPSHOT_FILTER.keys, ...PROFILE_KEYS]),
  keeps: keepsEvent,
};

export interface ReadOptions {
  /** Whose events to keep, in a trace of several devices. By default, one that ran out, or else the fullest. */
  device?: number;
  /** Gets the share of the file read so far. */
  onProgress?: (fraction: number) => void;
}

/** @throws {TraceError} for anything wrong with the file. */
export async function readTrace(file: string, options: ReadOptions = {}): Promise<Trace> {
  const devices = new Devices(file, options.device);
  await withSource(file, (source) => readEvents(source, devices), options.onProgress);
  return devices.finish();
}

async function readEvents(source: Source, devices: Devices): Promise<void> {
  const { file } = devices;
  if (source.head.toString('latin1', 0, 4) === 'PK\x03\x04') {
    throw new TraceError(file, null, 'not a trace: a zip archive or a workbook; unpack it, or save it as CSV');
  }
  if (isPickle(source.head)) return readParsed(parsePickle(source.chunks, SNAPSHOT_FILTER), devices);
  if (!isText(source.head)) {
    throw new TraceError(
      file,
      null,
      'not a trace: expected CSV text, JSON or a pickle, found other binary data. UTF-16 needs its byte-order mark',
    );
  }
  if (isJson(headText(source.head))) {
    return readParsed(parseJson(withoutProfilerFaults(readText(source)), JSON_FILTER), devices);
  }
  await readTable(file, source, [csvFormat(devices), rmmFormat(devices)], (line, text) => devices.warn(line, text));
}

async function readParsed(data: Promise<Value>, devices: Devices): Promise<void> {
  try {
    const root = await data;
    if (isProfile(root)) readProfile(root, devices);
    else readSnapshot(root, devices);
  } catch (error) {
    throw error instanceof DataError ? new TraceError(devices.file, null, error.message) : error;
  }
}
