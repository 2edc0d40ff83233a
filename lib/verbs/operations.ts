/** The promise-based data path of one queue pair. */
import { types } from 'node:util';
import { flag, options } from '../core/arguments';
import { RdmaError } from '../core/errors';
import { native } from '../core/native';
import { liveSignal, signalOf, type WaitOptions } from '../core/waiting';
import { Opcode, type Received } from './completion';
import { recycleWork, takeWork, type Work } from './ledger';
import { MemorySlice } from './memory-region';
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

/** Sets the work's memory from the caller's. Bytes that are to be copied are only measured. */
function setLocal(qp: QueuePair, work: Work, local: Local | Uint8Array): Uint8Array | undefined {
  const { opcode } = work;
  work.offset = 0;
  if (Array.isArray(local)) {
    const list = (extrasOf(work).list = qp.operands.list(opcode, local as MemorySlice[]));
    work.length = list.reduce((sum, slice) => sum + slice.length, 0);
    return undefined;
  }
  const copies = opcode === Opcode.SEND || opcode === Opcode.WRITE;
  if (copies && !(local instanceof MemorySlice) && types.isUint8Array(local)) {
    work.length = local.length;
    return local;
  }
  qp.operands.slice(opcode, local as MemorySlice);
  work.local = local as MemorySlice;
  work.length = work.local.length;
  return undefined;
}

function setOptions(qp: QueuePair, work: Work, given: SendOptions): AbortSignal | undefined {
  const keys = work.opcode === Opcode.READ ? READ_KEYS : SEND_KEYS;
  const { signal, immediate, fence, solicited } = options('options', given, keys);
  work.immediate = qp.operands.immediate(immediate);
  if (flag('fence', fence)) extrasOf(work).flags |= native().sendFlag.fence;
  if (flag('solicited', solicited)) extrasOf(work).flags |= native().sendFlag.solicited;
  return liveSignal(signal);
}

function abandon(work: Work, error: unknown): Promise<never> {
  work.extras = undefined;
  recycleWork(work);
  return Promise.reject(error as Error);
}

/** @internal A send, write or read. */
export function transmit(
  qp: QueuePair,
  opcode: number,
  local: Local | Uint8Array,
  remote: RemoteRegion | undefined,
  given: SendOptions | undefined,
): Promise<void> {
  const { sends, operands } = qp;
  const work = takeWork(opcode);
  let signal;
  try {
    work.immediate = -1;
    // Options first: reading them can run the caller's getters, which may close anything.
    if (given !== undefined) signal = setOptions(qp, work, given);
    if (!qp.isOpen) throw qp.closedError();
    const bytes = setLocal(qp, work, local);
    operands.size(work.length);
    if (opcode !== Opcode.SEND) {
      operands.remote(remote!, 0, work.length);
      work.remote = remote;
      work.remoteOffset = 0;
    }
    if (!sends.accepting) throw qp.notReadyError();
    if (opcode === Opcode.READ) qp.assertCanRead();
    if (bytes !== undefined || sends.size >= sends.depth) sends.assertRoom(bytes?.length ?? 0);
    if (bytes !== undefined) sends.copyInto(work, bytes);
  } catch (error) {
    return abandon(work, error);
  }
  const promise = promiseOf<void>(work);
  if (signal !== undefined) sends.watch(work, signal);
  sends.add(work);
  return promise;
}

/** @internal */
export function receive(qp: QueuePair, local: Local, given?: WaitOptions): Promise<Received> {
  const { receives } = qp;
  const work = takeWork(Opcode.RECV);
  let signal;
  try {
    if (given !== undefined) signal = signalOf(given);
    if (!qp.isOpen) throw qp.closedError();
    setLocal(qp, work, local);
    qp.operands.receiveSize(work.length);
    if (!receives.accepting) throw qp.closedError();
    if (receives.room === 0) {
      throw new RdmaError(
        'ERR_RDMA_QUEUE_FULL',
        `The receive queue is full: maxRecvWr is ${receives.depth}, and receives cannot wait.`,
        { hint: 'Await an earlier receive, or raise maxRecvWr.' },
      );
    }
  } catch (error) {
    return abandon(work, error);
  }
  const promise = promiseOf<Received>(work);
  if (signal !== undefined) receives.watch(work, signal);
  receives.add(work);
  return promise;
}
