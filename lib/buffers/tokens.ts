// Frees the tokens that were meant for a worker, and that it never claimed, when it exits.
import type { Worker } from 'node:worker_threads';
import { native } from '../binding/native.js';
import { codedError, wrongType } from '../common/errors.js';

const watched = new WeakSet<Worker>();

/** Returns the worker's `threadId`. */
export function watchRecipient(worker: unknown): number {
  const threads = require('node:worker_threads') as typeof import('node:worker_threads');
  if (!(worker instanceof threads.Worker)) throw wrongType('worker', 'a Worker from node:worker_threads', worker);
  const { threadId } = worker;
  if (!(threadId >= 0))
    throw codedError('ERR_INVALID_STATE', 'The worker has exited, so it could never claim the buffer');
  // Ahead of the program's own listeners, which may need the memory for a replacement.
  if (!watched.has(worker)) worker.prependOnceListener('exit', () => native.freeUnclaimedBy(threadId));
  watched.add(worker);
  return threadId;
}
