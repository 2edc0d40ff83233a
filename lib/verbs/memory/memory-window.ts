import { options, outOfRange, wrongType, wrongValue } from '../../core/arguments';
import { ignore, RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import { Resource } from '../../core/resource';
import type { Summary } from '../../core/summary';
import { rejectingMisuse } from '../../core/thrown';
import { abortable, liveSignal, NEVER, signalOf, type WaitOptions } from '../../core/waiting';
import type * as api from '../api';
import type { RemoteRegion } from '../api';
import { requireCapability } from '../device/capabilities';
import { accessBits, REMOTE_RIGHTS } from './access';
import type { ProtectionDomain } from '../protection-domain';
import { HeldResource } from './held-resource';
import type { MemorySlice } from './memory-region';

export interface Bind {
  window: HeldResource;
  slice: MemorySlice;
  access: number;
  /** Called as the bind completes, before any later completion is handled. */
  onBound(): RemoteRegion;
}

/** A queue pair, as a window sees it. */
export interface WindowBinder extends api.QueuePair {
  /** The windows that are bound through this queue pair. */
  readonly windows: Set<MemoryWindow>;
  /** Throws unless the queue pair is open and can use `slice`. */
  checkBind(slice: MemorySlice): void;
  postBind(bind: Bind, signal: AbortSignal | undefined): Promise<RemoteRegion>;
}

interface Binding {
  qp: WindowBinder;
  slice: MemorySlice;
  /** Undefined until the bind has completed. */
  remote?: RemoteRegion;
}

function isBinder(value: unknown): value is WindowBinder {
  return value instanceof Resource && 'postBind' in value;
}

export class MemoryWindow extends HeldResource implements api.MemoryWindow {
  readonly type: 1 | 2;
  #binding: Binding | undefined;

  constructor(pd: ProtectionDomain, type: 1 | 2) {
    requireCapability(pd.context, `memoryWindowsType${type}`);
    const handle = pd.call('create a memory window', () =>
      native().createMemoryWindow(pd.handle, type),
    );
    super('memory window', pd);
    this.type = type;
    this.handle = handle;
  }

  get remote(): RemoteRegion | undefined {
    return this.#binding?.remote;
  }

  override toJSON(): Summary {
    return { ...super.toJSON(), type: this.type, lentBytes: this.remote?.length };
  }

  bind(
    through: api.QueuePair | { qp: api.QueuePair },
    slice: MemorySlice,
    access: api.RemoteAccess & WaitOptions,
  ): Promise<RemoteRegion> {
    return rejectingMisuse(() => {
      const qp = isBinder(through) ? through : (through as { qp?: unknown } | undefined)?.qp;
      if (!isBinder(qp)) throw wrongType('through', 'a connection or queue pair', through);
      const { signal: given, ...rights } = options('access', access, [...REMOTE_RIGHTS, 'signal']);
      const bits = accessBits(rights);
      const signal = liveSignal(given);
      this.#checkBind(qp, slice, rights);
      const binding: Binding = { qp, slice };
      const onBound = (): RemoteRegion => {
        const rkey = this.handle === 0 ? 0 : native().windowKey(this.handle);
        return (binding.remote = slice.remoteWith(rkey));
      };
      const bound = qp.postBind({ window: this, slice, access: bits, onBound }, signal);
      this.#binding = binding;
      slice.registration.windows.add(this);
      slice.lease?.block.addHold();
      qp.windows.add(this);
      bound.catch(() => this.#endBinding(binding));
      return bound;
    });
  }

  async revoke(waitOptions?: WaitOptions): Promise<void> {
    const signal = signalOf(waitOptions);
    const binding = this.#binding;
    if (binding === undefined) return;
    if (binding.remote === undefined) throw stateError('revoke', 'is still being bound');
    // The device's window is replaced. A local invalidate would need a working queue pair, and can
    // crash a driver if the peer's own invalidate has come first.
    const renewal = this.serially(async () => {
      if (this.#binding !== binding) return;
      await this.release();
      if (this.isOpen) this.handle = native().createMemoryWindow(this.pd.handle, this.type);
    }).catch((thrown) => {
      const error = this.explain(thrown, 'renew the memory window');
      this.destroy(error);
      throw error;
    });
    await abortable(renewal, signal);
  }

  /**
   * Releases the window without waiting for a bind, because a queue pair cannot be destroyed while
   * a window is bound to it.
   */
  async closeAheadOfQueuePair(): Promise<void> {
    this.startClosing(NEVER);
    await this.serially(() => this.release()).catch(ignore);
  }

  /** Called when the peer has revoked the window with a send. */
  onInvalidated(): void {
    this.#endBinding(this.#binding);
  }

  #checkBind(qp: WindowBinder, slice: MemorySlice, rights: api.RemoteAccess): void {
    if (!qp.isOpen) throw qp.closedError();
    this.assertUsable();
    if (this.#binding !== undefined || this.handle === 0) {
      throw stateError('bind', 'is already lent');
    }
    if (qp.pd !== this.pd) throw wrongValue('The window belongs to another protection domain.');
    if (qp.type === 'ud') throw wrongValue('A window cannot be bound through a UD queue pair.');
    qp.checkBind(slice);
    if (slice.length === 0) throw outOfRange('Cannot lend an empty slice.');
    const { windows, localWrite } = slice.registration.access;
    if (!windows) throw wrongValue('To lend a slice, give its region the access windows: true.');
    if (!localWrite && (rights.remoteWrite || rights.remoteAtomic)) {
      throw wrongValue('remoteWrite and remoteAtomic need a region with localWrite.');
    }
  }

  #endBinding(binding: Binding | undefined): void {
    if (binding === undefined || binding !== this.#binding) return;
    this.#binding = undefined;
    binding.slice.registration.windows.delete(this);
    binding.qp.windows.delete(this);
    binding.slice.lease?.block.dropHold();
  }

  protected override async release(): Promise<void> {
    const binding = this.#binding;
    await super.release().finally(() => this.#endBinding(binding));
  }
}

function stateError(call: string, state: string): RdmaError {
  return new RdmaError('ERR_RDMA_INVALID_STATE', `Cannot ${call} a window that ${state}.`, {
    hint: 'Await bind() and revoke() one after the other.',
  });
}
