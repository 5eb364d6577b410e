// Picks the frame of a snapshot's stack that says most about who allocated, and makes a label of it.

import { type Dict, isDict, type Value } from './data.js';

const SCRIPT = /\.(py|ipynb|[cm]?[jt]sx?)$|^<(stdin|string|ipython)/;
const LIBRARY = /(site-packages|dist-packages|node_modules|python3[.\d]*)[\\/]/;
/** PyTorch's own files, also where paths were cut to base names. */
const TORCH = /(^|[\\/])torch[\\/]|^(functional|module|_tensor|_ops|__init__|_contextlib|graph|linear|conv)\.py$/;
const NATIVE_FILE = /^\?\?$|\.(c|cc|cpp|cu|h|hpp|o|S)$/;
/** Text is cut before it is matched, because a pickle can use one huge string a million times. */
const MAX_TEXT = 300;
/** The file name under which our own `snapshot()` stores a buffer's label, as the first frame. */
const LABEL = '<label>';
const BEST = 6;

/** Each frame's rank is remembered, as a pickle shares its frames among stacks. */
let ranks = new Map<Dict, number>();
const MAX_RANKS = 8192;

/** Leaves the most telling frame alone in the list, or none. Stacks are most of a snapshot's bulk. */
export function keepTellingFrame(frames: Value[]): void {
  let best: Value = null;
  let bestRank = 0;
  // The innermost frame comes first, and wins a tie.
  for (const frame of frames) {
    const rank = isDict(frame) ? rememberedRank(frame) : 0;
    if (rank > bestRank) [best, bestRank] = [frame, rank];
    if (rank === BEST) break;
  }
  frames.length = 0;
  if (best) frames.push(best);
}

/** Makes a label from a stack that `keepTellingFrame` has already cut to one frame. */
export function labelOf(frames: Value | undefined): string {
  const frame = Array.isArray(frames) ? frames[0] : null;
  if (!isDict(frame)) return '';
  const name = nameOf(frame);
  if (frame.filename === LABEL) return name;
  const line = typeof frame.line === 'object' ? 0 : Number(frame.line);
  if (!(line > 0)) return name.replace(/(?<=::\w+)\(.*/, '') || fileOf(frame);
  const place = `${fileOf(frame).split(/[\\/]/).at(-1)}:${line}`;
  return name ? `${name} (${place})` : place;
}

function rememberedRank(frame: Dict): number {
  let rank = ranks.get(frame);
  if (rank === undefined) {
    if (ranks.size >= MAX_RANKS) ranks = new Map();
    rank = rankOf(fileOf(frame), nameOf(frame));
    ranks.set(frame, rank);
  }
  return rank;
}

function rankOf(file: string, name: string): number {
  if (file === LABEL) return BEST;
  if (SCRIPT.test(file)) {
    if (TORCH.test(file)) return 4;
    return LIBRARY.test(file) ? 5 : BEST;
  }
  // The backward pass runs on a thread that has no Python frames.
  if (name.startsWith('torch::autograd::generated::') && !name.includes('::details::')) return 3;
  if (name.startsWith('at::_ops::') && !name.startsWith('at::_ops::empty')) return 2;
  return name === '' || name.includes('::') || NATIVE_FILE.test(file) ? 0 : 1;
}

function fileOf({ filename }: Dict): string {
  return typeof filename === 'string' ? filename.slice(-MAX_TEXT) : '';
}

function nameOf({ name }: Dict): string {
  return typeof name === 'string' ? name.slice(0, MAX_TEXT) : '';
}
