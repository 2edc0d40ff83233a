/**
 * The only code that writes requests into the shared array. A batch is encoded and posted with no
 * other code running in between, so all queues use the same room.
 */
import type { Handle } from '../../binding';
import { callNative, sharedArrays } from '../../binding/shared-arrays';
import { Opcode, type RemoteRegion } from '../api';
import type { Registration } from '../memory/registration';
import type { Work, WorkDetails } from './work';

const shared = sharedArrays();
const { SEND, READ, FETCH_ADD } = Opcode;

/** How many segments the batch has in the room for lists. */
const batch = { listed: 0 };

/** Writes the `wr_id` of the batch's request number `index`, and returns its first word. */
function begin(index: number, work: Work): number {
  const { words, request, indexMask } = shared;
  const at = (request.start + index * request.stride) & indexMask;
  words[at + request.slot] = work.slot;
  words[at + request.generation] = work.generation;
  return at;
}

function encodeSegment(at: number, region: Handle, offset: number, length: number): void {
  const { words, doubles, segment } = shared;
  words[at + segment.region] = region;
  words[at + segment.length] = length;
  doubles[(at + segment.offset) >> 1] = offset;
}

function plainOpcode(opcode: number): number {
  const { opcodes } = shared;
  return opcode === SEND ? opcodes.send : opcode === READ ? opcodes.read : opcodes.write;
}

function regionFor(opcode: number, registration: Registration): Handle {
  return opcode === READ ? registration.sinkHandle : registration.postHandle;
}

function appendSegment(region: Handle, offset: number, length: number): void {
  const { start, stride } = shared.segment;
  encodeSegment(start + batch.listed++ * stride, region, offset, length);
}

/** Returns how many segments that was. */
function appendList({ opcode, details }: Work): number {
  for (const { registration, start, length } of details!.list!) {
    appendSegment(regionFor(opcode, registration), start, length);
  }
  return details!.list!.length;
}

export function encodeSend(index: number, work: Work): void {
  const { words, doubles, request, opcodes, shift } = shared;
  const { opcode, registration, length, remote, immediate } = work;
  const at = begin(index, work);
  let control = plainOpcode(opcode);
  if (immediate >= 0) {
    control = opcode === SEND ? opcodes.sendWithImmediate : opcodes.writeWithImmediate;
    words[at + request.immediate] = immediate;
  }
  // An empty operation gets no segment, since some NICs read a length of 0 as 2 GiB.
  if (registration !== undefined && length > 0) {
    control |= 1 << shift.segments;
    encodeSegment(at + request.segment, regionFor(opcode, registration), work.offset, length);
  }
  if (remote !== undefined) {
    words[at + request.rkey] = remote.key;
    words[at + request.addressLow] = remote.addressLow;
    words[at + request.addressHigh] = remote.addressHigh;
  }
  doubles[(at + request.remoteOffset) >> 1] = work.remoteOffset;
  words[at + request.control] =
    work.details === undefined ? control : encodeDetails(at, work, work.details, control);
}

/** Returns the request's control word, given that of a plain request. */
function encodeDetails(at: number, work: Work, details: WorkDetails, plain: number): number {
  const { words, longs, request, opcodes, shift, sendFlag } = shared;
  const { variant } = details;
  let opcode = plain & ((1 << shift.flags) - 1);
  if (variant?.target !== undefined) words[at + request.target] = variant.target.handle;
  switch (variant?.kind) {
    case 'atomic':
      opcode = work.opcode === FETCH_ADD ? opcodes.fetchAdd : opcodes.compareSwap;
      longs[(at + request.operand) >> 1] = variant.operand;
      longs[(at + request.swap) >> 1] = variant.swap;
      break;
    case 'invalidate':
      opcode = opcodes.sendWithInvalidate;
      words[at + request.rkey] = variant.rkey;
      break;
    case 'bind':
      opcode = opcodes.bind;
      words[at + request.operand] = variant.access;
      break;
    case 'datagram':
      words[at + request.operand] = variant.qpNumber;
      words[at + request.rkey] = variant.qkey;
  }
  const flags = (details.fence ? sendFlag.fence : 0) | (details.solicited ? sendFlag.solicited : 0);
  const segments = details.list === undefined ? plain >> shift.segments : appendList(work);
  return opcode | (flags << shift.flags) | (segments << shift.segments);
}

/** Writes what the operations in a streak's ring share. */
export function encodeStreak(
  ring: number,
  generation: number,
  opcode: number,
  registration: Registration,
  remote: RemoteRegion | undefined,
): void {
  const { words, streak } = shared;
  const at = streak.start + ring * streak.stride;
  words[at + streak.generation] = generation;
  words[at + streak.opcode] = plainOpcode(opcode);
  words[at + streak.region] = regionFor(opcode, registration);
  if (remote === undefined) return;
  words[at + streak.rkey] = remote.key;
  words[at + streak.addressLow] = remote.addressLow;
  words[at + streak.addressHigh] = remote.addressHigh;
}

/** `entries` is the word at which the ring's entries begin. */
export function encodeStreakEntry(
  entries: number,
  index: number,
  id: number,
  offset: number,
  length: number,
  remoteOffset: number,
): void {
  const { words, entry, indexMask } = shared;
  const at = (entries + index * entry.stride) & indexMask;
  words[at + entry.id] = id;
  words[at + entry.offset] = offset;
  words[at + entry.length] = length;
  words[at + entry.remoteOffset] = remoteOffset;
}

/** The memory that takes what a device writes ahead of each datagram. */
export interface HeaderRoom {
  readonly memory: Registration;
  readonly bytesEach: number;
}

/** An empty receive gets no segment, as an empty send, unless the driver `needsSegment`. */
export function encodeReceive(
  index: number,
  work: Work,
  headers: HeaderRoom | undefined,
  needsSegment: boolean,
): void {
  const { words, request, shift } = shared;
  const { registration, offset, length } = work;
  const at = begin(index, work);
  const only = at + request.segment;
  const hasData = length > 0 || needsSegment;
  let segments = 0;
  if (headers !== undefined) {
    const { memory, bytesEach } = headers;
    if (hasData) appendSegment(memory.postHandle, work.header, bytesEach);
    else encodeSegment(only, memory.postHandle, work.header, bytesEach);
    segments++;
  }
  if (hasData) {
    if (registration === undefined) segments += appendList(work);
    else if (segments++ > 0) appendSegment(registration.postHandle, offset, length);
    else encodeSegment(only, registration.postHandle, offset, length);
  }
  words[at + request.control] = segments << shift.segments;
}

/** Posts the `count` requests that were encoded, as one chain. Returns 0, or a negated errno. */
export function postSends(qp: Handle, count: number): number {
  batch.listed = 0;
  return callNative(shared.postSend, qp, count);
}

export function postStreak(qp: Handle, ring: number, first: number, count: number): number {
  const { words, call } = shared;
  words[call.streak] = ring;
  words[call.first] = first;
  return callNative(shared.postStreak, qp, count);
}

export function postReceives(queue: Handle, count: number): number {
  batch.listed = 0;
  return callNative(shared.postReceive, queue, count);
}
