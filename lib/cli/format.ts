// Figures as the commands print them.

export function formatTime(ns: number): string {
  if (ns < 999.5) return `${ns.toFixed(0)} ns`;
  return ns < 999_950 ? `${(ns / 1e3).toFixed(1)} µs` : `${(ns / 1e6).toFixed(1)} ms`;
}

export function formatMilliseconds(ms: number): string {
  return `${ms.toLocaleString('en-US', { maximumFractionDigits: ms < 10 ? 1 : 0 })} ms`;
}

export function formatRatio(bytes: number, peakLiveBytes: number): string {
  return peakLiveBytes > 0 ? `${(bytes / peakLiveBytes).toFixed(3)}×` : '-';
}
