/** Turns the calls of the data path into work for a queue pair's two queues. */
import { types } from 'node:util';
import { flag, integer, MAX_UINT32, options, wrongType, wrongValue } from '../core/arguments';
import { RdmaError } from '../core/errors';
import { native } from '../core/native';
import { liveSignal, signalOf, type WaitOptions } from '../core/waiting';
import { requireCapability } from './capabilities';
import { Opcode, type Received } from './completion';
import type { Destination } from './datagrams';
import { Request } from './ledger';
import type { MemorySlice } from './memory-region';
import { isUint32, type Local, type Operands } from './operands';
import type { QueuePair } from './queue-pair';
import type { ReceiveQueue } from './receive-queue';
import { RemoteRegion } from './remote-region';
import { sharedArrays } from './shared-arrays';
import { extrasOf, newOutcome, promiseOf } from './work-queue';

export interface ReadOptions extends WaitOptions {
  /** Starts only when earlier reads and atomics have completed. */
  fence?: boolean;
}

export interface WriteOptions extends ReadOptions {
  /** A uint32 that the peer gets with its receive completion. Not on iWARP. */
  immediate?: number;
  /** Marks the peer's completion as solicited. */
  solicited?: boolean;
}

export interface SendOptions extends WriteOptions {
  /** A type 2 window that the peer lent, which is revoked as this message arrives. */
  invalidate?: RemoteRegion;
  /** For a UD queue pair. Default: the peer given to `connect()`. */
  to?: Destination;
}

const shared = sharedArrays();

const READ_KEYS = ['signal', 'fence'] as const;
const WRITE_KEYS = [...READ_KEYS, 'immediate', 'solicited'] as const;
const SEND_KEYS = [...WRITE_KEYS, 'invalidate', 'to'] as const;

const { SEND, WRITE, READ, RECV } = Opcode;

/** Sets the request's memory from the caller's. Bytes that are to be copied are only measured. */
function setLocal(
  operands: Operands,
  request: Request,
  local: Local | Uint8Array,
): Uint8Array | undefined {
  const { opcode } = request;
  if (Array.isArray(local)) {
    const list = operands.list(opcode, local as MemorySlice[]);
    if (list.length > 1) extrasOf(request).list = list;
    else request.local = list.at(0);
    request.length = list.reduce((sum, slice) => sum + slice.length, 0);
    return undefined;
  }
  if ((opcode === SEND || opcode === WRITE) && types.isUint8Array(local)) {
    request.length = local.length;
    return local;
  }
  operands.slice(opcode, local as MemorySlice);
  request.local = local as MemorySlice;
  request.length = request.local.length;
  return undefined;
}

/** @internal For calls that promise a result, and so report misuse through it. */
export function rejectingMisuse<T>(start: () => Promise<T>): Promise<T> {
  try {
    return start();
  } catch (error) {
    return Promise.reject(error as Error);
  }
}

/** @internal Options come first: reading them can run the caller's getters, which may close anything. */
export function startRequest(
  qp: QueuePair,
  opcode: number,
  value: SendOptions | undefined,
): { request: Request; signal: AbortSignal | undefined; to: Destination | undefined } {
  const request = new Request();
  request.opcode = opcode;
  const keys = opcode === SEND ? SEND_KEYS : opcode === WRITE ? WRITE_KEYS : READ_KEYS;
  const { signal, immediate, fence, solicited, invalidate, to } = options('options', value, keys);
  request.immediate = qp.operands.immediate(immediate);
  if (flag('fence', fence)) extrasOf(request).flags |= native().sendFlag.fence;
  if (flag('solicited', solicited)) extrasOf(request).flags |= native().sendFlag.solicited;
  if (invalidate !== undefined) setInvalidate(qp, request, invalidate);
  if (to !== undefined && qp.type !== 'ud')
    throw wrongValue('Only a UD queue pair takes the option to.');
  const started = { request, signal: liveSignal(signal), to };
  if (!qp.isOpen) throw qp.closedError();
  return started;
}

function setInvalidate(qp: QueuePair, request: Request, window: RemoteRegion): void {
  if (!(window instanceof RemoteRegion)) throw wrongType('invalidate', 'a RemoteRegion', window);
  if (request.immediate >= 0 || qp.type !== 'rc') {
    throw wrongValue('invalidate needs an RC queue pair, and cannot go with immediate data.');
  }
  requireCapability(qp.pd.context, 'memoryWindowsType2');
  extrasOf(request).encode = (at) => {
    shared.words[at + shared.request.rkey] = window.rkey;
    return shared.opcodes.sendWithInvalidate;
  };
}

/** @internal Queues a checked request, with a copy of `bytes` as its data if there are any. */
export function submit<T>(
  qp: QueuePair,
  request: Request,
  signal: AbortSignal | undefined,
  bytes?: Uint8Array,
): Promise<T> {
  const { sends } = qp;
  if (!sends.accepting) throw qp.notReadyError();
  sends.assertRoom(bytes?.length ?? 0);
  if (bytes !== undefined) sends.copyInto(request, bytes);
  const promise = promiseOf<T>(request);
  if (signal !== undefined) sends.watch(request, signal);
  sends.add(request);
  return promise;
}

