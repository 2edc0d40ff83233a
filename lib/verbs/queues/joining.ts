/** Joins two queue pairs by hand, from what each side has told the other. */
import { randomInt } from 'node:crypto';
import {
  integer,
  MAX_UINT32,
  oneOf,
  optionalInteger,
  options,
  outOfRange,
  wrongType,
  wrongValue,
} from '../../core/arguments';
import { RdmaError } from '../../core/errors';
import { abortable, liveSignal } from '../../core/waiting';
import type { Endpoint, JoinOptions } from '../api';
import { requireCapability } from '../device/capabilities';
import { checkGid, chooseGid, NO_GID } from '../device/path';
import { modifyQueuePair } from './attributes';
import type { DatagramRouter } from './datagrams';
import type { Lifecycle } from './lifecycle';
import { QUEUE_PAIR_TYPES } from './settings';

const MAX_24_BITS = 0xff_ffff;
export const DEFAULT_READ_DEPTH = 16;
/** Some drivers take 7 as forever, and would never report a dead peer. */
export const DEFAULT_RETRY_COUNT = 6;
/** 0.64 ms. The connection manager's own choice is 655 ms for every receive posted late. */
export const RNR_TIMER = 12;

export function endpointOf(qp: Lifecycle, sourceGid: string | undefined, qkey: number): Endpoint {
  const { context } = qp.pd;
  requireCapability(context, 'unreliable');
  const port = context.queryPort(qp.port);
  return Object.freeze({
    version: 1,
    type: qp.type,
    qpNumber: qp.number,
    // Random, so that a late packet for an earlier queue pair with this number is out of sequence.
    psn: randomInt(MAX_24_BITS),
    gid: chooseGid(port, sourceGid)?.gid ?? NO_GID,
    lid: port.lid,
    mtu: port.mtu,
    responderResources: Math.min(DEFAULT_READ_DEPTH, context.limits.maxResponderResources),
    ...(qp.type === 'ud' ? { qkey } : {}),
  });
}

export function checkEndpoint(peer: Endpoint): Endpoint {
  if (typeof peer !== 'object' || peer === null)
    throw wrongType('peer', "a queue pair's endpoint", peer);
  if (integer('peer.version', peer.version, 1, MAX_UINT32) !== 1) {
    throw outOfRange(
      `The peer's endpoint has version ${String(peer.version)}, and this release reads version 1.`,
    );
  }
  return {
    version: 1,
    type: oneOf('peer.type', peer.type, QUEUE_PAIR_TYPES),
    qpNumber: integer('peer.qpNumber', peer.qpNumber, 0, MAX_24_BITS),
    psn: integer('peer.psn', peer.psn, 0, MAX_24_BITS),
    gid: checkGid('peer.gid', peer.gid),
    lid: integer('peer.lid', peer.lid, 0, 0xffff),
    mtu: integer('peer.mtu', peer.mtu, 256, 65536),
    responderResources: integer('peer.responderResources', peer.responderResources, 0, 255),
    qkey: optionalInteger('peer.qkey', peer.qkey, 0, MAX_UINT32),
  };
}

export async function join(
  qp: Lifecycle & { readonly endpoint: Endpoint },
  router: DatagramRouter | undefined,
  given: Endpoint,
  joinOptions?: JoinOptions,
): Promise<void> {
  const peer = checkEndpoint(given);
  const { signal, retryCount, rnrRetryCount, ackTimeout, ...route } = options(
    'options',
    joinOptions,
    [
      'signal',
      'retryCount',
      'rnrRetryCount',
      'ackTimeout',
      'serviceLevel',
      'trafficClass',
      'hopLimit',
      'staticRate',
    ],
  );
  const timing = {
    retryCount: optionalInteger('retryCount', retryCount, 0, 7) ?? DEFAULT_RETRY_COUNT,
    rnrRetryCount: optionalInteger('rnrRetryCount', rnrRetryCount, 0, 7) ?? 7,
    ackTimeout: optionalInteger('ackTimeout', ackTimeout, 0, 31) ?? 17,
  };
  liveSignal(signal);
  qp.assertUsable();
  if (peer.type !== qp.type)
    throw wrongValue(`Cannot join a queue pair of type ${qp.type} to one of type ${peer.type}.`);
  const own = qp.endpoint;
  if (router !== undefined) {
    const to = { ...route, gid: peer.gid, lid: peer.lid, qpNumber: peer.qpNumber, qkey: peer.qkey };
    await abortable(router.addressOf(to).ready, signal);
    router.defaultDestination = to;
    return;
  }
  if (qp.state !== 'init' || qp.isLinked) {
    throw new RdmaError(
      'ERR_RDMA_INVALID_STATE',
      `Cannot connect() a queue pair that is ${qp.isLinked ? 'part of a connection' : qp.state}.`,
      {
        hint: 'Call it once, on a queue pair from pd.createQueuePair().',
      },
    );
  }
  const reliable = qp.type === 'rc';
  const initiatorDepth = Math.min(peer.responderResources, qp.pd.context.limits.maxInitiatorDepth);
  const readyToReceive = modifyQueuePair(qp, {
    state: 'rtr',
    path: {
      ...route,
      gid: peer.gid,
      lid: peer.lid,
      sourceGid: own.gid === NO_GID ? undefined : own.gid,
    },
    mtu: Math.min(own.mtu, peer.mtu),
    remoteQpNumber: peer.qpNumber,
    receivePsn: peer.psn,
    ...(reliable ? { responderResources: own.responderResources, rnrTimer: RNR_TIMER } : {}),
  });
  qp.advanceTo('connecting');
  const rts = {
    state: 'rts',
    sendPsn: own.psn,
    ...(reliable ? { ...timing, initiatorDepth } : {}),
  } as const;
  try {
    await abortable(
      readyToReceive.then(() => modifyQueuePair(qp, rts)),
      signal,
    );
  } catch (error) {
    qp.destroy(error as Error);
    await qp.closed;
    throw error;
  }
}
