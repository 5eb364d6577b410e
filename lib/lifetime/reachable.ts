// Finds the objects that a scope's result refers to, whose buffers the scope must not free.
import { types } from 'node:util';

/** Bounds the search, as a proxy can make up members without end. */
const MOST_PROXIES_SEARCHED = 10_000;

// Reads only data properties, so that no getter or iterator of the program runs.
function visitMembers(value: object, visit: (member: unknown) => void): void {
  if (types.isSet(value)) Set.prototype.forEach.call(value, visit);
  if (types.isMap(value)) {
    Map.prototype.forEach.call(value, (entry, key) => {
      visit(key);
      visit(entry);
    });
  }
  for (const key of Reflect.ownKeys(value)) {
    const property = Reflect.getOwnPropertyDescriptor(value, key);
    if (property?.enumerable) visit(property.value);
  }
}

export function reachableFrom(result: unknown): Set<object> {
  const seen = new Set<object>();
  const visit = (value: unknown): void => {
    if (typeof value !== 'function' && (typeof value !== 'object' || value === null)) return;
    if (!ArrayBuffer.isView(value)) seen.add(value);
  };
  visit(result);
  let proxies = 0;
  for (const value of seen) {
    if (types.isProxy(value) && ++proxies > MOST_PROXIES_SEARCHED) continue;
    try {
      visitMembers(value, visit);
    } catch {
      // A proxy that refuses to be read must not stop the scope from ending.
    }
  }
  return seen;
}
