/** Turns the calls of the data path into work for a queue pair's two queues. */
import { types } from 'node:util';
import { flag, integer, MAX_UINT32, options } from '../core/arguments';
import { RdmaError } from '../core/errors';
import { native } from '../core/native';
import { liveSignal, signalOf, type WaitOptions } from '../core/waiting';
import { Opcode, type Received } from './completion';
import { Request } from './ledger';
import type { MemorySlice } from './memory-region';
import type { Local } from './operands';
import type { QueuePair } from './queue-pair';
import type { RemoteRegion } from './remote-region';
import { extrasOf, promiseOf } from './work-queue';

export interface ReadOptions extends WaitOptions {
  /** Starts only when earlier reads and atomics have completed. */
  fence?: boolean;
}

export interface SendOptions extends ReadOptions {
  /** A uint32 that the peer gets with its receive completion. Not on iWARP. */
  immediate?: number;
  /** Marks the peer's completion as solicited. */
  solicited?: boolean;
}

const READ_KEYS = ['signal', 'fence'] as const;
const SEND_KEYS = [...READ_KEYS, 'immediate', 'solicited'] as const;

const { SEND, WRITE, READ, RECV } = Opcode;

/** Sets the request's memory from the caller's. Bytes that are to be copied are only measured. */
function setLocal(
  qp: QueuePair,
  request: Request,
  local: Local | Uint8Array,
): Uint8Array | undefined {
  const { opcode } = request;
  if (Array.isArray(local)) {
    const list = qp.operands.list(opcode, local as MemorySlice[]);
    if (list.length > 1) extrasOf(request).list = list;
    else request.local = list.at(0);
    request.length = list.reduce((sum, slice) => sum + slice.length, 0);
    return undefined;
  }
  if ((opcode === SEND || opcode === WRITE) && types.isUint8Array(local)) {
    request.length = local.length;
    return local;
  }
  qp.operands.slice(opcode, local as MemorySlice);
  request.local = local as MemorySlice;
  request.length = request.local.length;
  return undefined;
}

function setOptions(qp: QueuePair, request: Request, given: SendOptions): AbortSignal | undefined {
  const keys = request.opcode === READ ? READ_KEYS : SEND_KEYS;
  const { signal, immediate, fence, solicited } = options('options', given, keys);
  request.immediate = qp.operands.immediate(immediate);
  if (flag('fence', fence)) extrasOf(request).flags |= native().sendFlag.fence;
  if (flag('solicited', solicited)) extrasOf(request).flags |= native().sendFlag.solicited;
  return liveSignal(signal);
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
  const work =
    given === undefined ? sends.stagePlain(opcode, slice, 0, slice?.length, remote, 0) : undefined;
  if (work !== undefined) {
    const promise = promiseOf<void>(work);
    sends.commit();
    return promise;
  }
  try {
    return enqueue(qp, opcode, local, remote, given);
  } catch (error) {
    return Promise.reject(error as Error);
  }
}

function enqueue(
  qp: QueuePair,
  opcode: number,
  local: Local | Uint8Array,
  remote: RemoteRegion | undefined,
  given: SendOptions | undefined,
): Promise<void> {
  const { sends, operands } = qp;
  const request = new Request();
  request.opcode = opcode;
  // Options first: reading them can run the caller's getters, which may close anything.
  const signal = given === undefined ? undefined : setOptions(qp, request, given);
  if (!qp.isOpen) throw qp.closedError();
  const bytes = setLocal(qp, request, local);
  operands.size(request.length);
  if (opcode !== SEND) operands.remote((request.remote = remote)!, 0, request.length);
  if (!sends.accepting) throw qp.notReadyError();
  if (opcode === READ) operands.assertCanRead();
  sends.assertRoom(bytes?.length ?? 0);
  if (bytes !== undefined) sends.copyInto(request, bytes);
  const promise = promiseOf<void>(request);
  if (signal !== undefined) sends.watch(request, signal);
  sends.add(request);
  return promise;
}

/** @internal A `post*` call that is not plain, or finds the queue busy. Misuse throws. */
export function postInTurn(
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
  if (!sends.accepting) {
    if (qp.receives.accepting) throw qp.notReadyError();
    return false;
  }
  integer('id', id, 0, MAX_UINT32);
  operands.range(opcode, local, offset, length);
  if (opcode !== SEND) operands.remote(remote!, remoteOffset, length);
  if (opcode === READ) operands.assertCanRead();
  const checkedImmediate = operands.immediate(immediate);
  if (sends.size >= sends.depth) {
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
    sends.add(Object.assign(new Request(), fields, { immediate: checkedImmediate }));
  }
  return true;
}

/** @internal */
export function receive(qp: QueuePair, local: Local, given?: WaitOptions): Promise<Received> {
  const { receives } = qp;
  const request = new Request();
  request.opcode = RECV;
  let signal;
  try {
    if (given !== undefined) signal = signalOf(given);
    if (!qp.isOpen) throw qp.closedError();
    setLocal(qp, request, local);
    qp.operands.receiveSize(request.length);
    if (!receives.accepting) throw qp.closedError();
    if (receives.room === 0) {
      throw new RdmaError(
        'ERR_RDMA_QUEUE_FULL',
        `The receive queue is full: maxRecvWr is ${receives.depth}, and receives cannot wait.`,
        { hint: 'Await an earlier receive, or raise maxRecvWr.' },
      );
    }
  } catch (error) {
    return Promise.reject(error as Error);
  }
  const promise = promiseOf<Received>(request);
  if (signal !== undefined) receives.watch(request, signal);
  receives.add(request);
  return promise;
}
