import { outOfRange, uint64, wrongType } from '../core/arguments';
import { requireCapability } from './capabilities';
import { Opcode } from './completion';
import { type ReadOptions, rejectingMisuse, startRequest, submit } from './operations';
import type { QueuePair } from './queue-pair';
import type { RemoteRegion } from './remote-region';
import { sharedArrays } from './shared-arrays';
import { extrasOf } from './work-queue';

const shared = sharedArrays();
const WORD = new Uint8Array(8);

/** A negative value stands for its two's complement, so that adding -1n counts down. */
function operandOf(name: string, value: unknown): bigint {
  if (typeof value !== 'bigint') throw wrongType(name, 'a bigint', value);
  return uint64(name, value < 0n && value >= -(2n ** 63n) ? BigInt.asUintN(64, value) : value);
}

/** The device writes the earlier value to a word of the copy ring. */
function atomic(
  qp: QueuePair,
  opcode: number,
  remote: RemoteRegion,
  operand: bigint,
  swap: bigint,
  options: ReadOptions | undefined,
): Promise<bigint> {
  const { request, signal } = startRequest(qp, opcode, options);
  requireCapability(qp.pd.context, 'atomics');
  qp.operands.remote(remote, 0, WORD.length);
  if (remote.address % 8n !== 0n) {
    throw outOfRange(
      `An atomic needs an address that is a multiple of 8, not 0x${remote.address.toString(16)}.`,
    );
  }
  qp.operands.assertCanRead();
  request.remote = remote;
  request.length = WORD.length;
  const extras = extrasOf(request);
  extras.encode = (at) => {
    const { longs, request: layout, opcodes } = shared;
    longs[(at + layout.operand) >> 1] = operand;
    longs[(at + layout.swap) >> 1] = swap;
    return opcode === Opcode.FETCH_ADD ? opcodes.fetchAdd : opcodes.compareSwap;
  };
  extras.result = () => request.local!.buffer.readBigUInt64LE(request.offset);
  return submit(qp, request, signal, WORD);
}

/** @internal */
export function fetchAdd(
  qp: QueuePair,
  remote: RemoteRegion,
  amount: bigint,
  options?: ReadOptions,
): Promise<bigint> {
  return rejectingMisuse(() =>
    atomic(qp, Opcode.FETCH_ADD, remote, operandOf('amount', amount), 0n, options),
  );
}

/** @internal */
export function compareSwap(
  qp: QueuePair,
  remote: RemoteRegion,
  expected: bigint,
  desired: bigint,
  options?: ReadOptions,
): Promise<bigint> {
  return rejectingMisuse(() =>
    atomic(
      qp,
      Opcode.COMPARE_SWAP,
      remote,
      operandOf('expected', expected),
      operandOf('desired', desired),
      options,
    ),
  );
}
