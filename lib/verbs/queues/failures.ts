/** The wording of the ways in which a queue pair ends. */
import { RdmaError } from '../../core/errors';
import { plural } from '../../core/format';
import type { QueuePairEventType } from '../api';

const FATAL_EVENTS: Partial<Record<QueuePairEventType, string>> = {
  qpFatal: 'The device reported a fatal error on the queue pair.',
  qpRequestError: 'The peer made an invalid request, such as a send that no receive could hold.',
  qpAccessError: 'An access to a memory region was refused: its rkey, range or rights were wrong.',
};

/** Undefined for an event that the queue pair survives. */
export function fatalEventError(type: QueuePairEventType): RdmaError | undefined {
  const message = FATAL_EVENTS[type];
  const hint = "The peer's own error may say more. Connect again to go on.";
  return message === undefined ? undefined : new RdmaError('ERR_RDMA_QP_FAILED', message, { hint });
}

export function unexplainedFlushError(): RdmaError {
  const message = 'The queue pair entered its error state, and the device gave no reason.';
  return new RdmaError('ERR_RDMA_QP_FAILED', message, {
    hint: "An invalid access by the peer can do that, and the peer's own error would then say so.",
  });
}

export function linkFaultError(
  { code, message, hint, status }: RdmaError,
  fault: string,
): RdmaError {
  const observed = hint === undefined ? message : message.slice(0, -hint.length - 1);
  return new RdmaError(code, `${observed} ${fault}`, {
    status,
    hint: 'Check its interface and cable, then connect again.',
  });
}

export function closeTimeoutError(operations: number, timeout: number): RdmaError {
  const message = `${plural(operations, 'operation')} had not completed ${timeout} ms after close().`;
  const hint = 'The peer may be slow or gone, or have posted no receives. close() takes a timeout.';
  return new RdmaError('ERR_RDMA_TIMEOUT', message, { hint });
}

export function droppedWorkError(operations: number): RdmaError {
  const message = `The queue pair was closed with ${plural(operations, 'operation')} outstanding.`;
  const hint = 'close() waits for sends once it is connected. destroy() never does.';
  return new RdmaError('ERR_RDMA_CLOSED', message, { hint });
}

export function overrunError(count: number): RdmaError {
  const message =
    `The connection ended when more than the ${plural(count, 'receive buffer')} had been filled, ` +
    'so later messages may be lost: on iWARP, one that finds no receive ends the connection.';
  const hint = 'Keep the peer within count unread messages, or raise count.';
  return new RdmaError('ERR_RDMA_QUEUE_FULL', message, { hint });
}

export function notConnectedError(): RdmaError {
  return new RdmaError('ERR_RDMA_NOT_CONNECTED', 'Cannot send before connecting.', {
    hint: 'Call connect() or accept() first. Only receives can be posted before that.',
  });
}
