/** `query` and `modify`. The kernel decides what is allowed; the tables here only explain. */
import { nameOf, type NativePath, type NativeQpAttributes } from '../../binding';
import { integer, MAX_UINT32, oneOf, options, outOfRange } from '../../core/arguments';
import { errno, RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import type { DeviceState, Path, QueuePairAttributes, QueuePairType, Transport } from '../api';
import { mtuInBytes } from '../device/device';
import { checkPartition } from '../device/partitions';
import { checkPath, nativePath, noRouteError } from '../device/path';
import { accessBits, REMOTE_RIGHTS } from '../memory/access';
import type { Lifecycle } from './lifecycle';

type Attribute = keyof QueuePairAttributes;

const MAXIMA = {
  pkeyIndex: 0xffff,
  qkey: MAX_UINT32,
  remoteQpNumber: 0xff_ffff,
  receivePsn: 0xff_ffff,
  sendPsn: 0xff_ffff,
  responderResources: 255,
  initiatorDepth: 255,
  rnrTimer: 31,
  ackTimeout: 31,
  retryCount: 7,
  rnrRetryCount: 7,
};
const NUMBERS = Object.keys(MAXIMA) as (keyof typeof MAXIMA)[];

/** For each type, the attributes that a transition needs, and after the bar those it allows. */
const TRANSITIONS: Record<string, Record<QueuePairType, string> | undefined> = {
  'init to init': { rc: '| pkeyIndex access', uc: '| pkeyIndex access', ud: '| pkeyIndex qkey' },
  'init to rtr': {
    rc: 'path mtu remoteQpNumber receivePsn responderResources rnrTimer | access pkeyIndex',
    uc: 'path mtu remoteQpNumber receivePsn | access pkeyIndex',
    ud: '| pkeyIndex qkey',
  },
  'rtr to rts': {
    rc: 'sendPsn ackTimeout retryCount rnrRetryCount initiatorDepth | access rnrTimer',
    uc: 'sendPsn | access',
    ud: 'sendPsn | qkey',
  },
  'rts to rts': { rc: '| access rnrTimer', uc: '| access', ud: '| qkey' },
  'rts to sqd': { rc: '|', uc: '|', ud: '|' },
  'sqd to rts': { rc: '| access rnrTimer', uc: '| access', ud: '| qkey' },
  'sqd to sqd': {
    rc: '| path access pkeyIndex rnrTimer ackTimeout retryCount rnrRetryCount initiatorDepth responderResources',
    uc: '| path access pkeyIndex',
    ud: '| pkeyIndex qkey',
  },
};

function explainRefusal(type: QueuePairType, transition: string, given: string[]): string {
  const rule = TRANSITIONS[transition]?.[type];
  if (rule === undefined) return 'There is no such transition. The order is init, rtr, rts.';
  const [needed, allowed] = rule.split('|').map((names) => names.split(' ').filter(Boolean));
  const missing = needed.filter((name) => !given.includes(name));
  const surplus = given.filter((name) => !['state', ...needed, ...allowed].includes(name));
  const faults = [
    ...(missing.length > 0 ? [`It needs ${missing.join(', ')}.`] : []),
    ...(surplus.length > 0 ? [`It does not take ${surplus.join(', ')}.`] : []),
  ];
  return (
    faults.join(' ') ||
    'The right attributes were given, so check their values against context.query().'
  );
}

function toNative(qp: Lifecycle, given: Partial<QueuePairAttributes>): NativeQpAttributes {
  const addon = native();
  const change: { -readonly [Key in keyof NativeQpAttributes]: NativeQpAttributes[Key] } = {};
  for (const key of NUMBERS) {
    if (given[key] !== undefined) change[key] = integer(key, given[key], 0, MAXIMA[key]);
  }
  checkPartition(qp.pd.context, qp.port, change.pkeyIndex);
  if (given.state !== undefined) {
    change.state =
      addon.qpState[oneOf('state', given.state, Object.keys(addon.qpState) as DeviceState[])];
  }
  if (given.mtu !== undefined) {
    change.mtu = Math.log2(integer('mtu', given.mtu, 256, 4096) / mtuInBytes(0));
    if (!Number.isInteger(change.mtu))
      throw outOfRange(`mtu must be a power of two, but is ${given.mtu}.`);
    // Some drivers accept it, and then drop every full packet.
    const { mtu } = qp.pd.context.queryPort(qp.port);
    if (given.mtu > mtu) {
      throw outOfRange(
        `mtu is ${given.mtu}, and the MTU of port ${qp.port} of ${qp.pd.context.name} is ${mtu}.`,
      );
    }
  }
  if (given.access !== undefined) {
    const rights = options('access', given.access, REMOTE_RIGHTS);
    change.access = accessBits(rights);
  }
  if (given.path !== undefined)
    change.path = nativePath(qp.pd.context.queryPort(qp.port), checkPath(given.path));
  return change;
}

/** Throws at once on misuse. The promise gives the device's answer. */
export function modifyQueuePair(
  qp: Lifecycle,
  attributes: Partial<QueuePairAttributes>,
): Promise<void> {
  const given = {
    ...options('attributes', attributes, ['state', 'access', 'path', 'mtu', ...NUMBERS]),
  };
  qp.assertUsable();
  const change = toNative(qp, given);
  qp.assertUsable(); // The getters of a path could have closed it.
  if (given.state === 'error') {
    qp.destroy();
    return qp.close();
  }
  if (given.state === 'reset' || (given.state !== undefined && qp.isLinked)) {
    throw new RdmaError(
      'ERR_RDMA_INVALID_STATE',
      `Cannot move this queue pair to the state ${given.state}.`,
      {
        hint: qp.isLinked
          ? 'Its connection manages its state.'
          : 'A reset would drop posted work in silence. Create a new queue pair.',
      },
    );
  }
  return qp
    .serially(() => native().modifyQueuePair(qp.handle, change))
    .then(
      () => {
        if (given.initiatorDepth !== undefined && qp.type === 'rc')
          qp.setInitiatorDepth(given.initiatorDepth);
        if (given.state === 'rts') qp.advanceTo('connected');
      },
      (thrown: RdmaError) => {
        throw refusal(qp, given, thrown);
      },
    );
}

function refusal(qp: Lifecycle, given: Partial<QueuePairAttributes>, thrown: RdmaError): Error {
  if (!qp.isOpen) return qp.closedError();
  const details = { errno: thrown.errno, syscall: thrown.syscall };
  const unreachable = noRouteError(thrown, given.path);
  if (unreachable !== undefined) return unreachable;
  if (thrown.errno !== errno.EINVAL) return qp.explain(thrown, 'modify the queue pair');
  const from = queryQueuePair(qp).state;
  const transition = `${from} to ${given.state ?? from}`;
  const names = Object.keys(given).filter((key) => given[key as Attribute] !== undefined);
  return new RdmaError(
    'ERR_RDMA_INVALID_STATE',
    `The device refused to move the ${qp.type} queue pair from ${transition}.`,
    {
      ...details,
      hint: explainRefusal(qp.type, transition, names),
    },
  );
}

/** Without the port and the index of the source GID, which the queue pair decides. */
export function publicPath(path: NativePath, transport: Transport): Path {
  const { gid, serviceLevel, trafficClass, hopLimit, staticRate } = path;
  // Ethernet has no LIDs, so there the specification leaves these undefined.
  const { lid, pathBits } = transport === 'roce' ? { lid: 0, pathBits: 0 } : path;
  return { gid, lid, serviceLevel, trafficClass, hopLimit, staticRate, pathBits };
}

export function queryQueuePair(qp: Lifecycle): QueuePairAttributes {
  const addon = native();
  const found = qp.call('query the queue pair', () => addon.queryQueuePair(qp.handle));
  return {
    ...(Object.fromEntries(NUMBERS.map((key) => [key, found[key]])) as typeof MAXIMA),
    state: nameOf(addon.qpState, found.state) ?? 'error',
    mtu: found.mtu === 0 ? 0 : mtuInBytes(found.mtu),
    access: Object.fromEntries(
      REMOTE_RIGHTS.map((key) => [key, (found.access & addon.access[key]) !== 0]),
    ),
    path: publicPath(found.path, qp.pd.context.ports[qp.port - 1].transport),
  };
}
