/**
 * A protection domain. This file is above the subfolders, because a domain creates the objects that
 * they define.
 */
import { constants } from 'node:buffer';
import { types } from 'node:util';
import type { Handle } from '../binding';
import { integer, options, outOfRange, wrongType, wrongValue } from '../core/arguments';
import { ignore } from '../core/errors';
import { Resource } from '../core/resource';
import type { Summary } from '../core/summary';
import { abortable, liveSignal, signalOf, type WaitOptions } from '../core/waiting';
import type {
  Access,
  DmaBuf,
  Path,
  PoolOptions,
  ProtectionDomain as PublicDomain,
  Registrable,
  SharedReceiveQueueOptions,
  StandaloneQueuePairOptions,
} from './api';
import type { Context } from './context';
import { checkPath, PATH_KEYS } from './device/path';
import { ACCESS_KEYS, checkAccess } from './memory/access';
import { MemoryRegion, MemorySlice } from './memory/memory-region';
import { MemoryWindow } from './memory/memory-window';
import { MemoryPool } from './memory/pool';
import {
  borrowedMemory,
  dmaBuf,
  type MemorySource,
  newPages,
  Registration,
  sharedPages,
} from './memory/registration';
import { AddressHandle } from './queues/address-handle';
import { createQueuePair } from './queues/creation';
import { QueuePair } from './queues/queue-pair';
import { checkQueuePairOptions } from './queues/settings';
import { SharedReceiveQueue } from './queues/shared-receive-queue';

/** A queue pair or a shared receive queue, as its domain sees it. */
export interface DomainQueue {
  /** Whether the queue still gives the device work that uses `resource`. */
  keepsUsing(resource: object): boolean;
  /**
   * Called when `memory` has begun to close. Work that uses the memory without a hold must now take
   * one.
   */
  holdIfUsed?(memory: object): void;
  destroy(error: Error): void;
}

export class ProtectionDomain extends Resource implements PublicDomain {
  readonly context: Context;

  readonly #queues = new Set<DomainQueue>();

  constructor(context: Context, handle: Handle) {
    super('protection domain', [context]);
    this.context = context;
    this.handle = handle;
  }

  allocate(bytes: number, access?: Access): MemoryRegion {
    const source = newPages(checkSize(bytes));
    const checked = checkAccess(access);
    this.assertUsable();
    return new MemoryRegion(new Registration(this, source, checked).register(), source.length);
  }

  async allocateAsync(bytes: number, access?: Access & WaitOptions): Promise<MemoryRegion> {
    return this.#registerInBackground(newPages(checkSize(bytes)), access);
  }

  async register(memory: Registrable, access?: Access & WaitOptions): Promise<MemoryRegion> {
    const source = sourceOf(memory);
    if (source.length === 0) throw outOfRange('Cannot register 0 bytes, or a detached buffer.');
    // A pool must not hand out pages that work can reach through the new region.
    const block = memory instanceof MemorySlice ? memory.lease?.block : undefined;
    const registered = this.#registerInBackground(source, access);
    block?.addHold();
    if (block) void registered.then(({ closed }) => closed, ignore).then(() => block.dropHold());
    return registered;
  }

  async registerDmaBuf(memory: DmaBuf, access?: Access & WaitOptions): Promise<MemoryRegion> {
    const { fd, offset = 0, length } = options('memory', memory, ['fd', 'offset', 'length']);
    const source = dmaBuf(
      integer('fd', fd, 0, 2 ** 31 - 1),
      integer('offset', offset, 0, Number.MAX_SAFE_INTEGER),
      integer('length', length, 1, Number.MAX_SAFE_INTEGER),
    );
    return this.#registerInBackground(source, access);
  }

  createPool(given: PoolOptions): MemoryPool {
    const { bytes, buffer, ...access } = options('options', given, [
      ...ACCESS_KEYS,
      'bytes',
      'buffer',
    ]);
    const source = buffer === undefined ? newPages(checkSize(bytes)) : sharedSource(buffer, bytes);
    const checked = checkAccess(access);
    this.assertUsable();
    const registration = new Registration(this, source, checked, { withholdsRights: true });
    return new MemoryPool(new MemoryRegion(registration.register(), source.length));
  }

