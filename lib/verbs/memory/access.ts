import { flag, options, wrongValue } from '../../core/arguments';
import { native } from '../../core/native';
import type { Access } from '../api';

export const ACCESS_KEYS = [
  'localWrite',
  'remoteRead',
  'remoteWrite',
  'remoteAtomic',
  'windows',
  'onDemand',
  'relaxedOrdering',
] as const;

export function checkAccess(access: Access | undefined): Readonly<Required<Access>> {
  const given = options('access', access, ACCESS_KEYS);
  const checked = {
    localWrite: flag('localWrite', given.localWrite, true),
    remoteRead: flag('remoteRead', given.remoteRead),
    remoteWrite: flag('remoteWrite', given.remoteWrite),
    remoteAtomic: flag('remoteAtomic', given.remoteAtomic),
    windows: flag('windows', given.windows),
    onDemand: flag('onDemand', given.onDemand),
    relaxedOrdering: flag('relaxedOrdering', given.relaxedOrdering),
  };
  if (!checked.localWrite && (checked.remoteWrite || checked.remoteAtomic)) {
    throw wrongValue('remoteWrite and remoteAtomic need localWrite.');
  }
  return Object.freeze(checked);
}

export const REMOTE_RIGHTS = ['remoteRead', 'remoteWrite', 'remoteAtomic'] as const;
export const NO_REMOTE_RIGHTS = { remoteRead: false, remoteWrite: false, remoteAtomic: false };

export function accessBits(access: Access): number {
  const bits = native().access;
  return ACCESS_KEYS.reduce((all, key) => (flag(key, access[key]) ? all | bits[key] : all), 0);
}

export const LOCAL_ACCESS = checkAccess(undefined);
