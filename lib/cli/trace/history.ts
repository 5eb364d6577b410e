// What one device's pools really held while a trace was recorded. Its size is bounded, however long the run.

/** Bytes reserved, bytes live, and 1 while asleep. */
type Levels = [reserved: number, live: number, asleep: number];

/** What a pool, or all of them, held over time. Each level lasts until the next point. */
export interface PoolHistory {
  name: string;
  sleeps: number;
  wakes: number;
  seconds: number[];
  reserved: number[];
  live: number[];
  asleep: number[];
}

interface Interval {
  start: number;
  end: number;
  most: Levels;
  least: Levels;
  last: Levels;
}

const MOST_INTERVALS = 1500;
/** The rest are drawn together. */
const MOST_POOLS = 16;
const MOST_MODELS_NAMED = 4;

class Series {
  readonly models = new Set<string>();
  readonly now: Levels = [0, 0, 0];
  sleeps = 0;
  wakes = 0;
  #intervals: Interval[] = [];
  #micros = 1;

  constructor(readonly name: string) {}

  change(time: number, level: number, by: number): void {
    this.now[level] += by;
    const { now } = this;
    if (this.#extend(time, time, now, now, now)) return;
    this.#intervals.push({ start: time, end: time, most: [...now], least: [...now], last: [...now] });
    while (this.#intervals.length > MOST_INTERVALS) this.#coarsen();
  }

  /** Returns false if the times belong to a later interval than the last. */
  #extend(start: number, end: number, most: Levels, least: Levels, last: Levels): boolean {
    const interval = this.#intervals.at(-1);
    if (!interval || Math.floor(start / this.#micros) > Math.floor(interval.start / this.#micros)) return false;
    interval.end = end;
    for (let level = 0; level < last.length; level++) {
      interval.most[level] = Math.max(interval.most[level], most[level]);
      interval.least[level] = Math.min(interval.least[level], least[level]);
      interval.last[level] = last[level];
    }
    return true;
  }

  #coarsen(): void {
    this.#micros *= 2;
    for (const each of this.#intervals.splice(0)) {
      if (!this.#extend(each.start, each.end, each.most, each.least, each.last)) this.#intervals.push(each);
    }
  }

  /** An interval keeps its highest and its lowest levels, so neither a spike nor a brief drop is lost. */
  finish(end: number): PoolHistory {
    const points = this.#intervals.flatMap(({ start, end, most, least, last }): [number, Levels][] => {
      const rose = most[0] === last[0] && least[0] < last[0];
      const [first, second] = rose ? [least, most] : [most, least];
      return [
        [start, first],
        [(start + end) / 2, second],
        [end, last],
      ];
    });
    points.push([end, this.now]);
    const [reserved, live, asleep] = [0, 1, 2].map((level) => points.map(([, levels]) => levels[level]));
    const models = [...this.models].join(', ');
    const { name, sleeps, wakes } = this;
    const seconds = points.map(([micros]) => micros / 1e6);
    return { name: models ? `${name}: ${models}` : name, sleeps, wakes, seconds, reserved, live, asleep };
  }
}

export class History {
  readonly #all = new Series('All pools');
  readonly #others = new Series('Other pools');
  readonly #pools = new Map<number, Series>();
  readonly #reserved = new Map<number, number>();
  readonly #asleep = new Set<number>();
  /** A sleeping pool's live bytes are not on the device. */
  readonly #live = new Map<number, number>();
  #time = 0;

  /** Later changes happen at this time, in microseconds. */
  advanceTo(time: number): void {
    this.#time = Math.max(this.#time, time);
  }

  setReserved(pool: number, bytes: number): void {
    this.#change(pool, 0, bytes - (this.#reserved.get(pool) ?? 0));
    store(this.#reserved, pool, bytes);
  }

  changeLive(pool: number, by: number): void {
    store(this.#live, pool, (this.#live.get(pool) ?? 0) + by);
    if (!this.#asleep.has(pool)) this.#change(pool, 1, by);
  }

  setAsleep(pool: number, asleep: boolean): void {
    if (this.#asleep.has(pool) === asleep) return;
    this.#asleep[asleep ? 'add' : 'delete'](pool);
    const series = this.#seriesOf(pool);
    for (const each of [series, this.#all]) each[asleep ? 'sleeps' : 'wakes']++;
    this.#change(pool, 1, (asleep ? -1 : 1) * (this.#live.get(pool) ?? 0));
    if (series !== this.#others) series.change(this.#time, 2, asleep ? 1 : -1);
  }

  /** Names a pool after the models whose weights it has. */
  noteLabel(pool: number, label: string): void {
    if (!label.endsWith(' weights')) return;
    const { models } = this.#seriesOf(pool);
    if (models.size < MOST_MODELS_NAMED) models.add(label.slice(0, -' weights'.length).slice(0, 60));
  }

  finish(): PoolHistory[] {
    const pools = [...this.#pools.values(), ...(this.#pools.size === MOST_POOLS ? [this.#others] : [])];
    const drawn = (pools.length > 1 ? [this.#all, ...pools] : pools).map((series) => series.finish(this.#time));
    return drawn.filter(({ seconds }) => seconds.length > 1);
  }

  #change(pool: number, level: number, by: number): void {
    this.#seriesOf(pool).change(this.#time, level, by);
    this.#all.change(this.#time, level, by);
  }

  #seriesOf(pool: number): Series {
    if (!this.#pools.has(pool) && this.#pools.size < MOST_POOLS)
      this.#pools.set(pool, new Series(pool === 0 ? 'The default pool' : `Allocator ${pool}`));
    return this.#pools.get(pool) ?? this.#others;
  }
}

function store(bytesByPool: Map<number, number>, pool: number, bytes: number): void {
  if (bytes === 0) bytesByPool.delete(pool);
  else bytesByPool.set(pool, bytes);
}
