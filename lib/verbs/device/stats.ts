import type { ContextStats, QueuePair, Stats } from '../api';

const NO_STATS: Readonly<Stats> = {
  sendCompletions: 0,
  sendBytes: 0,
  receiveCompletions: 0,
  receiveBytes: 0,
  failures: 0,
  outstandingSends: 0,
  outstandingReceives: 0,
  oldestSendAge: 0,
};

function addStats(a: Stats, b: Stats): Stats {
  const sum = { ...a };
  for (const key of Object.keys(NO_STATS) as (keyof Stats)[]) sum[key] += b[key];
  return { ...sum, oldestSendAge: Math.max(a.oldestSendAge, b.oldestSendAge) };
}

/** The counts of a set of queue pairs, which keeps those of the ones that have closed. */
export class Totals {
  readonly #open = new Set<QueuePair>();
  #closed = NO_STATS;
  #closedInFailure = 0;

  constructor(private readonly parent?: Totals) {}

  add(qp: QueuePair): void {
    this.#open.add(qp);
    this.parent?.add(qp);
  }

  remove(qp: QueuePair): void {
    if (!this.#open.delete(qp)) return;
    this.#closed = addStats(this.#closed, qp.stats());
    if (qp.failure !== undefined) this.#closedInFailure++;
    this.parent?.remove(qp);
  }

  get stats(): ContextStats {
    const totals = [...this.#open].map((qp) => qp.stats()).reduce(addStats, this.#closed);
    return { ...totals, queuePairs: this.#open.size };
  }

  /** How many of the queue pairs have failed. */
  get failed(): number {
    return this.#closedInFailure + [...this.#open].filter((qp) => qp.failure !== undefined).length;
  }
}

export const threadTotals = new Totals();
