// Finds the objects that a scope's result refers to, whose buffers the scope must not free.
import { inspect, types } from 'node:util';

/** Bounds the search, as a proxy can make up members without end. */
const MOST_PROXIES_SEARCHED = 10_000;

/** Listing an array's keys makes a string for each element, which a longer array is spared. */
const LONGEST_ARRAY_LISTED = 16;
const MOST_HOLES_BEYOND_ELEMENTS = 1024;

/** Only `inspect` can list an array's named properties without its indices. It prints them after the elements. */
function hasOnlyElements(array: unknown[]): boolean {
  const options = { maxArrayLength: 0, depth: 0, customInspect: false, showHidden: false, getters: false };
  return /^\[\s+\.\.\. \d+ more items\s+\]$/.test(inspect(array, options));
}

/** Visits a long array by index. Returns false if its keys must be listed after all. */
function visitElements(value: object, visit: (member: unknown) => void): boolean {
  if (types.isProxy(value) || !Array.isArray(value) || value.length <= LONGEST_ARRAY_LISTED) return false;
  try {
    if (!hasOnlyElements(value)) return false;
    for (let index = 0, holes = 0, { length } = value; index < length; index++) {
      const element: unknown = value[index];
      if (typeof element === 'number') continue;
      if (element !== undefined) visit(element);
      else if (!(index in value) && ++holes > index - holes + MOST_HOLES_BEYOND_ELEMENTS) return false;
    }
    return true;
  } catch {
    return false; // an element was a getter, and threw
  }
}

// Apart from a long array's elements, reads only data properties, so that no getter or iterator of the program runs.
function visitMembers(value: object, visit: (member: unknown) => void): void {
  if (visitElements(value, visit)) return;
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
