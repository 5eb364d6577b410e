// Gives each distinct label a number, in bounded memory.

import { LIMITS } from './limits.js';

/** Stands for every label past the limit. */
const OTHER = '(other)';

export class Labels {
  readonly texts: string[] = [''];
  readonly #indices = new Map<string, number>([['', 0]]);
  overflowed = false;

  indexOf(label: string): number {
    if (label === '') return 0;
    const text = label.length > LIMITS.labelLength ? `${label.slice(0, LIMITS.labelLength - 1)}…` : label;
    const known = this.#indices.get(text);
    if (known !== undefined) return known;
    if (this.texts.length >= LIMITS.labels - 1 && text !== OTHER) {
      this.overflowed = true;
      return this.indexOf(OTHER);
    }
    // The label is copied, because a slice would keep its whole chunk of the file alive.
    this.#indices.set(Buffer.from(text, 'utf16le').toString('utf16le'), this.texts.length);
    return this.texts.push(Buffer.from(text).toString()) - 1;
  }
}
