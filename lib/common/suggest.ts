// What to say about a name that is not known.

const MOST_LISTED = 24;

function editDistance(a: string, b: string): number {
  let previous = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let row = 0; row < a.length; row++) {
    const current = [row + 1];
    for (let column = 0; column < b.length; column++) {
      const replace = previous[column] + (a[row] === b[column] ? 0 : 1);
      current.push(Math.min(replace, previous[column + 1] + 1, current[column] + 1));
    }
    previous = current;
  }
  return previous[b.length];
}

const letters = (name: string): string => name.slice(0, 64).toLowerCase().replace(/[-_]/g, '');

/** The known name that `name` is a slip for, if there is one. */
export function closeName(name: string, known: readonly string[]): string | undefined {
  const given = letters(name);
  const sorted = (text: string): string => [...text].sort().join('');
  const distance = (candidate: string): number => {
    // A name that was cut short, or has letters swapped, is nearer than its count of edits suggests.
    const near = (given.length >= 3 && candidate.includes(given)) || sorted(given) === sorted(candidate);
    return editDistance(given, candidate) / (near ? 64 : 1);
  };
  const [best] = known.map((each) => ({ each, edits: distance(letters(each)) })).sort((a, b) => a.edits - b.edits);
  return best && best.edits <= Math.max(1, given.length / 4) ? best.each : undefined;
}

/** A sentence that names the likely one, or else lists them all. */
export function suggest(
  name: string,
  known: readonly string[],
  plural: string,
  show = (each: string): string => `'${each}'`,
): string {
  const close = closeName(name, known);
  if (close !== undefined) return `Did you mean ${show(close)}?`;
  const more = known.length > MOST_LISTED ? ` and ${known.length - MOST_LISTED} more` : '';
  return `The ${plural} are ${known.slice(0, MOST_LISTED).map(show).join(', ')}${more}.`;
}
