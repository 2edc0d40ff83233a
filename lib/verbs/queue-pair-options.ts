import type { NativeCapacity } from '../binding';
import {
  integer,
  MAX_UINT32,
  oneOf,
  optionalInteger,
  options,
  wrongType,
  wrongValue,
} from '../core/arguments';
import type { WaitOptions } from '../core/waiting';
import { checkPolling, CompletionQueue, type PollingOptions } from './completion-queue';
import { checkMessages, type ReceiveBuffers } from './inbox';
import { checkGid } from './path';
import { ProtectionDomain } from './protection-domain';
import { SharedReceiveQueue } from './shared-receive-queue';

export interface Capacity {
  /** Sends, writes and reads on the device at once. Default 127. */
  maxSendWr: number;
  /** Receives posted at once. Default 127. */
  maxRecvWr: number;
  /** Slices in one gather list. Default 1. */
  maxSendSge: number;
  /** Slices in one scatter list. Default 1. */
  maxRecvSge: number;
  /** Messages up to this size travel inside their request. Default 48. */
  maxInlineData: number;
}

/** `spin` and `manual` apply to the completion queue that the library creates. */
export interface QueuePairOptions extends Partial<Capacity>, PollingOptions {
  /** Borrowed, as the queues are: they stay open when the queue pair closes. */
  pd?: ProtectionDomain;
  sendCq?: CompletionQueue;
  recvCq?: CompletionQueue;
  /** In place of receives of its own. It brings its domain and its completion queue. */
  srq?: SharedReceiveQueue;
  /** Buffers for `messages()`, posted as part of creation and so before the peer can send. */
  messages?: ReceiveBuffers;
}

export const QUEUE_PAIR_TYPES = ['rc', 'uc', 'ud'] as const;

/** Reliable connected, unreliable connected, or unreliable datagram. */
export type QueuePairType = (typeof QUEUE_PAIR_TYPES)[number];

export interface StandaloneQueuePairOptions extends Omit<QueuePairOptions, 'pd'>, WaitOptions {
  /** Default 'rc'. Capitals are accepted too. */
  type?: QueuePairType | Uppercase<QueuePairType>;
  /** Default: the first that is active. */
  port?: number;
  /** The local IP address or GID for `endpoint`. Default: on RoCE v2, IPv4 before IPv6. */
  sourceAddress?: string;
  /** The key that datagrams to a UD queue pair must carry. Default 0x11111111. */
  qkey?: number;
}

/** @internal Checked, complete, and no longer connected to the caller's object. */
export interface QueuePairSettings {
  type: QueuePairType;
  port?: number;
  sourceGid?: string;
  qkey: number;
  capacity: NativeCapacity;
  inlineIsDefault: boolean;
  polling: Required<PollingOptions>;
  pd?: ProtectionDomain;
  sendCq?: CompletionQueue;
  recvCq?: CompletionQueue;
  srq?: SharedReceiveQueue;
  messages?: ReceiveBuffers;
}

// rxe rounds a depth up to 2^k - 1, so 128 would take twice the memory. X722 NICs refuse more
// than 48 inline bytes.
const DEFAULTS: Capacity = {
  maxSendWr: 127,
  maxRecvWr: 127,
  maxSendSge: 1,
  maxRecvSge: 1,
  maxInlineData: 48,
};

export const DEFAULT_QKEY = 0x1111_1111;

export const CAPACITY_KEYS = Object.keys(DEFAULTS) as (keyof Capacity)[];
const COMMON_KEYS = [
  ...CAPACITY_KEYS,
  'sendCq',
  'recvCq',
  'srq',
  'messages',
  'spin',
  'manual',
] as const;

export function checkType(type: unknown = 'rc'): QueuePairType {
  return oneOf('type', typeof type === 'string' ? type.toLowerCase() : type, QUEUE_PAIR_TYPES);
}

/** The device's own limits are applied later, when it is known. */
export function checkCapacity(given: Partial<Capacity>): Readonly<Capacity> {
  const checked = { ...DEFAULTS };
  for (const key of CAPACITY_KEYS) {
    const value = given[key];
    if (value === undefined) continue;
    checked[key] = integer(key, value, key === 'maxInlineData' ? 0 : 1, 2 ** 31 - 1);
  }
  return Object.freeze(checked);
}

/** @internal */
export function checkQueuePairOptions(
  value: (QueuePairOptions & StandaloneQueuePairOptions) | undefined,
  use: 'standalone' | 'connection',
): Readonly<QueuePairSettings> {
  const given = options(use === 'standalone' ? 'options' : 'queuePair', value, [
    ...COMMON_KEYS,
    ...(use === 'standalone'
      ? (['signal', 'type', 'port', 'sourceAddress', 'qkey'] as const)
      : (['pd'] as const)),
  ]);
  const { pd, sendCq, recvCq, srq, messages, sourceAddress } = given;
  if (pd !== undefined && !(pd instanceof ProtectionDomain)) {
    throw wrongType('pd', 'a ProtectionDomain', pd);
  }
  for (const [name, cq] of Object.entries({ sendCq, recvCq })) {
    if (cq === undefined || cq instanceof CompletionQueue) continue;
    throw wrongType(name, 'a CompletionQueue', cq);
  }
  if (sendCq && recvCq && (given.spin !== undefined || given.manual !== undefined)) {
    throw wrongValue('With sendCq and recvCq, pass spin or manual to createCompletionQueue().');
  }
  const settings = {
    type: checkType(given.type),
    port: optionalInteger('port', given.port, 1, 255),
    sourceGid: sourceAddress === undefined ? undefined : checkGid('sourceAddress', sourceAddress),
    qkey: optionalInteger('qkey', given.qkey, 0, MAX_UINT32) ?? DEFAULT_QKEY,
    capacity: checkCapacity(given),
    inlineIsDefault: given.maxInlineData === undefined,
    polling: checkPolling(given),
    pd,
    sendCq,
    recvCq,
    messages: checkMessages(messages),
  };
  return Object.freeze(srq === undefined ? settings : withSharedReceives(settings, srq));
}

function withSharedReceives(
  settings: QueuePairSettings,
  srq: SharedReceiveQueue,
): QueuePairSettings {
  if (!(srq instanceof SharedReceiveQueue)) throw wrongType('srq', 'a SharedReceiveQueue', srq);
  if ((settings.recvCq ?? srq.cq) !== srq.cq || settings.messages !== undefined) {
    throw wrongValue('With srq, pass cq and messages to createSharedReceiveQueue() instead.');
  }
  if (settings.type === 'ud')
    throw wrongValue('A UD queue pair cannot use a shared receive queue.');
  const capacity = Object.freeze({ ...settings.capacity, maxRecvWr: 0 });
  return { ...settings, capacity, srq, pd: settings.pd ?? srq.pd, recvCq: srq.cq };
}
