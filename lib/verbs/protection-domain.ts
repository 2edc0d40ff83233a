import { constants } from 'node:buffer';
import { types } from 'node:util';
import type { Handle } from '../binding';
import { integer, options, outOfRange, wrongType, wrongValue } from '../core/arguments';
import { Resource } from '../core/resource';
import { abortable, liveSignal, signalOf, type WaitOptions } from '../core/waiting';
import { AddressHandle } from './address-handle';
import type { Context } from './context';
import { createQueuePair } from './create-queue-pair';
import type { HeldResource } from './held-resource';
import { MemoryRegion, MemorySlice } from './memory-region';
import { MemoryWindow } from './memory-window';
import { checkPath, type Path, PATH_KEYS } from './path';
import { QueuePair } from './queue-pair';
import { checkQueuePairOptions, type StandaloneQueuePairOptions } from './queue-pair-options';
import {
  type Access,
  ACCESS_KEYS,
  borrowedMemory,
  checkAccess,
  dmaBuf,
  type MemorySource,
  newPages,
  Registration,
  sharedPages,
} from './registration';
import { SharedReceiveQueue, type SharedReceiveQueueOptions } from './shared-receive-queue';

export interface DmaBuf {
  fd: number;
  offset?: number;
  length: number;
}

export type Registrable = ArrayBufferView | ArrayBufferLike | MemorySlice;

/** Regions and queue pairs that may be used together. A peer reaches only the domain it is in. */
export class ProtectionDomain extends Resource {
  readonly context: Context;

  /** @internal */
  constructor(context: Context, handle: Handle) {
    super('protection domain', [context]);
    this.context = context;
    this.handle = handle;
  }

  /** Registers new, zeroed memory. It takes time in proportion to `bytes`. */
  allocate(bytes: number, access?: Access): MemoryRegion {
    const source = newPages(checkSize(bytes));
    const checked = checkAccess(access);
    this.assertUsable();
    return new MemoryRegion(new Registration(this, source, checked).register(), source.length);
  }

  /** As `allocate`, but off the event loop. */
  async allocateAsync(bytes: number, access?: Access & WaitOptions): Promise<MemoryRegion> {
    return this.#registerInBackground(newPages(checkSize(bytes)), access);
  }

  /**
   * Registers exactly the bytes of a view. Its buffer must not be transferred while the region is
   * open. Given a region or slice, it registers the same pages again, as for a second device.
   */
  async register(memory: Registrable, access?: Access & WaitOptions): Promise<MemoryRegion> {
    const source = sourceOf(memory);
    if (source.length === 0) throw outOfRange('Cannot register 0 bytes, or a detached buffer.');
    return this.#registerInBackground(source, access);
  }

  /** Registers device memory, such as a GPU's, that is exported as a dma-buf. `buffer` is empty. */
  async registerDmaBuf(memory: DmaBuf, access?: Access & WaitOptions): Promise<MemoryRegion> {
    const { fd, offset = 0, length } = options('memory', memory, ['fd', 'offset', 'length']);
    const source = dmaBuf(
      integer('fd', fd, 0, 2 ** 31 - 1),
      integer('offset', offset, 0, Number.MAX_SAFE_INTEGER),
      integer('length', length, 1, Number.MAX_SAFE_INTEGER),
    );
    return this.#registerInBackground(source, access);
  }

  /** Default: type 2. */
  createMemoryWindow(given?: { type?: 1 | 2 }): MemoryWindow {
    const { type = 2 } = options('options', given, ['type']);
    return new MemoryWindow(this, integer('type', type, 1, 2) as 1 | 2);
  }

  createSharedReceiveQueue(given?: SharedReceiveQueueOptions): SharedReceiveQueue {
    return SharedReceiveQueue.create(this, given);
  }

  /** A UD queue pair makes and keeps its own, so this is only for sharing one or making it early. */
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

  /** A queue pair that is joined to its peer by hand. Receives can be posted on it at once. */
  async createQueuePair(given?: StandaloneQueuePairOptions): Promise<QueuePair> {
    const settings = checkQueuePairOptions(given, 'standalone');
    const signal = signalOf({ signal: given?.signal });
    this.assertUsable();
    const creation = createQueuePair({ ...settings, pd: this }, { device: this.context.name });
    try {
      return await abortable(creation, signal);
    } catch (error) {
      await creation.then(
        (qp) => qp.close(),
        () => {},
      );
      throw error;
    }
  }

  /** @internal */
  failQueuesThatHold(resource: HeldResource, error: Error): void {
    for (const child of this.children) {
      const isQueue = child instanceof QueuePair || child instanceof SharedReceiveQueue;
      if (isQueue && child.holds(resource)) child.destroy(error);
    }
  }

  #queuePairs(): QueuePair[] {
    return [...this.children].filter((child) => child instanceof QueuePair);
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

  /** @internal Queue pairs stop first, so that no peer is refused access while sends drain. */
  protected override async windDown(timeout: number): Promise<void> {
    const queuePairs = this.#queuePairs();
    for (const qp of queuePairs) qp.startClosing(timeout);
    if (queuePairs.length > 0) await Promise.all(queuePairs.map((qp) => qp.shutdown.halted));
    await super.windDown(timeout);
  }
}

function checkSize(bytes: unknown): number {
  return integer('bytes', bytes, 1, constants.MAX_LENGTH);
}

function sourceOf(memory: Registrable): MemorySource {
  if (memory instanceof MemorySlice) {
    memory.registration.assertUsable();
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
