/**
 * The only part of verbs that channels use beyond the public API: memory that is registered once
 * for all channels.
 */
import { budget } from '../core/budget';
import { ignore } from '../core/errors';
import { now } from '../core/realm';
import type * as api from './api';
import type { Context } from './context';
import { checkAccess } from './memory/access';
import { MemorySlice } from './memory/memory-region';
import { Registration, sharedPages } from './memory/registration';
import type { ProtectionDomain } from './protection-domain';

export { createHostPool } from './memory/host-memory';

/** The pinned memory that is left free for new connections, which cannot work without some. */
const HEADROOM_BYTES = 1 << 20;
const RETRY_MS = 1000;

/** Whether `bytes` can be pinned for the sake of speed alone. */
export function hasHeadroom(bytes: number): boolean {
  const { used, limit } = budget.usage().pinnedBytes;
  return used + bytes + HEADROOM_BYTES <= limit;
}

/** Where a slice begins in the memory that `LocalDomain.find` gives for it. */
export function offsetInRegion(slice: api.MemorySlice): number {
  return (slice as MemorySlice).start;
}

/** A region's second registration. */
interface Alias {
  memory?: MemorySlice;
  pending?: Promise<void>;
  triedAt: number;
}

const domains = new Map<api.Context, LocalDomain>();

/**
 * The protection domain that a thread's channels share on one device. Nothing in it has remote
 * access, so the peers that share it can reach nothing. A region is registered in it at its first
 * use, and stays until the region or the domain closes.
 */
export class LocalDomain {
  readonly ready: Promise<api.ProtectionDomain>;

  readonly #context: Context;
  readonly #aliases = new WeakMap<Registration, Alias>();
  #pd: ProtectionDomain | undefined;
  #users = 0;

  /** Returns the device's shared domain, which the caller must `release`. */
  static acquire(context: api.Context): LocalDomain {
    const domain = domains.get(context) ?? new LocalDomain(context as Context);
    domain.#users++;
    return domain;
  }

  private constructor(context: Context) {
    this.#context = context;
    this.ready = context.createDomainInBackground().then((pd) => (this.#pd = pd));
    this.ready.catch(() => this.#forget());
    domains.set(context, this);
  }

  async release(): Promise<void> {
    if (--this.#users > 0) return;
    this.#forget();
    await this.ready.then((pd) => pd.close(), ignore);
  }

  /**
   * Returns the whole region of `slice` as this domain has registered it, if the device can use
   * that region now.
   */
  find(slice: api.MemorySlice, isDestination: boolean): api.MemorySlice | undefined {
    const memory = this.#aliases.get((slice as MemorySlice).registration)?.memory;
    if (memory?.registration.usableIn === undefined) return undefined;
    return memory.registration.writable || !isDestination ? memory : undefined;
  }

  /**
   * Starts to register the region of `slice`. Returns undefined if there is nothing to wait for, as
   * after a refusal.
   */
  prepare(slice: api.MemorySlice): Promise<void> | undefined {
    const { registration } = slice as MemorySlice;
    const known = this.#aliases.get(registration);
    if (known?.memory || known?.pending) return known.pending;
    if (known !== undefined && now() - known.triedAt < RETRY_MS) return undefined;
    const alias: Alias = { triedAt: now() };
    this.#aliases.set(registration, alias);
    if (!this.#pd?.isOpen || !registration.isOpen) return undefined;
    if (!registration.access.onDemand && !hasHeadroom(registration.buffer.length)) return undefined;
    return (alias.pending = this.#register(registration)
      .then((memory) => void (alias.memory = memory), ignore)
      .finally(() => (alias.pending = undefined)));
  }

  async #register(owner: Registration): Promise<MemorySlice> {
    owner.assertAttached();
    const { localWrite, onDemand } = owner.access;
    const source = sharedPages(owner, 0, owner.buffer.length);
    const access = checkAccess({ localWrite, onDemand });
    const registration = new Registration(this.#pd!, source, access, { owner });
    await registration.registerInBackground();
    return new MemorySlice(registration, 0, source.length);
  }

  #forget(): void {
    if (domains.get(this.#context) === this) domains.delete(this.#context);
  }
}
