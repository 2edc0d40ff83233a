/** What a completion says. The numbers are those of the verbs ABI, as in `ibv_wc`. */
import { nameOf } from '../binding';
import { RdmaError } from '../core/errors';
import type { Destination } from './datagrams';

export const Opcode = Object.freeze({
  SEND: 0,
  WRITE: 1,
  READ: 2,
  COMPARE_SWAP: 3,
  FETCH_ADD: 4,
  BIND: 5,
  RECV: 128,
  /** A receive consumed by a write with immediate data. */
  RECV_WRITE: 129,
});

export const Status = Object.freeze({
  SUCCESS: 0,
  LOC_LEN_ERR: 1,
  LOC_QP_OP_ERR: 2,
  LOC_PROT_ERR: 4,
  WR_FLUSH_ERR: 5,
  MW_BIND_ERR: 6,
  BAD_RESP_ERR: 7,
  LOC_ACCESS_ERR: 8,
  REM_INV_REQ_ERR: 9,
  REM_ACCESS_ERR: 10,
  REM_OP_ERR: 11,
  RETRY_EXC_ERR: 12,
  RNR_RETRY_EXC_ERR: 13,
  REM_ABORT_ERR: 16,
  FATAL_ERR: 19,
  RESP_TIMEOUT_ERR: 20,
  GENERAL_ERR: 21,
});

/** `immediate` is -1 if there is none. */
export type CompletionHandler = (
  id: number,
  status: number,
  byteLength: number,
  immediate: number,
  opcode: number,
) => void;

export interface Received {
  byteLength: number;
  immediate?: number;
  /** 'write' for a write with immediate data, whose bytes went to the region that it named. */
  kind: 'send' | 'write';
  /** On a UD queue pair: who sent it, ready to be the `to` of a reply. */
  sender?: Destination;
  /** The key of the window that this send has revoked. */
  invalidatedRkey?: number;
}

type Explanation = [what: string, hint: string];

const TOO_LARGE: Explanation = [
  'a length error: the message is larger than the receive posted for it',
  'Post receives as large as the largest message that the peer sends.',
];

const EXPLANATIONS: Partial<Record<keyof typeof Status, Explanation>> = {
  LOC_LEN_ERR: TOO_LARGE,
  LOC_QP_OP_ERR: ['a local queue pair error', 'Check that the device supports this operation.'],
  LOC_PROT_ERR: ['a local protection error', "Check the local region's access."],
  MW_BIND_ERR: ['a window bind error', "Check the window's state and its region's access."],
  REM_INV_REQ_ERR: [
    'a remote invalid request error',
    "A send may be larger than the peer's receive, or the peer may not allow this operation.",
  ],
  REM_ACCESS_ERR: [
    'a remote access error',
    "Check that the rkey and range are right, that the peer's region is still open and belongs to " +
      "this connection's protection domain, and that it grants this access.",
  ],
  REM_OP_ERR: ['a remote operation error', "A send may be larger than the peer's receive."],
  RETRY_EXC_ERR: [
    'no answer from the peer after every retry',
    'The peer is down or unreachable, or its queue pair has failed.',
  ],
  RNR_RETRY_EXC_ERR: [
    'no receive posted at the peer after every retry',
    'Post receives before the peer sends, or raise rnrRetryCount.',
  ],
};

/** `operation` describes the request, as in "read of 64 bytes". */
export function completionError(
  operation: string,
  opcode: number,
  status: number,
  vendorError: number,
): RdmaError {
  const name = nameOf(Status, status);
  // rxe fails a receive that is too small with one of these, rather than with LOC_LEN_ERR.
  const tooLarge =
    opcode === Opcode.RECV && (name === 'LOC_QP_OP_ERR' || name === 'REM_INV_REQ_ERR');
  const explanation = tooLarge ? TOO_LARGE : name && EXPLANATIONS[name];
  const [what, hint] = explanation ?? ['an error', 'See the kernel log.'];
  const codes = [name ? `IBV_WC_${name}` : `status ${status}`];
  if (vendorError !== 0) codes.push(`vendor error 0x${vendorError.toString(16)}`);
  const message = `The ${operation} failed with ${what} (${codes.join(', ')}).`;
  return new RdmaError('ERR_RDMA_COMPLETION', message, { status, hint });
}

export function flushedError(cause: Error): RdmaError {
  return new RdmaError(
    'ERR_RDMA_FLUSHED',
    `The operation was flushed, and may or may not have taken effect: ${cause.message}`,
    { status: Status.WR_FLUSH_ERR, cause },
  );
}
