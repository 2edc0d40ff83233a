import { createHistogram } from 'node:perf_hooks';

/** In microseconds. */
export interface LatencySummary {
  samples: number;
  min: number;
  mean: number;
  stddev: number;
  p50: number;
  p90: number;
  p99: number;
  max: number;
}

/** Keeps three significant digits, in memory that does not grow with the samples. */
export class Latencies {
  readonly #nanoseconds = createHistogram();

  record(ms: number): void {
    this.#nanoseconds.record(Math.max(1, Math.round(ms * 1e6)));
  }

  /** Null before the first sample. */
  summary(): LatencySummary | null {
    const histogram = this.#nanoseconds;
    if (histogram.count === 0) return null;
    const micro = (ns: number): number => Math.round(ns) / 1000;
    return {
      samples: histogram.count,
      min: micro(histogram.min),
      mean: micro(histogram.mean),
      stddev: micro(histogram.stddev),
      p50: micro(histogram.percentile(50)),
      p90: micro(histogram.percentile(90)),
      p99: micro(histogram.percentile(99)),
      max: micro(histogram.max),
    };
  }
}
