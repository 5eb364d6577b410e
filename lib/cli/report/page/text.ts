// Figures and names as the page words them.

import { formatSize } from '../../../common/size.js';
import { formatCount } from '../../trace/limits.js';
import type { Outcome } from '../model.js';

export { formatCount, formatSize };

export function counted(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function settingName({ virtualMemory, splitThreshold, recycleThreshold }: Outcome, index: number): string {
  const parts = [virtualMemory ? 'virtual memory' : 'segments'];
  if (splitThreshold !== null) parts.push(`split ${formatSize(splitThreshold)}`);
  if (recycleThreshold !== null) parts.push(`recycle ${formatSize(recycleThreshold)}`);
  return `${'AB'[index]}: ${parts.join(', ')}`;
}
