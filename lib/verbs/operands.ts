/** Checks the operands of the data path, so that nothing wrong reaches the device. */
import { types } from 'node:util';
import {
  integer,
  MAX_UINT32,
  outOfRange,
  subrange,
  wrongType,
  wrongValue,
} from '../core/arguments';
import { RdmaError } from '../core/errors';
import { formatBytes } from '../core/format';
import { requireCapability } from './capabilities';
import { Opcode } from './completion';
import { MemorySlice } from './memory-region';
import type { ProtectionDomain } from './protection-domain';
import type { QueuePairType } from './queue-pair-options';
import { RemoteRegion } from './remote-region';

/** A region, a slice, or a scatter/gather list of those. */
export type Local = MemorySlice | readonly MemorySlice[];

/** The largest message of the verbs API. */
const MAX_MESSAGE_BYTES = 2 ** 31;

const { READ } = Opcode;

export function isUint32(value: unknown): value is number {
  return typeof value === 'number' && value >>> 0 === value;
}

const fills = (opcode: number): boolean => opcode === READ || opcode === Opcode.RECV;

/** The rules of one queue pair. Each check is quick when it passes, and explains when it fails. */
export class Operands {
  /** How many reads the peer lets it have outstanding. */
  initiatorDepth: number;
  readonly maxBytes: number;

  readonly #pd: ProtectionDomain;
  readonly #maxSegments: { send: number; read: number; recv: number };
  readonly #type: QueuePairType;

  constructor(
    pd: ProtectionDomain,
    type: QueuePairType,
    port: number,
    maxSendSge: number,
    maxRecvSge: number,
  ) {
    const { ports, limits } = pd.context;
    this.#pd = pd;
    // Some drivers report -1 or 0 for "no limit".
    const { mtu, maxMessageSize } = ports[port - 1];
    this.maxBytes = type === 'ud' ? mtu : Math.min(maxMessageSize || Infinity, MAX_MESSAGE_BYTES);
    this.#type = type;
    this.initiatorDepth = type === 'rc' ? 1 : 0;
    const read = Math.min(maxSendSge, limits.maxReadSge || maxSendSge);
    this.#maxSegments = { send: maxSendSge, read, recv: maxRecvSge };
  }

  assertCanRead(): void {
    if (this.initiatorDepth > 0) return;
    if (this.#type !== 'rc') throw unsupportedBy(this.#type, 'reads or atomics');
    throw new RdmaError('ERR_RDMA_UNSUPPORTED', 'This connection allows no reads or atomics.', {
      hint: "Its initiatorDepth and the peer's responderResources must both be above 0.",
    });
  }

  /** For the `post*` calls. */
  range(opcode: number, local: MemorySlice, offset: number, length: number): void {
    this.slice(opcode, local);
    const quick = isUint32(offset) && isUint32(length) && offset + length <= local.length;
    if (!quick) {
      subrange('the region', local.length, offset, integer('length', length, 0, MAX_MESSAGE_BYTES));
    }
    if (opcode !== Opcode.RECV) this.size(length);
  }

  slice(opcode: number, local: MemorySlice): void {
    if (!(local instanceof MemorySlice)) throw notRegistered(opcode, local);
    const { registration } = local;
    if (registration.usableIn !== this.#pd) {
      throw registration.isOpen
        ? wrongValue(
            'The region belongs to another protection domain than this queue pair. ' +
              'Allocate it from conn.pd, or share a domain with queuePair: { pd }.',
          )
        : registration.closedError();
    }
    if (registration.borrowed && registration.buffer.length === 0) throw detached(local);
    if (!fills(opcode)) return;
    if (!registration.writable) {
      throw wrongValue('A receive or read cannot fill a region that has localWrite: false.');
    }
    if (opcode === READ && registration.sinkHandle === 0) registration.prepareAsReadSink();
  }

  /** Returns a private copy, without the empty slices. */
  list(opcode: number, local: readonly MemorySlice[]): MemorySlice[] {
    const kind = opcode === Opcode.RECV ? 'recv' : opcode === READ ? 'read' : 'send';
    const limit = this.#maxSegments[kind];
    if (local.length > limit) {
      const option = kind === 'recv' ? 'maxRecvSge' : 'maxSendSge';
      const byDevice = kind === 'read' && limit < this.#maxSegments.send;
      const source = byDevice ? "the device's limit for a read" : option;
      throw outOfRange(`The list has ${local.length} slices, and ${source} is ${limit}.`);
    }
    const list = Array.from({ length: local.length }, (_, index) => local[index]);
    for (const slice of list) this.slice(opcode, slice);
    const filled = list.filter((slice) => slice.length > 0);
    if (filled.length > 0 || opcode !== Opcode.RECV) return filled;
    if (list.length === 0) throw outOfRange('A receive needs at least one slice.');
    return [list[0]];
  }

  size(bytes: number): void {
    if (bytes <= this.maxBytes) return;
    throw outOfRange(
      `One operation moves at most ${formatBytes(this.maxBytes)} on this ${this.#type === 'ud' ? 'UD queue pair' : 'device'}, not ${bytes}.`,
    );
  }

  /** A receive may offer more room than any message needs, up to what verbs can express. */
  receiveSize(bytes: number): void {
    if (bytes <= MAX_MESSAGE_BYTES) return;
    throw outOfRange(`A receive takes at most ${formatBytes(MAX_MESSAGE_BYTES)}, not ${bytes}.`);
  }

  remote(remote: RemoteRegion, offset: number, length: number): void {
    if (this.#type === 'ud') throw unsupportedBy('ud', 'writes, reads or atomics');
    if (!(remote instanceof RemoteRegion)) throw wrongType('remote', 'a RemoteRegion', remote);
    if (isUint32(offset) && offset + length <= remote.length) return;
    integer('remoteOffset', offset, 0, Number.MAX_SAFE_INTEGER);
    subrange('the remote region', remote.length, offset, length);
  }

  /** Returns -1 for none. */
  immediate(value: number | undefined): number {
    if (value === undefined) return -1;
    if (!isUint32(value)) integer('immediate', value, 0, MAX_UINT32);
    requireCapability(this.#pd.context, 'immediateData');
    return value;
  }
}

function unsupportedBy(type: QueuePairType, what: string): RdmaError {
  const message = `A ${type.toUpperCase()} queue pair has no ${what}.`;
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message, { hint: 'Use an RC queue pair.' });
}

function notRegistered(opcode: number, local: unknown): TypeError {
  if (!types.isUint8Array(local)) return wrongType('local', 'a region or a slice of one', local);
  const use = fills(opcode) ? 'a destination' : 'part of a list or of a post call';
  return wrongValue(
    `A Uint8Array is not registered memory, so it cannot be ${use}. ` +
      'Pass a region from pd.allocate() or pd.register(), not its buffer.',
  );
}

/** The memory may be freed at any moment, so the device must lose it too. */
function detached({ registration }: MemorySlice): TypeError {
  const error = wrongValue(
    'The buffer of this region was detached by a transfer, so the region is now closed. ' +
      'Do not transfer a registered buffer, or use pd.allocate().',
  );
  registration.destroy(error);
  return error;
}