  createMemoryWindow(given?: { type?: 1 | 2 }): MemoryWindow {
    const { type = 2 } = options('options', given, ['type']);
    return new MemoryWindow(this, integer('type', type, 1, 2) as 1 | 2);
  }

  createSharedReceiveQueue(given?: SharedReceiveQueueOptions): SharedReceiveQueue {
    return SharedReceiveQueue.create(this, given);
  }

  async createAddressHandle(given: Path & { port?: number } & WaitOptions): Promise<AddressHandle> {
    const { port = 1, signal, ...path } = options('path', given, [...PATH_KEYS, 'port', 'signal']);
    liveSignal(signal);
    this.assertUsable();
    const address = new AddressHandle(this, port, checkPath(path));
    try {
      await abortable(address.ready, signal);
      address.assertUsable();
    } catch (error) {
      await address.close();
      throw error;
    }
    return address;
  }

  async createQueuePair(given?: StandaloneQueuePairOptions): Promise<QueuePair> {
    const settings = checkQueuePairOptions(given, 'standalone');
    const signal = signalOf({ signal: given?.signal });
    this.assertUsable();
    const creation = createQueuePair(
      { ...settings, pd: this },
      {
        device: this.context.name,
        openContext: () => this.context,
      },
    );
    try {
      return await abortable(creation, signal);
    } catch (error) {
      await creation.then((qp) => qp.close(), ignore);
      throw error;
    }
  }

  override toJSON(): Summary {
    return { ...super.toJSON(), device: this.context.name, queues: this.#queues.size };
  }

  get queues(): Set<DomainQueue> {
    return this.#queues;
  }

  /** Destroys the queues that still use `resource`. Returns whether there were any. */
  failQueuesThatUse(resource: object, error: Error): boolean {
    const users = [...this.#queues].filter((queue) => queue.keepsUsing(resource));
    for (const queue of users) queue.destroy(error);
    return users.length > 0;
  }

  async #registerInBackground(
    source: MemorySource,
    given: (Access & WaitOptions) | undefined,
  ): Promise<MemoryRegion> {
    const { signal, ...access } = options('access', given, [...ACCESS_KEYS, 'signal']);
    const checked = checkAccess(access);
    liveSignal(signal);
    this.assertUsable();
    const registration = new Registration(this, source, checked);
    try {
      await abortable(registration.registerInBackground(), signal);
    } catch (error) {
      await registration.close();
      throw error;
    }
    return new MemoryRegion(registration, source.length);
  }

  /** Queue pairs stop first, so that no peer is refused access while sends drain. */
  protected override async windDown(): Promise<void> {
    const queuePairs = [...this.queues].filter((queue) => queue instanceof QueuePair);
    for (const qp of queuePairs) qp.startClosing(this.deadline);
    if (queuePairs.length > 0) await Promise.all(queuePairs.map((qp) => qp.stopped));
    await super.windDown();
  }
}

function checkSize(bytes: unknown): number {
  return integer('bytes', bytes, 1, constants.MAX_LENGTH);
}

function sharedSource(buffer: SharedArrayBuffer, bytes: number | undefined): MemorySource {
  if (!types.isSharedArrayBuffer(buffer)) throw wrongType('buffer', 'a SharedArrayBuffer', buffer);
  const length = integer('bytes', bytes ?? buffer.byteLength, 1, buffer.byteLength);
  return sourceOf(new Uint8Array(buffer, 0, length));
}

function sourceOf(memory: Registrable): MemorySource {
  if (memory instanceof MemorySlice) {
    memory.registration.assertUsable();
    memory.lease?.assertHeld();
    return sharedPages(memory.registration, memory.start, memory.length);
  }
  const view = types.isAnyArrayBuffer(memory) ? new Uint8Array(memory) : memory;
  if (!ArrayBuffer.isView(view)) {
    throw wrongType('memory', 'a typed array, DataView, ArrayBuffer or region', memory);
  }
  const { resizable, growable } = view.buffer as { resizable?: boolean; growable?: boolean };
  if (resizable || growable) {
    throw wrongValue('A resizable buffer cannot be registered. Use pd.allocate() instead.');
  }
  if (view.byteLength === 0) return newPages(0);
  return borrowedMemory(Buffer.from(view.buffer, view.byteOffset, view.byteLength));
}
