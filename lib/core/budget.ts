/** One budget for the whole process, workers included. It refuses at once and never waits. */
import { totalmem } from 'node:os';
import { loadAddon } from '../binding';
import { integer, options } from './arguments';
import { RdmaError } from './errors';
import { formatBytes } from './format';
import { memlockError, pinnedByProcess } from './memlock';
import { native } from './native';

/** A number or Infinity sets a limit, null restores its default, and undefined leaves it. */
export interface BudgetLimits {
  queuePairs?: number | null;
  pinnedBytes?: number | null;
  queueBytes?: number | null;
}

export type BudgetUsage = Record<keyof BudgetLimits, { used: number; limit: number }>;

type Account = keyof BudgetLimits;

/** In the order of the native counters. */
const ACCOUNTS: readonly Account[] = ['queuePairs', 'pinnedBytes', 'queueBytes'];
const DEFAULT = -1;
const PINNED_SHARE_OF_MEMORY = 3 / 4;
const QUEUE_SHARE_OF_MEMORY = 1 / 8;

/** Stands in for the native limits where the addon cannot load, and nothing can be charged. */
const limitsWithoutAddon = ACCOUNTS.map(() => DEFAULT);
let memory: number | undefined;

function memlockLimit(): number {
  const addon = loadAddon();
  if (addon instanceof Error) return Infinity;
  const { limit, exempt } = addon.memlock(); // Read each time, since setuid() ends an exemption.
  return exempt ? Infinity : limit;
}

function defaultLimit(account: Account): number {
  memory ??= Math.min(totalmem(), process.constrainedMemory() || Infinity);
  if (account === 'queuePairs') return Infinity;
  if (account === 'queueBytes') return Math.floor(memory * QUEUE_SHARE_OF_MEMORY);
  return Math.min(memlockLimit(), Math.floor(memory * PINNED_SHARE_OF_MEMORY));
}

function usageOf(account: Account): { used: number; limit: number } {
  const addon = loadAddon();
  const index = ACCOUNTS.indexOf(account);
  const [used, chosen] =
    addon instanceof Error
      ? [0, limitsWithoutAddon[index]]
      : [addon.used(index), addon.chosenLimit(index)];
  return { used, limit: chosen === DEFAULT ? defaultLimit(account) : chosen };
}

export const budget = Object.freeze({
  /** Lowering a limit closes nothing: it only refuses what comes next. */
  set(limits: BudgetLimits): void {
    const given = options('budget', limits, ACCOUNTS);
    const checked = ACCOUNTS.map((account) => {
      const limit = given[account];
      if (limit === undefined || limit === Infinity) return limit;
      return limit === null ? DEFAULT : integer(account, limit, 0, Number.MAX_SAFE_INTEGER);
    });
    const addon = loadAddon();
    checked.forEach((limit, index) => {
      if (limit === undefined) return;
      if (addon instanceof Error) limitsWithoutAddon[index] = limit;
      else addon.chooseLimit(index, limit);
    });
  },

  usage(): BudgetUsage {
    return {
      queuePairs: usageOf('queuePairs'),
      pinnedBytes: usageOf('pinnedBytes'),
      queueBytes: usageOf('queueBytes'),
    };
  },
});

/** What one resource has taken from the budget. */
export class Charges {
  readonly #taken: [index: number, amount: number][] = [];

  /** `advise` is given what is left, and says what would fit. */
  add(account: Account, amount: number, what: string, advise?: (left: number) => string): void {
    const index = ACCOUNTS.indexOf(account);
    const { used, limit } = usageOf(account);
    if (native().charge(index, amount, limit)) {
      this.#taken.push([index, amount]);
      return;
    }
    const byDefault = native().chosenLimit(index) === DEFAULT;
    if (account === 'pinnedBytes' && byDefault && limit === memlockLimit()) {
      throw memlockError(amount, Math.max(used, pinnedByProcess()));
    }
    const format = account === 'queuePairs' ? String : formatBytes;
    const advice = advise?.(Math.max(0, limit - used)) ?? 'Close what is unused';
    throw new RdmaError(
      'ERR_RDMA_BUDGET',
      `The ${account} budget refuses ${what}: it costs ${format(amount)}, ` +
        `the limit is ${format(limit)}, and in use: ${format(used)}.`,
      { hint: `${advice}, or raise the limit with budget.set({ ${account} }).` },
    );
  }

  refund(): void {
    for (const [index, amount] of this.#taken.splice(0)) native().charge(index, -amount, 0);
  }
}
