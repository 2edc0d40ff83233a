/**
 * The checks on the operands of the data path, which keep anything wrong from reaching the device.
 * Each check is short enough for V8 to inline, and leaves its error message to a function below.
 */
import { types } from 'node:util';
import {
  integer,
  isUint32,
  MAX_UINT32,
  outOfRange,
  subrange,
  wrongType,
  wrongValue,
} from '../../core/arguments';
import { RdmaError } from '../../core/errors';
import { formatBytes } from '../../core/format';
import { Opcode, type QueuePairType, type RemoteRegion } from '../api';
import { requireCapability } from '../device/capabilities';
import type { ProtectionDomain } from '../protection-domain';
import { HostMemory } from '../memory/host-memory';
import { MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';

/** The largest message of the verbs API. */
export const MAX_MESSAGE_BYTES = 2 ** 31;

const { SEND, READ, RECV } = Opcode;
/** The limits of a list that is copied. */
const MAX_JOINED_PARTS = 65536;
const MAX_JOINED_BYTES = 256 << 20;

export interface OperandLimits {
  type: QueuePairType;
  /** The size in bytes of the largest send, write or read. */
  maxBytes: number;
  maxSendSge: number;
  maxRecvSge: number;
}

/** Also returns false for a valid range that starts beyond 4 GiB, which needs the slower check. */
function fits(offset: number, length: number, total: number): boolean {
  return isUint32(offset) && offset + length <= total;
}

export function bytesOf(view: ArrayBufferView): Uint8Array {
  return types.isUint8Array(view)
    ? view
    : new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
}

/** In a ring of 4 KiB, a read takes 16 bytes, and 16 more for each segment, in units of 32 bytes. */
function readsInOnePage(segments: number): number {
  return Math.floor(4096 / (32 * Math.ceil((1 + Math.max(segments, 1)) / 2)));
}

function fills(opcode: number): boolean {
  return opcode === READ || opcode === RECV;
}

export class Operands {
  declare readonly pd: ProtectionDomain;
  declare readonly type: QueuePairType;
  declare readonly maxBytes: number;
  /** The most requests that the device may hold at once, whatever the depth of its send queue. */
  declare readonly maxPosted: number;
  /** How many reads the peer lets this side have outstanding. */
  initiatorDepth = 0;

  /**
   * The largest operation on the fast path, as a small integer, which V8 handles fastest. The value
   * is -1 for UD, so that no datagram takes that path.
   */
  declare private readonly maxUsualBytes: number;
  declare private readonly hasImmediateData: boolean;
  private readonly maxSegments: { send: number; read: number; recv: number };

  constructor(pd: ProtectionDomain, { type, maxBytes, maxSendSge, maxRecvSge }: OperandLimits) {
    this.pd = pd;
    this.type = type;
    this.maxBytes = maxBytes;
    this.maxUsualBytes = type === 'ud' ? -1 : Math.min(maxBytes, 2 ** 31 - 1) | 0;
    this.hasImmediateData = pd.context.capabilities.immediateData;
    this.initiatorDepth = type === 'rc' ? 1 : 0;
    const read = Math.min(maxSendSge, pd.context.limits.maxReadSge || maxSendSge);
    this.maxSegments = { send: maxSendSge, read, recv: maxRecvSge };
    this.maxPosted = pd.context.quirks.holdsOnePageOfReads ? readsInOnePage(read) : Infinity;
  }

  /**
   * Whether a `post*` call plainly obeys every rule below. The rules are repeated in this one
   * function for speed. After false, the separate checks either accept the call or say what is
   * wrong.
   */
  fitsFastPath(
    opcode: number,
    id: number,
    local: MemorySlice,
    offset: number,
    length: number,
    remote: RemoteRegion | undefined,
    remoteOffset: number,
    immediate: number | undefined,
  ): boolean {
    // An operand of the wrong type fails a comparison or throws. Testing each type costs far more.
    try {
      const memory = local.registration;
      if (memory.usableIn !== this.pd || local.lease !== undefined || id >>> 0 !== id) return false;
      if (memory.borrowed === true && memory.buffer.length === 0) return false;
      if (offset >>> 0 !== offset || length >>> 0 !== length) return false;
      if (offset + length > local.length || length > this.maxUsualBytes) return false;
      if (opcode === RECV) return memory.writable === true && memory.isDmaBuf === false;
      if (immediate !== undefined) {
        if (immediate >>> 0 !== immediate || this.hasImmediateData === false) return false;
      }
      if (opcode === SEND) return true;
      if (remote!.addressLow === undefined || remoteOffset >>> 0 !== remoteOffset) return false;
      if (remoteOffset + length > remote!.length) return false;
      return opcode !== READ || (memory.sinkHandle !== 0 && this.initiatorDepth > 0);
    } catch {
      return false;
    }
  }

  /** Checks an id, and returns the id as an int32. */
  id(id: number): number {
    return (isUint32(id) ? id : integer('id', id, 0, MAX_UINT32)) | 0;
  }

  slice(opcode: number, local: MemorySlice): Registration {
    // An internal property stands in for instanceof, which walks the prototype chain.
    const registration = local?.registration;
    if (registration?.usableIn !== this.pd) throw unusable(opcode, local);
    local.lease?.assertHeld();
    if (registration.borrowed === true || fills(opcode)) prepareMemory(opcode, local);
    return registration;
  }

  /**
   * Returns the slice to post in place of `local`. On iWARP, a read into a pool must not open the
   * whole pool to the peer.
   */
  placed(opcode: number, local: MemorySlice): MemorySlice {
    const block = opcode === READ ? local?.lease?.block : undefined;
    if (block === undefined || local.length === 0) return local;
    const memory = this.slice(RECV, local);
    return memory.needsReadSink ? local.inReadSink(block) : local;
  }

  /** Checks a range within a slice. The slice itself has already been checked. */
  range(local: MemorySlice, offset: number, length: number): void {
    if (!isUint32(length) || !fits(offset, length, local.length)) {
      checkLocalRange(local, offset, length);
    }
  }

  /** Checks a list, and returns a private copy of the list without its empty slices. */
  list(opcode: number, local: readonly MemorySlice[]): MemorySlice[] {
    const kind = opcode === RECV ? 'recv' : opcode === READ ? 'read' : 'send';
    const limit = this.maxSegments[kind];
    const { length } = local;
    if (length > limit) {
      const option = kind === 'recv' ? 'maxRecvSge' : 'maxSendSge';
      const byDevice = kind === 'read' && limit < this.maxSegments.send;
      const source = byDevice ? "the device's limit for a read" : option;
      throw outOfRange(`The list has ${length} slices, and ${source} is ${limit}.`);
    }
    const list = Array.from({ length }, (_, index) => this.placed(opcode, local[index]));
    for (const slice of list) this.slice(opcode, slice);
    const filled = list.filter((slice) => slice.length > 0);
    if (filled.length > 0 || opcode !== RECV) return filled;
    if (list.length === 0) throw outOfRange('A receive needs at least one slice.');
    return [list[0]];
  }

  /**
   * Joins a list into one buffer, if the list has unregistered memory or the queue pair takes no
   * lists. A fenced send cannot be copied, because the fence must wait for what a read puts in the
   * slice.
   */
  join(opcode: number, local: readonly unknown[], isFenced: boolean): Uint8Array | undefined {
    const parts = Array.from(
      { length: integer("The list's length", local.length, 0, MAX_JOINED_PARTS) },
      (_, index) => local[index],
    );
    const isGathered = parts.length < 2 || this.maxSegments.send > 1;
    if (isGathered && !parts.some((part) => ArrayBuffer.isView(part))) return undefined;
    const views = parts.map((part) => {
      if (ArrayBuffer.isView(part)) return bytesOf(part);
      if (this.slice(opcode, part as MemorySlice).isDmaBuf || isFenced) throw cannotCopy(isFenced);
      return (part as MemorySlice).buffer;
    });
    const bytes = views.reduce((sum, view) => sum + view.length, 0);
    if (bytes <= MAX_JOINED_BYTES) return Buffer.concat(views);
    throw outOfRange(
      `A list that is copied has at most ${formatBytes(MAX_JOINED_BYTES)}, not ${bytes}. Register its parts, and raise maxSendSge.`,
    );
  }

  size(bytes: number): void {
    if (bytes > this.maxBytes) throw tooLarge(this, bytes);
  }

  /** A receive may offer more room than any message needs, up to what verbs can express. */
  receiveSize(bytes: number): void {
    if (bytes <= MAX_MESSAGE_BYTES) return;
    throw outOfRange(`A receive takes at most ${formatBytes(MAX_MESSAGE_BYTES)}, not ${bytes}.`);
  }

  remote(remote: RemoteRegion | undefined, offset: number, length: number): void {
    if (this.type === 'ud' || remote?.addressLow === undefined) throw noRemote(this.type, remote);
    if (!fits(offset, length, remote.length)) {
      checkRemoteRange(remote, offset, length);
    }
  }

  assertCanRead(): void {
    if (this.initiatorDepth === 0) throw noReads(this.type);
  }

  immediate(value: number): void {
    if (!isUint32(value)) integer('immediate', value, 0, MAX_UINT32);
    if (this.hasImmediateData === false) requireCapability(this.pd.context, 'immediateData');
  }
}

function prepareMemory(opcode: number, { registration, length }: MemorySlice): void {
  if (registration.borrowed) registration.assertAttached();
  if (!fills(opcode)) return;
  if (!registration.writable) {
    throw wrongValue('A receive or read cannot fill a region that has localWrite: false.');
  }
  if (opcode === READ && registration.sinkHandle === 0 && length > 0)
    registration.prepareAsReadSink();
}

/** The slower checks of a range, which also accept a valid offset above 4 GiB. */
function checkLocalRange(local: MemorySlice, offset: number, length: number): void {
  subrange('the region', local.length, offset, integer('length', length, 0, MAX_MESSAGE_BYTES));
}

function checkRemoteRange(remote: RemoteRegion, offset: number, length: number): void {
  integer('remoteOffset', offset, 0, Number.MAX_SAFE_INTEGER);
  subrange('the remote region', remote.length, offset, length);
}

function unusable(opcode: number, local: unknown): Error {
  if (local instanceof MemorySlice) {
    if (!local.registration.isOpen) return local.registration.closedError();
    if (local.registration instanceof HostMemory) {
      return wrongValue("A channel's pool is for channels. For verbs, use pd.createPool().");
    }
    return wrongValue(
      'The region belongs to another protection domain than this queue pair. ' +
        'Allocate it from conn.pd, or share a domain with queuePair: { pd }.',
    );
  }
  if (!types.isUint8Array(local)) {
    const copied = fills(opcode) ? '' : ' a Buffer, a typed array, a DataView,';
    const error = wrongType(
      'local',
      `a region, a slice of one,${copied} or an array of those`,
      local,
    );
    error.message += ' The post calls, writeMany, readMany and bind take only a region or a slice.';
    return error;
  }
  const use = fills(opcode) ? 'a destination' : 'used by this call';
  return wrongValue(
    `A Uint8Array is not registered memory, so it cannot be ${use}. ` +
      'Pass a region from pd.allocate() or pd.register(), not its buffer.',
  );
}

function cannotCopy(isFenced: boolean): RangeError {
  const what = isFenced ? 'a slice behind a fence' : 'a dma-buf';
  return outOfRange(
    `This list would be copied, and ${what} cannot be. Pass only slices, and raise maxSendSge to their number.`,
  );
}

function tooLarge({ type, maxBytes }: Operands, bytes: number): RangeError {
  const limited = type === 'ud' ? 'UD queue pair' : 'device';
  return outOfRange(
    `One operation moves at most ${formatBytes(maxBytes)} on this ${limited}, not ${bytes}.`,
  );
}

function noRemote(type: QueuePairType, remote: unknown): Error {
  if (type === 'ud') return unsupportedBy(type, 'writes, reads or atomics');
  return wrongType('remote', 'a RemoteRegion', remote);
}

function noReads(type: QueuePairType): RdmaError {
  if (type !== 'rc') return unsupportedBy(type, 'reads or atomics');
  return new RdmaError('ERR_RDMA_UNSUPPORTED', 'This connection allows no reads or atomics.', {
    hint: "Its initiatorDepth and the peer's responderResources must both be above 0.",
  });
}

function unsupportedBy(type: QueuePairType, what: string): RdmaError {
  const message = `A ${type.toUpperCase()} queue pair has no ${what}.`;
  return new RdmaError('ERR_RDMA_UNSUPPORTED', message, { hint: 'Use an RC queue pair.' });
}
