// State that belongs to a thread, and not to one evaluation of the package. `jest.resetModules` and hot reloading leave
// several copies of these modules in a thread, over one addon, so whatever mirrors the addon's tables must be shared.
import { native } from './native.js';

const STORE = Symbol.for('cuda-allocator per-thread state');

/** Returns the thread's value of this name, which the first copy of the package to ask creates. */
export function perThread<T>(name: string, create: () => T): T {
  const addon = native as { [STORE]?: Map<string, unknown> };
  addon[STORE] ??= new Map();
  if (!addon[STORE].has(name)) addon[STORE].set(name, create());
  return addon[STORE].get(name) as T;
}
