// Reads and writes sizes.
import { outOfRange, wrongType } from './errors.js';

const UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
const SIZE = /^(\d{1,30}(?:\.\d{1,30})?|\.\d{1,30}) ?(?:([kmgtp])(?:i?b?)|b)?$/i;
const EXPECTED = "a whole number of bytes from 0 to 2^53 - 1, or a string such as '512MiB'";

function parseText(text: string): number {
  const [, digits, prefix] = SIZE.exec(text.trim().replace(/\s+/, ' ')) ?? [];
  if (digits === undefined) return Number.NaN;
  const unit = prefix ? 1024 ** ('kmgtp'.indexOf(prefix.toLowerCase()) + 1) : 1;
  if (!digits.includes('.')) return Number(digits) * unit;
  // The fraction is worked out in bigints, since a double would round it to the nearest byte, and not up.
  const [whole, fraction] = digits.split('.');
  const [over, under] = [BigInt(whole + fraction) * BigInt(unit), 10n ** BigInt(fraction.length)];
  if (over % under === 0n) return Number(over / under);
  // '0.1 GiB' is a fair way to ask for about that much, but '1.5' bytes is a mistake.
  return prefix ? Number(over / under + 1n) : Number.NaN;
}

export function parseSize(value: unknown, name: string): number {
  if (typeof value !== 'number' && typeof value !== 'bigint' && typeof value !== 'string') {
    throw wrongType(name, EXPECTED, value);
  }
  const bytes = typeof value === 'string' ? parseText(value) : Number(value);
  if (!Number.isSafeInteger(bytes) || bytes < 0) throw outOfRange(name, EXPECTED, value);
  return bytes + 0; // not -0
}

export function formatSize(bytes: number): string {
  let unit = 0;
  while (unit < UNITS.length - 1 && Math.abs(bytes) >= 1024 ** (unit + 1)) unit++;
  return `${Number((bytes / 1024 ** unit).toFixed(2))} ${UNITS[unit]}`;
}
