// Reads numbers and names from cells as spreadsheets write them, and refuses to guess.

import type { Name } from './builder.js';
import { quote } from './error.js';
import { LIMITS } from './limits.js';

/** A bad value in a cell. The code that catches it adds the file and line. */
export class CellError extends Error {}

const HEX = /^0x[\da-f]+$/i;
const POINTER = /^0x[\da-f]{1,13}$/;
const SCIENTIFIC = /^(\d)(?:[.,](\d+))?e\+?(\d{1,3})$/i;
const ZERO_FRACTION = /^(\d+)[.,]0+$/;
const GROUPED = /^([1-9]\d{0,2}([.,'’_\s])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,]0+)?$/;
const ONE_SEPARATOR = /^[1-9]\d{0,2}([.,])\d{3}$/;
const MISSING = /^(|-|na|n\/a|#n\/a|nan|null|none|\\n)$/i;

/** Whether a cell is empty, or holds what an export writes for empty. */
export function isMissing(cell: string): boolean {
  return cell === '' || MISSING.test(cell.trim());
}

/** A whole number of zero or more. The file's delimiter tells what a comma inside a number can mean. */
export function wholeNumber(cell: string, column: string, delimiter: string): number {
  const usual = plainDigits(cell);
  if (usual >= 0) return usual;
  const text = unwrapped(cell).replace(/^\+/, '');
  if (text === '') throw new CellError(`${column} is missing`);
  const separator = ONE_SEPARATOR.exec(text)?.[1];
  // Where the comma is the decimal mark, files are not comma-separated.
  if (separator && !(separator === ',' && delimiter === ',')) {
    throw new CellError(
      `${column} ${quote(text)} is ambiguous: "${separator}" may mark decimals or thousands; save it as plain digits`,
    );
  }
  const digits =
    (/^\d+$/.test(text) || HEX.test(text) ? text : undefined) ??
    GROUPED.exec(text)?.[1].replace(/\D/g, '') ??
    ZERO_FRACTION.exec(text)?.[1] ??
    expanded(text, column);
  if (digits === undefined)
    throw new CellError(`${column} must be a whole number of 0 or more, received ${quote(text)}`);
  if (!Number.isSafeInteger(Number(digits))) throw new CellError(`${column} ${quote(text)} is too large`);
  return Number(digits);
}

/** An id or a stream: any text, with the spellings of one number made equal. */
export function name(cell: string, column: string): Name {
  const usual = plainDigits(cell);
  if (usual >= 0) return usual;
  if (POINTER.test(cell)) return Number(cell);
  const text = unwrapped(cell);
  if (text === '') throw new CellError(`${column} is missing`);
  if (text.length > LIMITS.idLength) throw new CellError(`${column} is longer than ${LIMITS.idLength} characters`);
  // "1e5" may be an address in hexadecimal; a spreadsheet's notation has a sign or a decimal mark.
  const plain = (/[+.,]/.test(text) ? expanded(text, column) : undefined) ?? text.replace(/^(\d+)[.,]00?$/, '$1');
  if ((/^\d+$/.test(plain) || HEX.test(plain)) && Number.isSafeInteger(Number(plain))) return Number(plain);
  // The text is copied, because a slice would keep its whole chunk of the file alive.
  return Buffer.from(plain).toString();
}

/** The value of up to 15 digits, or -1. Nearly every cell is one, so it is worth not using a pattern. */
function plainDigits(cell: string): number {
  if (cell.length === 0 || cell.length > 15) return -1;
  let value = 0;
  for (let i = 0; i < cell.length; i++) {
    const digit = cell.charCodeAt(i) - 0x30;
    if (digit < 0 || digit > 9) return -1;
    value = value * 10 + digit;
  }
  return value;
}

/** Strips the padding, and the marks (`'12`, `="12"`) that make a spreadsheet keep a number as text. */
function unwrapped(cell: string): string {
  return cell.trim().replace(/^="(.*)"$|^'(.*?)'?$/, '$1$2');
}

/** The digits of a whole number in scientific notation, if it still has them all. */
function expanded(text: string, column: string): string | undefined {
  const match = SCIENTIFIC.exec(text);
  if (!match) return undefined;
  const [, lead, fraction = '', exponent] = match;
  const places = Number(exponent);
  if (fraction.length < places) {
    throw new CellError(
      `${column} ${quote(text)} has lost digits to scientific notation; use the original file, or save the column as plain digits`,
    );
  }
  return /^0*$/.test(fraction.slice(places)) ? lead + fraction.slice(0, places) : undefined;
}
