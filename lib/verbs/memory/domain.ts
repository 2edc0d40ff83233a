import type { Handle } from '../../binding';
import { Resource } from '../../core/resource';
import type { Summary } from '../../core/summary';
import type * as api from '../api';
import type { DeviceContext } from '../device/context';

/** A queue pair or a shared receive queue, as its domain sees it. */
export interface DomainQueue {
  /** Whether it still gives the device work that uses `resource`. */
  keepsUsing(resource: object): boolean;
  /** `memory` has begun to close. Work that uses it without a hold must take one. */
  holdIfUsed?(memory: object): void;
  destroy(error: Error): void;
}

/** All of a protection domain that does not create its children. */
export abstract class Domain extends Resource implements api.ProtectionDomain {
  readonly context: DeviceContext;

  readonly #queues = new Set<DomainQueue>();

  constructor(context: DeviceContext, handle: Handle) {
    super('protection domain', [context]);
    this.context = context;
    this.handle = handle;
  }

  abstract allocate(bytes: number): api.MemoryRegion;
  abstract allocateAsync(bytes: number): Promise<api.MemoryRegion>;
  abstract register(memory: api.Registrable): Promise<api.MemoryRegion>;
  abstract registerDmaBuf(memory: api.DmaBuf): Promise<api.MemoryRegion>;
  abstract createPool(options: api.PoolOptions): api.MemoryPool;
  abstract createMemoryWindow(): api.MemoryWindow;
  abstract createSharedReceiveQueue(): api.SharedReceiveQueue;
  abstract createAddressHandle(path: api.Path): Promise<api.AddressHandle>;
  abstract createQueuePair(): Promise<api.QueuePair>;

  override toJSON(): Summary {
    return { ...super.toJSON(), device: this.context.name, queues: this.#queues.size };
  }

  get queues(): Set<DomainQueue> {
    return this.#queues;
  }

  /** Returns whether there were any. */
  failQueuesThatUse(resource: object, error: Error): boolean {
    const users = [...this.#queues].filter((queue) => queue.keepsUsing(resource));
    for (const queue of users) queue.destroy(error);
    return users.length > 0;
  }
}
