// The AbortSignals of work that waits.
import { wrongType } from '../common/errors.js';

// One listener serves all of a signal's waits, as Node warns of a leak at the eleventh.
const bySignal = new WeakMap<AbortSignal, { handlers: Set<() => void>; abort(): void }>();

export function checkSignal(value: unknown): AbortSignal | undefined {
  const signal = value as AbortSignal | undefined;
  // Not `instanceof`, since a test runner's window has an AbortSignal of its own.
  if (signal !== undefined && (typeof signal?.aborted !== 'boolean' || typeof signal.addEventListener !== 'function'))
    throw wrongType('signal', 'an AbortSignal', signal);
  return signal;
}

/** Returns the function that stops listening. */
export function onAbort(signal: AbortSignal, handler: () => void): () => void {
  const handlers = bySignal.get(signal)?.handlers ?? new Set();
  if (handlers.add(handler).size === 1) {
    const abort = (): void => {
      for (const each of handlers) each();
    };
    bySignal.set(signal, { handlers, abort });
    signal.addEventListener('abort', abort);
  }
  return () => {
    const listener = bySignal.get(signal);
    if (!handlers.delete(handler) || handlers.size > 0 || !listener) return;
    bySignal.delete(signal);
    signal.removeEventListener('abort', listener.abort);
  };
}

export async function whileListening<T>(
  signal: AbortSignal | undefined,
  handler: () => void,
  work: () => Promise<T>,
): Promise<T> {
  const stop = signal && onAbort(signal, handler);
  try {
    return await work();
  } finally {
    stop?.();
  }
}
