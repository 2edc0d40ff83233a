import { markAsUntransferable } from 'node:worker_threads';
import type { Handle, NativeRegion } from '../../binding';
import { wrongValue } from '../../core/arguments';
import { Charges } from '../../core/budget';
import { RdmaError } from '../../core/errors';
import { formatBytes } from '../../core/format';
import { diagnoseMemlock } from '../../core/memlock';
import { native } from '../../core/native';
import type { Resource } from '../../core/resource';
import { NEVER } from '../../core/waiting';
import type { Access } from '../api';
import { requireCapability } from '../device/capabilities';
import { accessBits, checkAccess, LOCAL_ACCESS, NO_REMOTE_RIGHTS, REMOTE_RIGHTS } from './access';
import type { ProtectionDomain } from '../protection-domain';
import { HeldResource } from './held-resource';

/** Where the memory of a registration comes from. */
export interface MemorySource {
  length: number;
  /** The memory's offset within its first page. Undefined for memory that is not the host's. */
  pageOffset: number | undefined;
  /** Undefined for new pages, which the addon maps. */
  buffer?: Buffer;
  /** Whether the memory is the caller's own buffer, which a transfer can detach. */
  borrowed: boolean;
  register(pd: Handle, access: number, inBackground: boolean): NativeRegion | Promise<NativeRegion>;
}

export function newPages(length: number): MemorySource {
  return {
    length,
    pageOffset: 0,
    borrowed: false,
    register: (...common) => native().allocateRegion(...common, length),
  };
}

export function borrowedMemory(buffer: Buffer): MemorySource {
  return {
    length: buffer.length,
    pageOffset: native().pageOffset(buffer),
    buffer,
    borrowed: true,
    register: (...common) => native().borrowRegion(...common, buffer),
  };
}

export function dmaBuf(fd: number, offset: number, length: number): MemorySource {
  return {
    length,
    pageOffset: undefined,
    buffer: Buffer.alloc(0),
    borrowed: false,
    register: (...common) => native().registerDmaBuf(...common, fd, offset, length),
  };
}

export function sharedPages(owner: Registration, offset: number, length: number): MemorySource {
  // A channel's pool has no registration of its own.
  if (!(owner instanceof Registration)) {
    return borrowedMemory((owner as Registration).buffer.subarray(offset, offset + length));
  }
  return {
    length,
    pageOffset: Number((owner.address + BigInt(offset)) % BigInt(native().pageSize)),
    buffer: owner.buffer.subarray(offset, offset + length),
    borrowed: owner.borrowed,
    register: (...common) => native().shareRegion(...common, owner.handle, offset, length),
  };
}

export interface RegistrationOptions {
  /** The registration whose pages this one shares, and with which this one closes. */
  owner?: Registration;
  /**
   * Gives the registration's own key no remote rights, because a peer could guess that key.
   * `expose` grants the rights.
   */
  withholdsRights?: boolean;
}

/**
 * One `ibv_mr`. The protection domain holds the registration, and not the MemoryRegion that the
 * user sees, so that the collector can tell when a region is no longer wanted.
 */
export class Registration extends HeldResource {
  /**
   * The domain whose queue pairs may use the memory. Undefined before the memory is registered, and
   * once it begins to close.
   */
  usableIn: ProtectionDomain | undefined;
  /** The windows that lend a part of this memory. */
  readonly windows = new Set<Resource>();
  borrowed = false;
  readonly writable: boolean;
  readonly isDmaBuf: boolean;
  buffer!: Buffer;
  address = 0n;
  rkey = 0;
  /** The handle to post with. `handle` is slow to read, since every kind of resource shares it. */
  postHandle: Handle = 0;
  /** The handle to post with when a read fills the memory. It is 0 until `prepareAsReadSink`. */
  sinkHandle: Handle = 0;
  /** Keeps the user's object alive where a peer may use the memory. */
  rooted: object | undefined;
  onClosing: (() => void) | undefined;

  readonly #source: MemorySource;
  readonly #withholdsRights: boolean;
  #charges = new Charges();
  #exposed: Registration | undefined;
  #sink: Registration | undefined;

  constructor(
    pd: ProtectionDomain,
    source: MemorySource,
    readonly access: Readonly<Required<Access>>,
    { owner, withholdsRights = false }: RegistrationOptions = {},
  ) {
    if (access.onDemand) requireCapability(pd.context, 'onDemandPaging');
    if (access.windows)
      requireCapability(
        pd.context,
        pd.context.capabilities.memoryWindowsType1 ? 'memoryWindowsType1' : 'memoryWindowsType2',
      );
    super('memory region', pd, owner);
    this.#withholdsRights = withholdsRights && REMOTE_RIGHTS.some((right) => access[right]);
    this.#source = source;
    this.borrowed = source.borrowed;
    this.writable = access.localWrite;
    this.isDmaBuf = source.pageOffset === undefined;
  }

  /** Registers on this thread. */
  register(): this {
    try {
      this.#adopt(this.#start(false) as NativeRegion);
      return this;
    } catch (thrown) {
      this.destroy();
      throw this.#explain(thrown);
    }
  }

