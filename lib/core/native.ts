import { type Addon, isNativeError, loadAddon, type NativeDevice } from '../binding';
import { shortageHint, systemError } from './errors';
import { explainLoadFailure } from './load-failure';
import { descriptorShortage } from './shortage';

let providersAreLoaded = false;

/** The addon. Throws ERR_RDMA_NO_DEVICE if it is missing, and ERR_RDMA_SYSTEM in a shortage. */
export function native(): Addon {
  const addon = loadAddon();
  if (addon instanceof Error) throw explainLoadFailure(addon);
  return addon;
}

/** The devices that libibverbs lists. Throws if it cannot tell. */
export function queryDevices(): NativeDevice[] {
  const action = 'list the RDMA devices';
  const addon = native();
  // libibverbs tries to load its providers once only, so that try must not meet a shortage.
  const shortage = providersAreLoaded ? undefined : descriptorShortage(action);
  if (shortage !== undefined) throw shortage;
  try {
    const devices = addon.listDevices();
    providersAreLoaded ||= devices.length > 0;
    return devices;
  } catch (thrown) {
    if (!isNativeError(thrown) || shortageHint(thrown.errno)) throw systemError(thrown, action);
    // It gives ENOSYS both on a kernel without RDMA and when it cannot open the kernel's list.
    const cause = descriptorShortage(action);
    if (cause !== undefined) throw cause;
    return [];
  }
}

/** As `queryDevices`, but empty where that throws. */
export function nativeDevices(): NativeDevice[] {
  try {
    return queryDevices();
  } catch {
    return [];
  }
}

/** Goes before the first use of librdmacm, which would load the providers even in a shortage. */
export function loadProviders(): void {
  if (!providersAreLoaded) queryDevices();
}
