import type { NativeDeviceAttributes } from '../../binding';
import { RdmaError } from '../../core/errors';
import { native } from '../../core/native';
import type { Capabilities } from '../api';

const NAMES: Record<keyof Capabilities, string> = {
  atomics: 'atomics',
  immediateData: 'immediate data',
  unreliable: 'UC or UD queue pairs, address handles or queue pairs joined by hand',
  multicast: 'multicast',
  memoryWindowsType1: 'memory windows of type 1',
  memoryWindowsType2: 'memory windows of type 2',
  sharedReceiveQueues: 'shared receive queues',
  onDemandPaging: 'on-demand paging',
};

export function capabilitiesOf(
  limits: NativeDeviceAttributes,
  iwarp: boolean,
): Readonly<Capabilities> {
  const { windowType1, windowType2 } = native().deviceFlag;
  const hasWindows = (flag: number): boolean =>
    limits.maxMw > 0 && (limits.capabilityFlags & flag) !== 0;
  return Object.freeze({
    atomics: limits.atomicCapability !== 0,
    immediateData: !iwarp,
    unreliable: !iwarp,
    multicast: !iwarp && limits.maxMulticastGroups > 0,
    memoryWindowsType1: hasWindows(windowType1),
    memoryWindowsType2: hasWindows(windowType2),
    sharedReceiveQueues: limits.maxSrq > 0,
    onDemandPaging: limits.onDemandPaging,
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
