import type { Handle, NativeRegion } from '../../binding';
import { Charges } from '../../core/budget';
import { RdmaError } from '../../core/errors';
import { formatBytes } from '../../core/format';
import { diagnoseMemlock } from '../../core/memlock';
import { native } from '../../core/native';
import type { Resource } from '../../core/resource';
import { deadlineIn } from '../../core/waiting';
import type { Access } from '../api';
import { requireCapability } from '../device/capabilities';
import { accessBits, checkAccess, LOCAL_ACCESS } from './access';
import type { Domain } from './domain';
import { HeldResource } from './held-resource';

/** Where the memory of a registration comes from. */
export interface MemorySource {
  length: number;
  /** How far into its first page it starts. Undefined for memory that is not the host's. */
  pageOffset: number | undefined;
  /** Undefined for new pages, whose Buffer the addon makes. */
  buffer?: Buffer;
  /** Whether JavaScript owns the memory, and can therefore take it away. */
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
  return {
    length,
    pageOffset: Number((owner.address + BigInt(offset)) % BigInt(native().pageSize)),
    buffer: owner.buffer.subarray(offset, offset + length),
    borrowed: owner.borrowed,
    register: (...common) => native().shareRegion(...common, owner.handle, offset, length),
  };
}

/** Borrowed memory that the device would not release, and may still write to. */
const unreleased: Buffer[] = [];

/**
 * One `ibv_mr`. Its protection domain holds this, not the MemoryRegion that the user sees, so that
 * the collector can tell when a region is no longer wanted.
 */
export class Registration extends HeldResource {
  /** The domain whose queue pairs may use it. Undefined before it is ready and once it closes. */
  usableIn: Domain | undefined;
  /** Those that lend a part of it. */
  readonly windows = new Set<Resource>();
  borrowed = false;
  readonly writable: boolean;
  readonly isDmaBuf: boolean;
  buffer!: Buffer;
  address = 0n;
  rkey = 0;
  /** The handle to post with. `handle` is slow to read, since every kind of resource shares it. */
  postHandle: Handle = 0;
  /** The handle to post with when a read fills it. 0 until `prepareAsReadSink`. */
  sinkHandle: Handle = 0;
  /** Keeps the user's object alive where a peer may use the memory. */
  rooted: object | undefined;
  onClosing: (() => void) | undefined;

  readonly #charges = new Charges();
  readonly #source: MemorySource;
  #sink: Registration | undefined;

  constructor(
    pd: Domain,
    source: MemorySource,
    readonly access: Readonly<Required<Access>>,
  ) {
    if (access.onDemand) requireCapability(pd.context, 'onDemandPaging');
    if (access.windows)
      requireCapability(
        pd.context,
        pd.context.capabilities.memoryWindowsType1 ? 'memoryWindowsType1' : 'memoryWindowsType2',
      );
    super('memory region', pd);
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

  /** iWARP delivers read responses as writes, so their destination needs remote write access. */
  prepareAsReadSink(): void {
    if (this.pd.context.transport !== 'iwarp' || this.access.remoteWrite) {
      this.sinkHandle = this.handle;
      return;
    }
    if (this.isDmaBuf) throw noReadsIntoDmaBuf();
    const source = sharedPages(this, 0, this.#source.length);
    const access = checkAccess({ remoteWrite: true, relaxedOrdering: this.access.relaxedOrdering });
    this.#sink = new Registration(this.pd, source, access).register();
    this.#sink.addHold(); // Stands for this registration's own work.
    this.sinkHandle = this.#sink.handle;
  }

  /** Each page that it touches is pinned, and counted again if another registration has it. */
  get #pinnedBytes(): number {
    if (this.access.onDemand || this.#source.pageOffset === undefined) return 0;
    const { pageSize } = native();
    return Math.ceil((this.#source.pageOffset + this.#source.length) / pageSize) * pageSize;
  }

  #start(inBackground: boolean): NativeRegion | Promise<NativeRegion> {
    this.#charges.add('pinnedBytes', this.#pinnedBytes, 'a memory region');
    return this.#source.register(this.pd.handle, accessBits(this.access), inBackground);
  }

  #adopt(region: NativeRegion): void {
    ({ handle: this.handle, address: this.address, rkey: this.rkey } = region);
    this.postHandle = region.handle;
    this.buffer = region.buffer ?? this.#source.buffer!;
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
    this.#sink?.startClosing(deadlineIn(0));
  }

  protected override onEarlierDeadline(): void {
    for (const window of this.windows) if (!window.isOpen) window.startClosing(this.deadline);
  }

  protected override async release(): Promise<void> {
    this.rooted = this.onClosing = undefined;
    // A region that the device would not release stays pinned, and so stays charged.
    try {
      await super.release();
    } catch (thrown) {
      if (this.borrowed) unreleased.push(this.buffer);
      throw thrown;
    }
    this.#charges.refund();
    await this.#sink?.closed;
  }
}

/** Its descriptor may be closed by now, so it cannot be registered a second time. */
function noReadsIntoDmaBuf(): RdmaError {
  const message = 'On iWARP, a read cannot fill a dma-buf that has no remote write access.';
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message, {
    hint: 'Register it with remoteWrite: true.',
  });
}

/** Memory for the library's own use, which no peer can reach. */
export function allocateLocal(pd: Domain, bytes: number): Registration {
  return new Registration(pd, newPages(bytes), LOCAL_ACCESS).register();
}