  async registerInBackground(): Promise<void> {
    try {
      const started = this.#start(true) as Promise<NativeRegion>;
      await this.serially(async () => this.#adopt(await started));
    } catch (thrown) {
      const error = this.#explain(thrown);
      await this.close();
      throw error;
    }
    if (!this.isOpen) throw this.pd.closedError(this.failure);
  }

  /**
   * Throws, and closes the registration, if a transfer has detached the buffer. The pages stay
   * valid, but now belong to another ArrayBuffer.
   */
  assertAttached(): void {
    if (this.buffer.length > 0) return;
    const error = wrongValue(
      'The buffer of this region was detached by a transfer, so the region is now closed. ' +
        'Give a byte stream, postMessage() or transfer() a copy of registered memory.',
    );
    this.destroy(error);
    throw error;
  }

  /** The key that opens the whole registration. */
  get remoteKey(): number {
    return (this.#exposed ??= this.expose(0, this.#source.length))?.rkey ?? this.rkey;
  }

  /**
   * Registers a part again, with the rights that were withheld. Returns undefined if no rights were
   * withheld.
   */
  expose(offset: number, length: number): Registration | undefined {
    if (!this.#withholdsRights || !this.isOpen || length === 0) return undefined;
    return this.#registerPart(offset, length, { ...this.access, windows: false });
  }

  /** iWARP delivers read responses as writes, so their destination needs remote write access. */
  get needsReadSink(): boolean {
    const isWritable = this.access.remoteWrite && !this.#withholdsRights;
    return this.pd.context.transport === 'iwarp' && !isWritable;
  }

  /** Registers a part again, for reads to fill. */
  createReadSink(offset: number, length: number): Registration {
    if (this.isDmaBuf) throw noReadsIntoDmaBuf();
    const access = checkAccess({ remoteWrite: true, relaxedOrdering: this.access.relaxedOrdering });
    return this.#registerPart(offset, length, access);
  }

  prepareAsReadSink(): void {
    if (this.needsReadSink) {
      this.#sink = this.createReadSink(0, this.#source.length);
      this.#sink.addHold(); // Stands for this registration's own work.
    }
    this.sinkHandle = (this.#sink ?? this).handle;
  }

  /**
   * Closes the registration, whose key stops working before this call returns. No work may be using
   * the memory.
   */
  revoke(): void {
    const { handle } = this;
    this.handle = 0;
    this.startClosing(NEVER);
    try {
      if (handle !== 0) native().releaseNow(handle);
      this.#charges.refund();
    } catch (thrown) {
      this.#charges = new Charges(); // The memory stays pinned, and so stays charged.
      throw this.explain(thrown, 'revoke the key of a slice');
    }
  }

  #registerPart(offset: number, length: number, access: Required<Access>): Registration {
    this.assertAttached();
    const source = sharedPages(this, offset, length);
    return new Registration(this.pd, source, access, { owner: this }).register();
  }

  /**
   * Every page that the memory touches is pinned, and counts again if another registration has that
   * page too.
   */
  get #pinnedBytes(): number {
    if (this.access.onDemand || this.#source.pageOffset === undefined) return 0;
    const { pageSize } = native();
    return Math.ceil((this.#source.pageOffset + this.#source.length) / pageSize) * pageSize;
  }

  #start(inBackground: boolean): NativeRegion | Promise<NativeRegion> {
    this.#charges.add('pinnedBytes', this.#pinnedBytes, 'a memory region');
    const access = this.#withholdsRights ? { ...this.access, ...NO_REMOTE_RIGHTS } : this.access;
    return this.#source.register(this.pd.handle, accessBits(access), inBackground);
  }

  #adopt(region: NativeRegion): void {
    ({ handle: this.handle, address: this.address, rkey: this.rkey } = region);
    this.postHandle = region.handle;
    if (region.pages !== undefined) markAsUntransferable(region.pages);
    this.buffer = this.#source.buffer ?? Buffer.from(region.pages!);
    if (this.isOpen) this.usableIn = this.pd;
  }

  #explain(thrown: unknown): Error {
    this.#charges.refund();
    const size = formatBytes(this.#source.length);
    return (
      diagnoseMemlock(thrown, this.#pinnedBytes) ??
      this.explain(thrown, `register ${size} on ${this.pd.context.name}`)
    );
  }

  protected override async windDown(): Promise<void> {
    this.usableIn = undefined;
    this.onClosing?.();
    for (const queue of this.pd.queues) queue.holdIfUsed?.(this);
    await super.windDown();
    // A region cannot be released while a window is bound to it.
    const windows = [...this.windows];
    for (const window of windows) window.startClosing(this.deadline);
    await Promise.all(windows.map((window) => window.closed));
    this.#sink?.dropHold();
  }

  protected override onEarlierDeadline(): void {
    for (const window of this.windows) if (!window.isOpen) window.startClosing(this.deadline);
  }

  protected override async release(): Promise<void> {
    this.rooted = this.onClosing = undefined;
    // A region that the device would not release stays pinned, and so stays charged.
    await super.release();
    this.#charges.refund();
  }
}

/**
 * A dma-buf's descriptor may be closed by now, so the dma-buf cannot be registered a second time.
 */
function noReadsIntoDmaBuf(): RdmaError {
  const message = 'On iWARP, a read cannot fill a dma-buf that has no remote write access.';
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message, {
    hint: 'Register it with remoteWrite: true.',
  });
}

/** Memory for the library's own use, which no peer can reach. */
export function allocateLocal(pd: ProtectionDomain, bytes: number): Registration {
  return new Registration(pd, newPages(bytes), LOCAL_ACCESS).register();
}

export async function allocateLocalInBackground(
  pd: ProtectionDomain,
  bytes: number,
): Promise<Registration> {
  pd.assertUsable();
  const registration = new Registration(pd, newPages(bytes), LOCAL_ACCESS);
  await registration.registerInBackground();
  return registration;
}
