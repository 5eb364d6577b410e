/** Far above real traces, and low enough that a wrong file is refused before it exhausts the machine. */
export const LIMITS = {
  /** Bytes of a file, once decompressed. */
  fileBytes: 4 * 2 ** 30,
  lines: 50_000_000,
  /** Characters in a row, which may span lines inside quotes. */
  rowLength: 2 ** 20,
  linesAboveHeader: 100,
  idLength: 128,
  liveBuffers: 2_000_000,
  labels: 65_536,
  labelLength: 256,
  streams: 4096,
  device: 1023,
  /** Bytes live at once, and so in any one request. */
  liveBytes: 2 ** 44,
  maxByteLength: 2 ** 47,
  pickleBytes: 2 ** 30,
  /** What a snapshot's data may take once parsed, by estimate. */
  snapshotMemory: 2 ** 30,
  nesting: 64,
  listItems: 10_000_000,
} as const;

export function formatCount(count: number): string {
  return count.toLocaleString('en-US');
}
