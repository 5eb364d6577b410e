// The ways in which programs take a buffer from a warm cache, as loops to time. `bench:peers` times them too.

import * as api from '../index.js';

// Taken once, as a program's `import` or `require` does. Compiled to CommonJS, each call would go through a getter.
const { alloc, allocPinned, free, Stream, scope } = api;

const BYTES = 4 * 2 ** 20;
const BUFFERS_PER_SCOPE = 20;

/** Allocates and frees at least `count` buffers, and returns how many. */
type Loop = (count: number) => number;

/** Keeps the latest pointers, as the arguments of kernels would, so that the compiler cannot leave out making any. */
const pointers = new Array<bigint>(32).fill(0n);

function bare(device: number): Loop {
  const options = device === 0 ? undefined : { device };
  return (count) => {
    for (let done = 0; done < count; done++) free(alloc(BYTES, options));
    return count;
  };
}

function onStream(device: number, exposed = false): Loop {
  const stream = new Stream({ device });
  if (exposed) void stream.handle;
  return (count) => {
    for (let done = 0; done < count; done++) {
      const buffer = alloc(BYTES, { stream });
      pointers[done & 31] = buffer.ptr;
      free(buffer);
    }
    return count;
  };
}

function inScopes(device: number): Loop {
  const stream = new Stream({ device });
  const step = (): void => {
    for (let index = 0; index < BUFFERS_PER_SCOPE; index++) pointers[index] = alloc(BYTES, { stream }).ptr;
  };
  return (count) => {
    let done = 0;
    for (; done < count; done += BUFFERS_PER_SCOPE) scope(step);
    return done;
  };
}

function pinned(): Loop {
  return (count) => {
    for (let done = 0; done < count; done++) free(allocPinned(BYTES));
    return count;
  };
}

/** Each makes its loop, on the default pools. `shutdown()` closes the streams. */
export const PATTERNS: ReadonlyMap<string, (device: number) => Loop> = new Map([
  ['bare pair', bare],
  ['with a stream, and ptr read', onStream],
  [`the same, in scopes of ${BUFFERS_PER_SCOPE}`, inScopes],
  ['on a stream whose handle was read', (device: number): Loop => onStream(device, true)],
  ['pinned pair', pinned],
]);
