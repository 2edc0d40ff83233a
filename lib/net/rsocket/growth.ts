import { type Access, budget, type MemoryRegion, type ProtectionDomain, RdmaError } from '../..';

/** What a buffer starts with, and grows to, unless its size is given. */
const FIRST_BYTES = 128 << 10;
const GROWN_BYTES = [2 << 20, 1 << 20];
/** Most streams never carry this much, and so never pin the larger buffer. */
const GROWS_AFTER_BYTES = 2 << 20;

/** Gives one direction of a stream a larger buffer, once, when it has proved to carry bulk. */
export class Growth {
  readonly firstBytes: number;

  readonly #pd: ProtectionDomain;
  #untilGrowth: number;

  constructor(pd: ProtectionDomain, fixedBytes: number | undefined) {
    this.firstBytes = fixedBytes ?? FIRST_BYTES;
    this.#pd = pd;
    this.#untilGrowth = fixedBytes === undefined ? GROWS_AFTER_BYTES : Infinity;
  }

  /** Counts bytes carried. Growing is optional, so it leaves half the budget to new sockets. */
  after(bytes: number, access?: Access): MemoryRegion | undefined {
    if ((this.#untilGrowth -= bytes) > 0) return undefined;
    this.#untilGrowth = Infinity;
    const { used, limit } = budget.usage().pinnedBytes;
    const size = GROWN_BYTES.find((each) => used + each <= limit / 2);
    try {
      return size === undefined ? undefined : this.#pd.allocate(size, access);
    } catch (error) {
      if (error instanceof RdmaError) return undefined;
      throw error;
    }
  }
}
