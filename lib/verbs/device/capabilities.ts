import type { NativeDeviceAttributes } from '../../binding';
import { RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import type { Quirks } from '../../drivers/quirks';
import type { Capabilities } from '../api';

const NAMES: Record<keyof Capabilities, string> = {
  atomics: 'atomics',
  immediateData: 'immediate data',
  unreliable: 'UC or UD queue pairs, address handles or queue pairs joined by hand',
  unreliableConnected: 'UC queue pairs',
  unreliableDatagram: 'UD queue pairs',
  multicast: 'multicast',
  memoryWindowsType1: 'memory windows of type 1',
  memoryWindowsType2: 'memory windows of type 2',
  sharedReceiveQueues: 'shared receive queues',
  onDemandPaging: 'on-demand paging',
};

export function capabilitiesOf(
  limits: NativeDeviceAttributes,
  iwarp: boolean,
  quirks: Quirks,
): Readonly<Capabilities> {
  const { windowType1, windowType2 } = native().deviceFlag;
  const anyWindows =
    (limits.maxMw > 0 || quirks.omitsWindowLimit) && !quirks.advertisesMissingWindows;
  const hasWindows = (flag: number): boolean => anyWindows && (limits.capabilityFlags & flag) !== 0;
  const datagrams = !iwarp && !quirks.lacksUnreliableDatagram;
  return Object.freeze({
    atomics: limits.atomicCapability !== 0,
    immediateData: !iwarp || quirks.hasImmediateDataOnIwarp,
    unreliable: !iwarp,
    unreliableConnected: !iwarp && !quirks.lacksUnreliableConnected,
    unreliableDatagram: datagrams,
    multicast: datagrams && limits.maxMulticastGroups > 0,
    memoryWindowsType1: hasWindows(windowType1),
    memoryWindowsType2: hasWindows(windowType2),
    sharedReceiveQueues: limits.maxSrq > 0,
    onDemandPaging: limits.onDemandPaging && !quirks.misplacesOnDemandData,
  });
}

export function requireCapability(
  { name, capabilities }: { name: string; capabilities: Capabilities },
  key: keyof Capabilities,
): void {
  if (capabilities[key]) return;
  throw new RdmaError('ERR_RDMA_UNSUPPORTED', `${name} does not support ${NAMES[key]}.`, {
    hint: `Check capabilities.${key} beforehand.`,
  });
}
