/** Registered memory for large messages. It is a help: without any, they go through the stream. */
import {
  type Access,
  budget,
  type MemoryRegion,
  type MemorySlice,
  type ProtectionDomain,
} from '..';
import { setTimeout } from '../core/realm';
import { MAX_PIECE_BYTES } from './wire';

/** The usual piece. Each costs both sides a wake-up, so a long transfer has larger ones. */
export const PIECE_BYTES = 256 << 10;
/** Left for new connections, which cannot do without. */
const HEADROOM_BYTES = 1 << 20;
const IDLE_MS = 1000;

export function hasHeadroom(bytes: number): boolean {
  const { used, limit } = budget.usage().pinnedBytes;
  return used + bytes + HEADROOM_BYTES <= limit;
}

/** Below one piece, a copy is quicker than a registration. */
export function isWorthRegistering(size: number): boolean {
  return size >= PIECE_BYTES;
}

/** Registers the same pages in the link's own domain. Undefined if that is refused. */
export async function registerAgain(
  pd: ProtectionDomain,
  slice: MemorySlice,
  access: Access,
): Promise<MemoryRegion | undefined> {
  if (!hasHeadroom(slice.length)) return undefined;
  return pd.register(slice, access).catch(() => undefined);
}

/** Buffers of one piece each, which are pinned on demand and given up after an idle second. */
export class Staging {
  readonly #pd: ProtectionDomain;
  readonly #access: Access;
  readonly #free: MemoryRegion[] = [];
  #timer: NodeJS.Timeout | undefined;

  constructor(pd: ProtectionDomain, access: Access) {
    this.#pd = pd;
    this.#access = access;
  }

  /** Undefined if memory is refused. */
  take(length: number): MemoryRegion | undefined {
    const size = length > PIECE_BYTES ? MAX_PIECE_BYTES : PIECE_BYTES;
    const index = this.#free.findLastIndex((buffer) => buffer.length === size);
    if (index >= 0) return this.#free.splice(index, 1)[0];
    try {
      return hasHeadroom(size) ? this.#pd.allocate(size, this.#access) : undefined;
    } catch {
      return undefined;
    }
  }

  giveBack(buffer: MemoryRegion): void {
    this.#free.push(buffer);
    this.#timer?.refresh();
    this.#timer ??= setTimeout(() => {
      for (const each of this.#free.splice(0)) void each.close();
    }, IDLE_MS).unref();
  }
}
