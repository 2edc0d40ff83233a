import { subrange } from '../core/arguments';
import type { CloseOptions } from '../core/resource';
import type { ProtectionDomain } from './protection-domain';
import type { Access, Registration } from './registration';
import { RemoteRegion } from './remote-region';

/** A range of registered memory. */
export class MemorySlice {
  readonly length: number;
  /** @internal */
  readonly registration: Registration;
  /** @internal Its offset in the registration. */
  readonly start: number;

  // Whoever holds a slice keeps its region from the collector.
  readonly #whole: MemorySlice;
  #buffer: Buffer | undefined;
  #remote: RemoteRegion | undefined;

  /** @internal */
  constructor(registration: Registration, start: number, length: number, whole?: MemorySlice) {
    this.length = length;
    this.registration = registration;
    this.start = start;
    this.#whole = whole ?? this;
    if (whole === undefined) this.#buffer = registration.buffer;
  }

  /** The memory itself. It stays readable after the region is closed. */
  get buffer(): Buffer {
    return (this.#buffer ??= this.registration.buffer.subarray(
      this.start,
      this.start + this.length,
    ));
  }

  /**
   * What a peer needs to reach this range. Its rkey opens the whole region, with the access that
   * the region was given.
   */
  get remote(): RemoteRegion {
    const { address, rkey } = this.registration;
    return (this.#remote ??= new RemoteRegion({
      address: address + BigInt(this.start),
      length: this.length,
      rkey,
    }));
  }

  slice(offset: number, length?: number): MemorySlice {
    const size = subrange('the region', this.length, offset, length);
    return new MemorySlice(this.registration, this.start + offset, size, this.#whole);
  }

  /** @internal */
  [Symbol.for('nodejs.util.inspect.custom')](): string {
    return `${this.constructor.name} { length: ${this.length} }`;
  }
}

// Closing waits for posted work, however long that takes.
const abandoned = new FinalizationRegistry<Registration>((registration) =>
  registration.startClosing(Infinity),
);

/** Registered memory. One that no peer can reach is closed when it is garbage collected. */
export class MemoryRegion extends MemorySlice implements AsyncDisposable {
  /** @internal */
  constructor(registration: Registration, length: number) {
    super(registration, 0, length);
    const { remoteRead, remoteWrite, remoteAtomic, windows } = registration.access;
    if (remoteRead || remoteWrite || remoteAtomic || windows) registration.rooted = this;
    abandoned.register(this, registration);
  }

  get pd(): ProtectionDomain {
    return this.registration.pd;
  }

  get access(): Readonly<Required<Access>> {
    return this.registration.access;
  }

  /** Settles once the memory is unpinned. It never rejects. */
  get closed(): Promise<Error | undefined> {
    return this.registration.closed;
  }

  /** Waits for its operations until a deadline, then fails the queue pairs that still use it. */
  close(options?: CloseOptions): Promise<void> {
    return this.registration.close(options);
  }

  /** Fails the queue pairs that still use it, without waiting. */
  destroy(error?: Error): void {
    this.registration.destroy(error);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
