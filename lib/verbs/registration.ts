import { type Handle, isNativeError, type NativeRegion } from '../binding';
import { flag, options, wrongValue } from '../core/arguments';
import { Charges } from '../core/budget';
import { errno } from '../core/errors';
import { formatBytes } from '../core/format';
import { memlockError, pinnedByProcess } from '../core/memlock';
import { native } from '../core/native';
import { requireCapability } from './capabilities';
import { HeldResource } from './held-resource';
import type { ProtectionDomain } from './protection-domain';

export interface Access {
  /** Whether receives and reads may fill it. Default true. */
  localWrite?: boolean;
  remoteRead?: boolean;
  remoteWrite?: boolean;
  remoteAtomic?: boolean;
  /** Whether memory windows may lend parts of it. */
  windows?: boolean;
  /** Pins nothing, and lets the device fault pages in. Few devices offer it. */
  onDemand?: boolean;
}

export const ACCESS_KEYS = [
  'localWrite',
  'remoteRead',
  'remoteWrite',
  'remoteAtomic',
  'windows',
  'onDemand',
] as const;

export function checkAccess(access: Access | undefined): Readonly<Required<Access>> {
  const given = options('access', access, ACCESS_KEYS);
  const checked = {
    localWrite: flag('localWrite', given.localWrite, true),
    remoteRead: flag('remoteRead', given.remoteRead),
    remoteWrite: flag('remoteWrite', given.remoteWrite),
    remoteAtomic: flag('remoteAtomic', given.remoteAtomic),
    windows: flag('windows', given.windows),
    onDemand: flag('onDemand', given.onDemand),
  };
  if (!checked.localWrite && (checked.remoteWrite || checked.remoteAtomic)) {
    throw wrongValue('remoteWrite and remoteAtomic need localWrite.');
  }
  return Object.freeze(checked);
}

export const REMOTE_RIGHTS = ['remoteRead', 'remoteWrite', 'remoteAtomic'] as const;

export function accessBits(access: Access): number {
  const bits = native().access;
  return ACCESS_KEYS.reduce((all, key) => (flag(key, access[key]) ? all | bits[key] : all), 0);
}

export const LOCAL_ACCESS = checkAccess(undefined);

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

/** @internal */
export function newPages(length: number): MemorySource {
  return {
    length,
    pageOffset: 0,
    borrowed: false,
    register: (...common) => native().allocateRegion(...common, length),
  };
}

/** @internal */
export function borrowedMemory(buffer: Buffer): MemorySource {
  return {
    length: buffer.length,
    pageOffset: native().pageOffset(buffer),
    buffer,
    borrowed: true,
    register: (...common) => native().borrowRegion(...common, buffer),
  };
}

/** @internal */
export function dmaBuf(fd: number, offset: number, length: number): MemorySource {
  return {
    length,
    pageOffset: undefined,
    buffer: Buffer.alloc(0),
    borrowed: false,
    register: (...common) => native().registerDmaBuf(...common, fd, offset, length),
  };
}

/** @internal */
export function sharedPages(owner: Registration, offset: number, length: number): MemorySource {
  return {
    length,
    pageOffset: Number((owner.address + BigInt(offset)) % BigInt(native().pageSize)),
    buffer: owner.buffer.subarray(offset, offset + length),
    borrowed: owner.borrowed,
    register: (...common) => native().shareRegion(...common, owner.handle, offset, length),
  };
}

/**
 * One `ibv_mr`. Its protection domain holds this, not the MemoryRegion that the user sees, so that
 * the collector can tell when a region is no longer wanted.
 */
export class Registration extends HeldResource {
  /** The domain whose queue pairs may use it. Undefined before it is ready and once it closes. */
  usableIn: ProtectionDomain | undefined;
  /** Those that lend a part of it. */
  readonly windows = new Set<HeldResource>();
  readonly borrowed: boolean;
  readonly writable: boolean;
  buffer!: Buffer;
  address = 0n;
  rkey = 0;
  /** The handle to post with when a read fills it. 0 until `prepareAsReadSink`. */
  sinkHandle: Handle = 0;
  /** Keeps the user's object alive where a peer may use the memory. */
  rooted: object | undefined;

  readonly #charges = new Charges();
  readonly #source: MemorySource;
  #sink: Registration | undefined;

  constructor(
    pd: ProtectionDomain,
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
      await this.inTurn(async () => this.#adopt(await started));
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
    const source = sharedPages(this, 0, this.#source.length);
    this.#sink = new Registration(this.pd, source, checkAccess({ remoteWrite: true })).register();
    this.#sink.holds = 1; // Stands for this registration's own work.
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
    this.buffer = region.buffer ?? this.#source.buffer!;
    if (this.isOpen) this.usableIn = this.pd;
  }

  #explain(thrown: unknown): Error {
    this.#charges.refund();
    if (isNativeError(thrown) && (thrown.errno === errno.ENOMEM || thrown.errno === errno.EPERM)) {
      const pinned = pinnedByProcess();
      if (
        thrown.syscall === 'ibv_reg_mr' &&
        pinned + this.#pinnedBytes > native().memlock().limit
      ) {
        const details = { errno: thrown.errno, syscall: thrown.syscall };
        return memlockError(this.#pinnedBytes, pinned, details);
      }
    }
    const size = formatBytes(this.#source.length);
    return this.explain(thrown, `register ${size} on ${this.pd.context.name}`);
  }

  protected override async windDown(timeout: number): Promise<void> {
    this.usableIn = undefined;
    await super.windDown(timeout);
    // A region cannot be released while a window is bound to it.
    await Promise.all([...this.windows].map((window) => window.close({ timeout })));
    this.#sink?.dropHold();
    this.#sink?.startClosing(0);
  }

  protected override async release(): Promise<void> {
    this.rooted = undefined;
    // A region that the device would not release stays pinned, and so stays charged.
    await super.release();
    this.#charges.refund();
    await this.#sink?.closed;
  }
}
