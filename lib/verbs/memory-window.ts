import { options, outOfRange, wrongType, wrongValue } from '../core/arguments';
import { ignore, RdmaError } from '../core/errors';
import { native } from '../core/native';
import type { WaitOptions } from '../core/waiting';
import { requireCapability } from './capabilities';
import { Opcode } from './completion';
import { HeldResource } from './held-resource';
import type { Request } from './ledger';
import type { MemorySlice } from './memory-region';
import { rejectingMisuse, startRequest, submit } from './operations';
import type { ProtectionDomain } from './protection-domain';
import type { RemoteAccess } from './qp-attributes';
import { QueuePair } from './queue-pair';
import { accessBits, REMOTE_RIGHTS } from './registration';
import { RemoteRegion } from './remote-region';
import { sharedArrays } from './shared-arrays';
import { extrasOf } from './work-queue';

const shared = sharedArrays();

interface Loan {
  qp: QueuePair;
  slice: MemorySlice;
  /** Undefined until the bind has completed. */
  remote?: RemoteRegion;
}

/** Lends a peer one slice of a region, under a key of its own that can be revoked. */
export class MemoryWindow extends HeldResource {
  /** Type 2 serves only the queue pair that bound it, and that peer can invalidate it with a send. */
  readonly type: 1 | 2;
  #loan: Loan | undefined;

  /** @internal */
  constructor(pd: ProtectionDomain, type: 1 | 2) {
    requireCapability(pd.context, `memoryWindowsType${type}`);
    const handle = pd.call('create a memory window', () =>
      native().createMemoryWindow(pd.handle, type),
    );
    super('memory window', pd);
    this.type = type;
    this.handle = handle;
  }

  /** What is lent, if anything. */
  get remote(): RemoteRegion | undefined {
    return this.#loan?.remote;
  }

  /**
   * Lends `slice`, whose region needs the access `windows: true`, and gives what to tell the peer.
   * While it is lent, the window closes with that region and with that queue pair.
   */
  bind(
    through: QueuePair | { qp: QueuePair },
    slice: MemorySlice,
    access: RemoteAccess & WaitOptions,
  ): Promise<RemoteRegion> {
    return rejectingMisuse(() => {
      const qp = through instanceof QueuePair ? through : through?.qp;
      if (!(qp instanceof QueuePair))
        throw wrongType('through', 'a connection or queue pair', through);
      const { signal: given, ...rights } = options('access', access, [...REMOTE_RIGHTS, 'signal']);
      const bits = accessBits(rights);
      const { request, signal } = startRequest(qp, Opcode.BIND, { signal: given });
      this.#checkBind(qp, slice, rights);
      const loan: Loan = { qp, slice };
      this.#asBind(request, slice, bits);
      extrasOf(request).result = () => {
        const rkey = this.handle === 0 ? 0 : native().windowKey(this.handle);
        loan.remote = new RemoteRegion({ ...slice.remote, rkey });
        return loan.remote;
      };
      const bound = submit<RemoteRegion>(qp, request, signal);
      this.#lend(loan);
      bound.catch(() => this.#endLoan(loan));
      return bound;
    });
  }

  /** Once this settles, the key that was lent opens nothing. The window can then be bound again. */
  async revoke(): Promise<void> {
    const loan = this.#loan;
    if (loan === undefined) return;
    if (loan.remote === undefined) throw stateError('revoke', 'is still being bound');
    // The device's window is replaced. A local invalidate would need a working queue pair, and rxe
    // follows a NULL pointer in the kernel if the peer's own invalidate has come first.
    await this.inTurn(async () => {
      if (this.#loan !== loan) return;
      await this.release();
      if (this.isOpen) this.handle = native().createMemoryWindow(this.pd.handle, this.type);
    }).catch((thrown) => {
      const error = this.explain(thrown, 'renew the memory window');
      this.destroy(error);
      throw error;
    });
  }

  /** @internal Closes it without waiting for a bind: a queue pair cannot go while a window is bound. */
  async takeBack(): Promise<void> {
    this.startClosing(Infinity);
    await this.inTurn(() => this.release()).catch(ignore);
  }

  /** @internal The peer has sent it back with a send-with-invalidate. */
  onInvalidated(): void {
    this.#endLoan(this.#loan);
  }

  #checkBind(qp: QueuePair, slice: MemorySlice, rights: RemoteAccess): void {
    this.assertUsable();
    if (this.#loan !== undefined || this.handle === 0) throw stateError('bind', 'is already lent');
    if (qp.pd !== this.pd) throw wrongValue('The window belongs to another protection domain.');
    if (qp.type === 'ud') throw wrongValue('A window cannot be bound through a UD queue pair.');
    qp.operands.slice(Opcode.BIND, slice);
    if (slice.length === 0) throw outOfRange('Cannot lend an empty slice.');
    qp.operands.size(slice.length);
    const { windows, localWrite } = slice.registration.access;
    if (!windows) throw wrongValue('To lend a slice, give its region the access windows: true.');
    if (!localWrite && (rights.remoteWrite || rights.remoteAtomic)) {
      throw wrongValue('remoteWrite and remoteAtomic need a region with localWrite.');
    }
  }

  #asBind(request: Request, slice: MemorySlice, access: number): void {
    request.local = slice;
    request.length = slice.length;
    const extras = extrasOf(request);
    extras.held = this;
    extras.encode = (at) => {
      const { words, request: layout, opcodes } = shared;
      words[at + layout.target] = this.handle;
      words[at + layout.operand] = access;
      return opcodes.bind;
    };
  }

  #lend(loan: Loan): void {
    this.#loan = loan;
    loan.slice.registration.windows.add(this);
    loan.qp.lenders.add(this);
  }

  #endLoan(loan: Loan | undefined): void {
    if (loan === undefined || loan !== this.#loan) return;
    this.#loan = undefined;
    loan.slice.registration.windows.delete(this);
    loan.qp.lenders.delete(this);
  }

  /** @internal */
  protected override async release(): Promise<void> {
    const loan = this.#loan;
    await super.release().finally(() => this.#endLoan(loan));
  }
}

function stateError(call: string, state: string): RdmaError {
  return new RdmaError('ERR_RDMA_INVALID_STATE', `Cannot ${call} a window that ${state}.`, {
    hint: 'Await bind() and revoke() in turn.',
  });
}
