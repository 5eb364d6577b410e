// A file's bytes as a stream, decompressed if its content is gzip. It never seeks, so pipes work too.

import { createReadStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { TraceError } from './error.js';
import { LIMITS } from './limits.js';

export interface Source {
  /** Enough of the start to tell formats and encodings apart. */
  readonly head: Buffer;
  /** Every byte, the head included. */
  readonly chunks: AsyncIterable<Buffer>;
}

const HEAD_BYTES = 512;

const PROBLEMS: Record<string, string | undefined> = {
  ENOENT: 'no such file',
  EISDIR: 'is a folder, not a trace',
  EACCES: 'permission denied',
  Z_BUF_ERROR: 'the gzip data is truncated',
  Z_DATA_ERROR: 'the gzip data is corrupt',
};

/** Lends the file's bytes to `read`. `onProgress` gets the share of the file read so far. */
export async function withSource<T>(
  file: string,
  read: (source: Source) => Promise<T>,
  onProgress?: (fraction: number) => void,
): Promise<T> {
  try {
    const { size } = await stat(file);
    if (size > LIMITS.fileBytes) throw tooLarge(file);
    const stream = createReadStream(file);
    try {
      const raw = await peek(stream);
      const gzipped = raw.head[0] === 0x1f && raw.head[1] === 0x8b;
      // A failure anywhere in the pipeline reaches us through the iteration, so the callback has nothing to do.
      const plain = gzipped ? pipeline(raw.chunks, createGunzip({ chunkSize: 1 << 16 }), () => {}) : raw.chunks;
      return await read(await peek(metered(file, plain, () => size > 0 && onProgress?.(stream.bytesRead / size))));
    } finally {
      stream.destroy();
    }
  } catch (error) {
    const { code, errno, message } = error as NodeJS.ErrnoException;
    throw errno === undefined ? error : new TraceError(file, null, PROBLEMS[code ?? ''] ?? message);
  }
}

async function* metered(file: string, chunks: AsyncIterable<Buffer>, onChunk: () => void): AsyncIterable<Buffer> {
  let total = 0;
  for await (const chunk of chunks) {
    total += chunk.length;
    if (total > LIMITS.fileBytes) throw tooLarge(file);
    onChunk();
    yield chunk;
  }
}

function tooLarge(file: string): TraceError {
  return new TraceError(file, null, `larger than ${LIMITS.fileBytes / 2 ** 30} GiB`);
}

async function peek(input: AsyncIterable<Buffer>): Promise<Source> {
  const iterator = input[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < HEAD_BYTES) {
    const next = await iterator.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* chunks(): AsyncIterable<Buffer> {
    yield head;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  return { head: head.subarray(0, HEAD_BYTES), chunks: chunks() };
}
