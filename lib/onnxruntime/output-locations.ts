// Reads `preferredOutputLocation`: which of a model's outputs stay on the device.
import { outOfRange, wrongType } from '../common/errors.js';
import { suggest } from '../common/suggest.js';
import type { ElementType } from './element-types.js';

const OPTION = 'preferredOutputLocation';
const CHOOSER = Symbol.for('cuda-allocator output chooser');

/** A value for `preferredOutputLocation`, for a caller that does not know the model's outputs beforehand. */
export function keepOnDevice(chooses: (name: string) => boolean): Record<string, 'gpu-buffer'> {
  return { [CHOOSER]: chooses } as Record<string, never>;
}

export function isDevice(location: unknown, name: string): boolean {
  if (location === 'gpu-buffer' || location === 'cpu') return location === 'gpu-buffer';
  throw (typeof location === 'string' ? outOfRange : wrongType)(name, "'gpu-buffer' or 'cpu'", location);
}

type Outputs = ReadonlyMap<string, ElementType | undefined>;

function checkOutput(name: string, outputs: Outputs, onDevice: boolean): void {
  const type = outputs.get(name);
  if (!outputs.has(name))
    throw new RangeError(
      `${OPTION} names '${name}', which is no output of the model. ${suggest(name, [...outputs.keys()], 'outputs')}`,
    );
  const kind = type?.name ?? 'a sequence or a map';
  if (onDevice && !type?.onDevice)
    throw new TypeError(`${OPTION} cannot keep '${name}' on the device, as an ort.Tensor there cannot be ${kind}`);
}

/** Checks what it can before the model loads. The result checks the rest, and gives the names that stay. */
export function parseOutputLocations(value: unknown): (outputs: Outputs) => Set<string> {
  const select = (outputs: Outputs, wishes: [string, boolean][]): Set<string> => {
    for (const [name, onDevice] of wishes) checkOutput(name, outputs, onDevice);
    return new Set(wishes.filter(([, onDevice]) => onDevice).map(([name]) => name));
  };
  if (typeof value !== 'object' || value === null || Array.isArray(value)) {
    const onDevice = isDevice(value, OPTION);
    return (outputs) =>
      select(
        outputs,
        Array.from(outputs.keys(), (name) => [name, onDevice]),
      );
  }
  const chooses = (value as { [CHOOSER]?: (name: string) => boolean })[CHOOSER];
  if (chooses)
    return (outputs) =>
      select(
        outputs,
        Array.from(outputs, ([name, type]) => [name, type?.onDevice === true && chooses(name)]),
      );
  const wishes = Object.entries(value).map(([name, location]): [string, boolean] => [
    name,
    isDevice(location, `${OPTION}['${name}']`),
  ]);
  return (outputs) => select(outputs, wishes);
}
