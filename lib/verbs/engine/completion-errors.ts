/** The error messages for operations that failed. */
import { nameOf } from '../../binding';
import { RdmaError } from '../../core/errors';
import { plural } from '../../core/format';
import type { Quirks } from '../../drivers/quirks';
import { Opcode, Status } from '../api';
import type { Completion } from './completion';

export interface Described {
  opcode: number;
  length: number;
  remote?: { address: bigint; rkey: number };
  name?: string;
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
    'The peer may be down or unreachable, or its queue pair may have failed.',
  ],
  RNR_RETRY_EXC_ERR: [
    'no receive posted at the peer after every retry',
    'Post receives before the peer sends, or raise rnrRetryCount.',
  ],
};

/** Describes an operation, as in "read of 64 bytes at address 0x1000 with rkey 0x2a". */
export function describeWork({ opcode, length, remote, name }: Described): string {
  if (name !== undefined) return name;
  const kind =
    opcode === Opcode.RECV ? 'receive' : nameOf(Opcode, opcode)!.toLowerCase().replace('_', '-');
  const operation = `${kind} of ${plural(length, 'byte')}`;
  if (remote === undefined) return operation;
  const address = remote.address.toString(16);
  return `${operation} at address 0x${address} with rkey 0x${remote.rkey.toString(16)}`;
}

export function completionError(
  work: Described,
  { status, vendorError }: Completion,
  quirks: Quirks,
): RdmaError {
  const name = nameOf(Status, status);
  const tooLarge =
    quirks.misreportsShortReceive &&
    work.opcode === Opcode.RECV &&
    (name === 'LOC_QP_OP_ERR' || name === 'REM_INV_REQ_ERR');
  const explanation = tooLarge ? TOO_LARGE : name && EXPLANATIONS[name];
  const [what, hint] = explanation ?? ['an error', 'See the kernel log.'];
  const codes = [name ? `IBV_WC_${name}` : `status ${status}`];
  if (vendorError !== 0) codes.push(`vendor error 0x${vendorError.toString(16)}`);
  const message = `The ${describeWork(work)} failed with ${what} (${codes.join(', ')}).`;
  return new RdmaError('ERR_RDMA_COMPLETION', message, { status, hint });
}

export function flushedError(cause: Error): RdmaError {
  return new RdmaError(
    'ERR_RDMA_FLUSHED',
    `The operation was flushed, and may or may not have taken effect: ${cause.message}`,
    { status: Status.WR_FLUSH_ERR, cause },
  );
}
