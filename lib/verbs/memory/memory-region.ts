import { subrange } from '../../core/arguments';
import type { CloseOptions } from '../../core/resource';
import { inspectAsJson, type Summary } from '../../core/summary';
import { NEVER } from '../../core/waiting';
import type * as api from '../api';
import { RemoteRegion } from '../api';
import { type Block, Lease } from './lease';
import type { Registration } from './registration';

export class MemorySlice implements api.MemorySlice {
  declare readonly length: number;

  readonly #registration: Registration;
  readonly #start: number = 0;
  // Whoever holds a slice keeps its region from the collector.
  readonly #whole: MemorySlice;
  readonly #lease: Lease | undefined;
  #buffer: Buffer | undefined;
  #remote: RemoteRegion | undefined;

  static {
    inspectAsJson(this);
  }

  constructor(
    registration: Registration,
    start: number,
    length: number,
    whole?: MemorySlice,
    lease?: Lease,
  ) {
    this.length = length;
    this.#registration = registration;
    this.#start = start;
    this.#whole = whole ?? this;
    this.#lease = lease;
    if (whole === undefined) this.#buffer = registration.buffer;
  }

  get registration(): Registration {
    return this.#registration;
  }

  /** The slice's offset in the registration. */
  get start(): number {
    return this.#start;
  }

  /** Only a pool's slice has a lease. */
  get lease(): Lease | undefined {
    return this.#lease;
  }

  get buffer(): Buffer {
    return (this.#buffer ??= this.registration.buffer.subarray(
      this.start,
      this.start + this.length,
    ));
  }

  get remote(): RemoteRegion {
    this.#lease?.assertHeld();
    return (this.#remote ??= this.remoteWith((this.#lease?.block ?? this.#registration).remoteKey));
  }

  remoteWith(rkey: number): RemoteRegion {
    const address = this.#registration.address + BigInt(this.start);
    return new RemoteRegion({ address, length: this.length, rkey });
  }

  /**
   * Returns the same bytes of a pool, in a registration that covers only their block and that reads
   * can fill.
   */
  inReadSink(block: Block): MemorySlice {
    const start = this.start - block.start;
    return new MemorySlice(block.readSink, start, this.length, this.#whole, this.#lease);
  }

  slice(offset: number, length?: number): MemorySlice {
    const size = subrange('the region', this.length, offset, length);
    return new MemorySlice(this.registration, this.start + offset, size, this.#whole, this.#lease);
  }

  retain(): RetainedSlice {
    this.#lease?.assertHeld();
    const lease = this.#lease && new Lease(this.#lease.block);
    return new RetainedSlice(this.registration, this.start, this.length, this.#whole, lease);
  }

  toJSON(): Summary {
    // A post call takes no hold on its memory, so the registration's count of work would be too
    // low.
    return {
      ...this.#registration.toJSON(),
      outstanding: undefined,
      offset: this.#start || undefined,
      length: this.length,
    };
  }
}

/** An object that stays in use until the work that holds it has settled. */
export type Held = Pick<Registration, 'addHold' | 'dropHold'>;

export function heldBy({ registration, lease }: MemorySlice): Held[] {
  return lease === undefined ? [registration] : [registration, lease.block];
}

export class RetainedSlice extends MemorySlice implements api.RetainedSlice {
  release(): void {
    this.lease?.release();
  }

  [Symbol.dispose](): void {
    this.release();
  }
}

// Closing waits for posted work, however long that takes.
const abandoned = new FinalizationRegistry<Registration>((registration) =>
  registration.startClosing(NEVER),
);

export class MemoryRegion extends MemorySlice implements api.MemoryRegion {
  constructor(registration: Registration, length: number) {
    super(registration, 0, length);
    const { remoteRead, remoteWrite, remoteAtomic, windows } = registration.access;
    if (remoteRead || remoteWrite || remoteAtomic || windows) registration.rooted = this;
    abandoned.register(this, registration);
  }

  get pd(): api.ProtectionDomain {
    return this.registration.pd;
  }

  get access(): Readonly<Required<api.Access>> {
    return this.registration.access;
  }

  get closed(): Promise<Error | undefined> {
    return this.registration.closed;
  }

  override toJSON(): Summary {
    const rights = Object.entries(this.access).filter(([, isGiven]) => isGiven);
    return { ...super.toJSON(), access: rights.map(([name]) => name).join(' ') };
  }

  close(options?: CloseOptions): Promise<void> {
    return this.registration.close(options);
  }

  destroy(error?: Error): void {
    this.registration.destroy(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
