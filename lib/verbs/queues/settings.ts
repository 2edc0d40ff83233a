import {
  integer,
  MAX_UINT32,
  oneOf,
  optionalInteger,
  options,
  wrongType,
  wrongValue,
} from '../../core/arguments';
import { Resource } from '../../core/resource';
import type {
  Capacity,
  PollingOptions,
  QueuePairOptions,
  QueuePairType,
  ReceiveBuffers,
  StandaloneQueuePairOptions,
} from '../api';
import { checkGid } from '../device/path';
import type { ProtectionDomain } from '../protection-domain';
import { checkPolling, CompletionQueue } from './completion-queue';
import { checkMessages } from './receive-pool';
import { SharedReceiveQueue } from './shared-receive-queue';

export const QUEUE_PAIR_TYPES: readonly QueuePairType[] = ['rc', 'uc', 'ud'];

/** Checked, complete, and no longer connected to the caller's object. */
export interface QueuePairSettings {
  type: QueuePairType;
  port?: number;
  sourceGid?: string;
  pkeyIndex?: number;
  qkey: number;
  capacity: Readonly<Capacity>;
  inlineIsDefault: boolean;
  polling: Required<PollingOptions>;
  pd?: ProtectionDomain;
  sendCq?: CompletionQueue;
  recvCq?: CompletionQueue;
  srq?: SharedReceiveQueue;
  messages?: ReceiveBuffers;
}

// Some drivers round a depth up to 2^k - 1, so 128 would take twice the memory. X722 NICs refuse
// more than 48 inline bytes.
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

export function checkQueuePairOptions(
  value: (QueuePairOptions & StandaloneQueuePairOptions) | undefined,
  use: 'standalone' | 'connection' | 'datagrams',
): Readonly<QueuePairSettings> {
  const given = options(use === 'standalone' ? 'options' : 'queuePair', value, [
    ...COMMON_KEYS,
    ...(use === 'standalone'
      ? (['signal', 'type', 'port', 'sourceAddress', 'pkeyIndex', 'qkey'] as const)
      : (['pd'] as const)),
  ]);
  const { pd, srq, messages, sourceAddress } = given;
  if (pd !== undefined && !isDomain(pd)) {
    throw wrongType('pd', 'a ProtectionDomain', pd);
  }
  const sendCq = checkCompletionQueue('sendCq', given.sendCq);
  const recvCq = checkCompletionQueue('recvCq', given.recvCq);
  if (sendCq && recvCq && (given.spin !== undefined || given.manual !== undefined)) {
    throw wrongValue('With sendCq and recvCq, pass spin or manual to createCompletionQueue().');
  }
  const settings = {
    type: use === 'datagrams' ? 'ud' : checkType(given.type),
    port: optionalInteger('port', given.port, 1, 255),
    sourceGid: sourceAddress === undefined ? undefined : checkGid('sourceAddress', sourceAddress),
    pkeyIndex: optionalInteger('pkeyIndex', given.pkeyIndex, 0, 0xffff),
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

/** The class imports this file, so `instanceof` cannot name it. */
function isDomain(value: unknown): value is ProtectionDomain {
  return value instanceof Resource && value.noun === 'protection domain';
}

function checkCompletionQueue(name: string, cq: unknown): CompletionQueue | undefined {
  if (cq === undefined || cq instanceof CompletionQueue) return cq;
  throw wrongType(name, 'a CompletionQueue', cq);
}

function withSharedReceives(settings: QueuePairSettings, srq: unknown): QueuePairSettings {
  if (!(srq instanceof SharedReceiveQueue)) throw wrongType('srq', 'a SharedReceiveQueue', srq);
  if ((settings.recvCq ?? srq.cq) !== srq.cq || settings.messages !== undefined) {
    throw wrongValue('With srq, pass cq and messages to createSharedReceiveQueue() instead.');
  }
  if (settings.type === 'ud')
    throw wrongValue('A UD queue pair cannot use a shared receive queue.');
  const capacity = Object.freeze({ ...settings.capacity, maxRecvWr: 0 });
  return { ...settings, capacity, srq, pd: settings.pd ?? srq.pd, recvCq: srq.cq };
}
