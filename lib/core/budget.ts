/**
 * One budget serves the whole process, with its workers and every copy of this package that it
 * loads. The budget refuses at once, and never waits.
 */
import { totalmem } from 'node:os';
import { type Addon, loadAddon } from '../binding';
import { integer, options } from './arguments';
import { RdmaError } from './errors';
import { formatBytes } from './format';
import { memlockError, pinnedByProcess } from './memlock';
import { native } from './native';
import { now } from './realm';

/**
 * A number or Infinity sets a limit, null restores the limit's default, and undefined leaves the
 * limit unchanged.
 */
export interface BudgetLimits {
  queuePairs?: number | null;
  pinnedBytes?: number | null;
  queueBytes?: number | null;
}

export type BudgetUsage = Record<keyof BudgetLimits, { used: number; limit: number }>;

type Account = keyof BudgetLimits;

/** The accounts, in the order of the native counters. */
const ACCOUNTS: readonly Account[] = ['queuePairs', 'pinnedBytes', 'queueBytes'];
const DEFAULT = -1;
const PINNED_SHARE_OF_MEMORY = 3 / 4;
const QUEUE_SHARE_OF_MEMORY = 1 / 8;
/** A cgroup's memory limit can change at any time, and reading it takes several files. */
const MEMORY_REREAD_MS = 1000;

/** By account, the limits that were set while the addon could not load. */
const pendingLimits = new Map<number, number>();
let memory = { bytes: 0, readAt: -Infinity };

/** Returns the addon if it loads, after handing it the pending limits. */
function counters(): Addon | undefined {
  const addon = loadAddon();
  if (addon instanceof Error) return undefined;
  for (const [index, limit] of pendingLimits) addon.chooseLimit(index, limit);
  pendingLimits.clear();
  return addon;
}

function memoryLimit(): number {
  if (now() - memory.readAt >= MEMORY_REREAD_MS) {
    memory = {
      bytes: Math.min(totalmem(), process.constrainedMemory() || Infinity),
      readAt: now(),
    };
  }
  return memory.bytes;
}

/** The limit is read each time, because setuid() ends a process's exemption from it. */
function memlockLimit(addon: Addon | undefined): number {
  const memlock = addon?.memlock();
  return memlock === undefined || memlock.exempt ? Infinity : memlock.limit;
}

function defaultLimit(account: Account, addon: Addon | undefined): number {
  if (account === 'queuePairs') return Infinity;
  if (account === 'queueBytes') return Math.floor(memoryLimit() * QUEUE_SHARE_OF_MEMORY);
  return Math.min(memlockLimit(addon), Math.floor(memoryLimit() * PINNED_SHARE_OF_MEMORY));
}

function usageOf(account: Account, addon: Addon | undefined): { used: number; limit: number } {
  const index = ACCOUNTS.indexOf(account);
  const chosen = addon?.chosenLimit(index) ?? pendingLimits.get(index) ?? DEFAULT;
  const limit = chosen === DEFAULT ? defaultLimit(account, addon) : chosen;
  return { used: addon?.used(index) ?? 0, limit };
}

export const budget = Object.freeze({
  /**
   * Changes the limits of the process's budget. Lowering a limit closes nothing that is open, and
   * only refuses what comes next.
   */
  set(limits: BudgetLimits): void {
    const given = options('budget', limits, ACCOUNTS);
    const checked = ACCOUNTS.map((account) => {
      const limit = given[account];
      if (limit === undefined || limit === Infinity) return limit;
      return limit === null ? DEFAULT : integer(account, limit, 0, Number.MAX_SAFE_INTEGER);
    });
    checked.forEach((limit, index) => {
      if (limit !== undefined) pendingLimits.set(index, limit);
    });
    counters();
  },

  /** Returns how much of each account the whole process uses, and the limit that applies. */
  usage(): BudgetUsage {
    const addon = counters();
    return {
      queuePairs: usageOf('queuePairs', addon),
      pinnedBytes: usageOf('pinnedBytes', addon),
      queueBytes: usageOf('queueBytes', addon),
    };
  },
});

const chargedHere = ACCOUNTS.map(() => 0);

/** @internal */
export function chargedByThisThread(account: Account): number {
  return chargedHere[ACCOUNTS.indexOf(account)];
}

/** What one resource has taken from the budget. */
export class Charges {
  readonly #taken: [index: number, amount: number][] = [];

  /**
   * Charges `amount` to an account, or throws. On a refusal, `advise` gets the amount that is left,
   * and says what would fit.
   */
  add(account: Account, amount: number, what: string, advise?: (left: number) => string): void {
    const index = ACCOUNTS.indexOf(account);
    const { used, limit } = usageOf(account, counters());
    if (native().charge(index, amount, limit)) {
      this.#taken.push([index, amount]);
      chargedHere[index] += amount;
      return;
    }
    const byDefault = native().chosenLimit(index) === DEFAULT;
    if (account === 'pinnedBytes' && byDefault && limit === memlockLimit(native())) {
      throw memlockError(formatBytes(amount), Math.max(used, pinnedByProcess()));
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
    for (const [index, amount] of this.#taken.splice(0)) {
      native().charge(index, -amount, 0);
      chargedHere[index] -= amount;
    }
  }
}
