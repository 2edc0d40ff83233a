import { constants } from 'node:buffer';
import { markAsUntransferable } from 'node:worker_threads';
import { integer, options, wrongValue } from '../../core/arguments';
import { RdmaError } from '../../core/errors';
import { Resource } from '../../core/resource';
import type * as api from '../api';
import { LOCAL_ACCESS } from './access';
import { MemoryRegion } from './memory-region';
import { MemoryPool } from './pool';
import type { Registration } from './registration';

/**
 * Memory that belongs to no device. It stands in for a pool's registration, so that the pool's
 * slices can be registered later on whichever devices carry them.
 */
export class HostMemory extends Resource {
  readonly buffer: Buffer;
  readonly access = LOCAL_ACCESS;
  onClosing: (() => void) | undefined;

  constructor(bytes: number) {
    const buffer = Buffer.alloc(bytes);
    super('pool', []);
    markAsUntransferable(buffer.buffer);
    this.buffer = buffer;
  }

  get pd(): never {
    throw this.#noDevice();
  }

  get remoteKey(): never {
    throw this.#noDevice();
  }

  assertAttached(): void {
    if (this.buffer.length > 0) return;
    const error = wrongValue('The buffer of this pool was detached, so the pool is now closed.');
    this.destroy(error);
    throw error;
  }

  protected override windDown(): Promise<void> | void {
    this.onClosing?.();
    return super.windDown();
  }

  #noDevice(): RdmaError {
    const message = "A channel's pool has no protection domain, and no key for a peer.";
    return new RdmaError('ERR_RDMA_UNSUPPORTED', message, { hint: 'Use pd.createPool().' });
  }
}

export function createHostPool(given: { bytes: number }): api.MemoryPool {
  const { bytes } = options('options', given, ['bytes']);
  const memory = new HostMemory(integer('bytes', bytes, 1, constants.MAX_LENGTH));
  return new MemoryPool(new MemoryRegion(memory as unknown as Registration, memory.buffer.length));
}
