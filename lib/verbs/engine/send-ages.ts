/** Reading the clock costs more than a send, so a timer notes how far each busy queue has come. */
import { now, setTimeout } from '../../core/realm';

const SAMPLE_INTERVAL_MS = 100;

export interface SampledQueue {
  readonly completions: number;
  /** How many more completions the caller's work on the device will give. */
  readonly expectedCompletions: number;
}

const sampled = new Set<SendAges>();
let timer: NodeJS.Timeout | undefined;

function sampleAll(): void {
  for (const ages of sampled) ages.sampleOrStop();
  timer = sampled.size > 0 ? timer!.refresh() : undefined;
}

export class SendAges {
  isSampled = false;

  /**
   * The samples, oldest first. The work that was on the device at the time `at` is done once the
   * queue has had `until` completions.
   */
  private readonly samples: { until: number; at: number }[] = [];
  private lastCompletions = 0;

  constructor(private readonly queue: SampledQueue) {}

  start(): void {
    this.isSampled = true;
    this.sample();
    sampled.add(this);
    timer ??= setTimeout(sampleAll, SAMPLE_INTERVAL_MS).unref();
  }

  /** Returns the age of the oldest send, in whole milliseconds. */
  oldest(): number {
    this.sample();
    return this.samples.length === 0 ? 0 : Math.round(now() - this.samples[0].at);
  }

  /**
   * Samples the queue, or stops sampling an idle one. A busy queue that is empty just now stays
   * sampled, so that its next send need not read the clock.
   */
  sampleOrStop(): void {
    const wasIdle = this.queue.completions === this.lastCompletions;
    this.lastCompletions = this.queue.completions;
    this.sample();
    if (this.samples.length > 0 || !wasIdle) return;
    this.isSampled = false;
    sampled.delete(this);
  }

  private sample(): void {
    const { samples } = this;
    const { completions, expectedCompletions } = this.queue;
    if (expectedCompletions === 0) samples.length = 0;
    while (samples.length > 0 && samples[0].until <= completions) samples.shift();
    const until = completions + expectedCompletions;
    if (until > (samples.at(-1)?.until ?? completions)) samples.push({ until, at: now() });
  }
}
