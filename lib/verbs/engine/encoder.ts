/**
 * The only code that writes records for the addon. Sends go into their queue's ring. Receives and
 * lists are posted with no other code running in between, so all queues use the shared array.
 */
import type { Handle } from '../../binding';
import { Call, Control, ReceiveRecord, Segment, SendRecord, Shared } from '../../binding/layouts';
import { callNative, sharedArrays } from '../../binding/shared-arrays';
import { Opcode, type RemoteRegion } from '../api';
import type { MemorySlice } from '../memory/memory-region';
import type { Registration } from '../memory/registration';
import type { ReceiveWork } from './receive-work';
import type { SendWork, Variant } from './send-work';

const shared = sharedArrays();
const { READ, RECV } = Opcode;

/** How many segments the batch has in the room for lists. */
const batch = { listed: 0 };

/** Nearly every offset is small, and is spared the work on a high half. */
const enum Offset {
  MaxSmall = 0x7fff_ffff,
}

function highWord(offset: number): number {
  return offset <= Offset.MaxSmall ? 0 : (offset / 2 ** 32) | 0;
}

export function regionFor(opcode: number, registration: Registration): Handle {
  return opcode === READ ? registration.sinkHandle : registration.postHandle;
}

/**
 * An empty operation gets no segment, since some NICs read a length of 0 as 2 GiB. Each `|` spares
 * V8 a check for overflow, or a conversion by way of a double.
 */
export function encodeSend(
  words: Int32Array,
  at: number,
  control: number,
  id: number,
  region: Handle,
  offset: number,
  length: number,
  remote: RemoteRegion | undefined,
  remoteOffset: number,
): void {
  words[at] = length > 0 ? control | (1 << Control.SegmentsShift) : control;
  words[at | SendRecord.Id] = id | 0;
  words[at | SendRecord.Region] = region;
  words[at | SendRecord.OffsetLow] = offset | 0;
  words[at | SendRecord.Length] = length | 0;
  if (remote !== undefined) {
    words[at | SendRecord.AddressLow] = remote.addressLow;
    words[at | SendRecord.RemoteOffsetLow] = remoteOffset | 0;
    words[at | SendRecord.Rkey] = remote.key;
    words[at | SendRecord.AddressHigh] = remote.addressHigh;
  }
  if (offset > Offset.MaxSmall || remoteOffset > Offset.MaxSmall)
    encodeWide(words, at, offset, remoteOffset);
}

function encodeWide(words: Int32Array, at: number, offset: number, remoteOffset: number): void {
  words[at | SendRecord.Control] |= Control.Wide;
  words[at | SendRecord.OffsetHigh] = highWord(offset);
  words[at | SendRecord.RemoteOffsetHigh] = highWord(remoteOffset);
}

export function encodeImmediate(words: Int32Array, at: number, immediate: number): void {
  words[at | SendRecord.Immediate] = immediate | 0;
}

/** The segments of a list follow when its batch is posted. */
export function encodeWork(words: Int32Array, at: number, control: number, work: SendWork): void {
  const { registration, list, remote, variant } = work;
  const opcode = control & Control.OpcodeMask;
  const region = registration === undefined ? 0 : regionFor(opcode, registration);
  encodeSend(
    words,
    at,
    control,
    work.id,
    region,
    work.offset,
    work.length,
    remote,
    work.remoteOffset,
  );
  encodeImmediate(words, at, work.immediate);
  if (variant !== undefined) encodeVariant(words, at, variant);
  if (list === undefined) return;
  words[at + SendRecord.Control] += (list.length - 1) << Control.SegmentsShift;
}

function encodeLong(words: Int32Array, at: number, value: bigint): void {
  words[at] = Number(BigInt.asIntN(32, value));
  words[at + 1] = Number(value >> 32n);
}

function encodeVariant(words: Int32Array, at: number, variant: Variant): void {
  if (variant.target !== undefined) words[at + SendRecord.Target] = variant.target.handle;
  switch (variant.kind) {
    case 'atomic':
      encodeLong(words, at + SendRecord.Operand, variant.operand);
      encodeLong(words, at + SendRecord.Swap, variant.swap);
      break;
    case 'invalidate':
      words[at + SendRecord.Control] |= Control.WithInvalidate;
      words[at + SendRecord.Rkey] = variant.rkey;
      break;
    case 'bind':
      words[at + SendRecord.Operand] = variant.access;
      break;
    case 'datagram':
      words[at + SendRecord.Operand] = variant.qpNumber;
      words[at + SendRecord.Rkey] = variant.qkey;
  }
}

function encodeSegment(at: number, region: Handle, offset: number, length: number): void {
  const { words } = shared;
  words[at + Segment.Region] = region;
  words[at + Segment.OffsetLow] = offset | 0;
  words[at + Segment.Length] = length | 0;
  words[at + Segment.OffsetHigh] = highWord(offset);
}

function appendSegment(region: Handle, offset: number, length: number): void {
  encodeSegment(Shared.Segments + batch.listed++ * Segment.Words, region, offset, length);
}

/** Returns how many segments that was. */
export function appendList(opcode: number, list: readonly MemorySlice[]): number {
  for (const { registration, start, length } of list) {
    appendSegment(regionFor(opcode, registration), start, length);
  }
  return list.length;
}

/** The memory that takes what a device writes ahead of each datagram. */
export interface HeaderRoom {
  readonly memory: Registration;
  readonly bytesEach: number;
}

/** Writes the batch's receive number `index`, of one segment, and returns its first word. */
export function encodeReceive(
  index: number,
  work: ReceiveWork,
  region: Handle,
  offset: number,
  length: number,
): number {
  const { words } = shared;
  const at = (Shared.Receives + index * ReceiveRecord.Words) & Shared.IndexMask;
  words[at + ReceiveRecord.Slot] = work.slot;
  words[at + ReceiveRecord.Segments] = 1;
  words[at + ReceiveRecord.Generation] = work.generation;
  encodeSegment(at + ReceiveRecord.Segment, region, offset, length);
  return at;
}

/**
 * For a receive that has a header, a list or no room. Without `hasData` it gets no segment of its
 * own, as an empty send.
 */
export function encodeScatteredReceive(
  index: number,
  work: ReceiveWork,
  offset: number,
  list: readonly MemorySlice[] | undefined,
  headers: HeaderRoom | undefined,
  hasData: boolean,
): void {
  const segments: [region: Handle, offset: number, length: number][] = [];
  const { registration, length } = work;
  if (headers !== undefined) {
    segments.push([headers.memory.postHandle, work.header, headers.bytesEach]);
  }
  if (hasData && registration !== undefined)
    segments.push([registration.postHandle, offset, length]);
  const count = segments.length + (list?.length ?? 0);
  const at = encodeReceive(index, work, ...(segments[0] ?? [0, 0, 0]));
  shared.words[at + ReceiveRecord.Segments] = count;
  if (count < 2) return;
  for (const segment of segments) appendSegment(...segment);
  if (list !== undefined) appendList(RECV, list);
}

/** Posts `count` records of the queue pair's ring, as one chain. Returns 0, or a negated errno. */
export function postSends(qp: Handle, first: number, count: number): number {
  batch.listed = 0;
  shared.words[Call.First] = first;
  return callNative(shared.postSend, qp, count);
}

export function postReceives(queue: Handle, count: number): number {
  batch.listed = 0;
  return callNative(shared.postReceive, queue, count);
}