/** @internal A send, write or read. */
export function transmit(
  qp: QueuePair,
  opcode: number,
  local: Local | Uint8Array,
  remote: RemoteRegion | undefined,
  given: SendOptions | undefined,
): Promise<void> {
  const { sends } = qp;
  const slice = local as MemorySlice;
  if (given === undefined && slice?.registration !== undefined) {
    const outcome = newOutcome();
    const promise = outcome.promise as Promise<void>;
    if (sends.streak.add(opcode, 0, slice, 0, slice.length, remote, 0, outcome)) return promise;
    const work = sends.stagePlain(opcode, slice, 0, slice.length, remote, 0);
    if (work !== undefined) {
      work.outcome = outcome;
      sends.commit();
      return promise;
    }
  }
  return enqueue(qp, opcode, local, remote, given);
}

function enqueue(
  qp: QueuePair,
  opcode: number,
  local: Local | Uint8Array,
  remote: RemoteRegion | undefined,
  given: SendOptions | undefined,
): Promise<void> {
  return rejectingMisuse(() => {
    const { operands } = qp;
    const { request, signal, to } = startRequest(qp, opcode, given);
    if (opcode === SEND) qp.router?.route(request, to);
    const bytes = setLocal(operands, request, local);
    operands.size(request.length);
    if (opcode !== SEND) operands.remote((request.remote = remote)!, 0, request.length);
    if (opcode === READ) operands.assertCanRead();
    return submit(qp, request, signal, bytes);
  });
}

/** @internal A `post*` call that joins no streak. Misuse throws. */
export function postAlone(
  qp: QueuePair,
  opcode: number,
  id: number,
  local: MemorySlice,
  offset: number,
  length: number,
  remote: RemoteRegion | undefined,
  remoteOffset: number,
  immediate: number | undefined,
): boolean {
  const { sends, operands } = qp;
  const plain = immediate === undefined && isUint32(id);
  const staged = plain && sends.stagePlain(opcode, local, offset, length, remote, remoteOffset);
  if (staged) {
    staged.id = id | 0;
    sends.commit();
    return true;
  }
  if (!sends.accepting) {
    if (qp.receives.accepting) throw qp.notReadyError();
    return false;
  }
  integer('id', id, 0, MAX_UINT32);
  operands.range(opcode, local, offset, length);
  if (opcode !== SEND) operands.remote(remote!, remoteOffset, length);
  if (opcode === READ) operands.assertCanRead();
  const checkedImmediate = operands.immediate(immediate);
  if (sends.isFull) {
    sends.owesDrain = true;
    return false;
  }
  const work = sends.stageChecked(
    opcode,
    local,
    offset,
    length,
    remote,
    remoteOffset,
    checkedImmediate,
  );
  if (work !== undefined) {
    work.id = id | 0;
    sends.commit();
  } else {
    const fields = { opcode, id: id | 0, local, offset, length, remote, remoteOffset };
    const request = Object.assign(new Request(), fields, { immediate: checkedImmediate });
    qp.router?.route(request);
    sends.add(request);
  }
  return true;
}

/** @internal A queue pair, or a shared receive queue. */
export interface Receiver {
  readonly receives: ReceiveQueue;
  readonly operands: Operands;
  closedError(): Error;
}

function assertHasOwnReceives({ receives }: Receiver): void {
  if (receives.depth > 0) return;
  throw wrongValue('This queue pair draws on a shared receive queue. Post receives to that.');
}

/** @internal */
export function receive(owner: Receiver, local: Local, given?: WaitOptions): Promise<Received> {
  return rejectingMisuse(() => {
    const { receives, operands } = owner;
    const request = new Request();
    request.opcode = RECV;
    const signal = given === undefined ? undefined : signalOf(given);
    if (!receives.accepting) throw owner.closedError();
    assertHasOwnReceives(owner);
    setLocal(operands, request, local);
    operands.receiveSize(request.length);
    if (!receives.accepting) throw owner.closedError(); // A list's getters could have closed it.
    if (receives.room === 0) {
      throw new RdmaError(
        'ERR_RDMA_QUEUE_FULL',
        `The receive queue is full: maxRecvWr is ${receives.depth}, and receives cannot wait.`,
        { hint: 'Await an earlier receive, or raise maxRecvWr.' },
      );
    }
    const promise = promiseOf<Received>(request);
    if (signal !== undefined) receives.watch(request, signal);
    receives.add(request);
    return promise;
  });
}

/** @internal */
export function postReceive(
  owner: Receiver,
  id: number,
  local: MemorySlice,
  offset: number,
  length: number,
): boolean {
  const { receives, operands } = owner;
  if (!receives.accepting) return false;
  if (!isUint32(id)) integer('id', id, 0, MAX_UINT32);
  operands.range(RECV, local, offset, length);
  operands.receiveSize(length);
  if (receives.room === 0) {
    assertHasOwnReceives(owner);
    return false;
  }
  receives.stage(id, local, offset, length);
  receives.post();
  return true;
}
