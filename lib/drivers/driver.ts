import { readText } from '../core/sysfs';

/** The kernel driver of a device, such as `rxe` or `mlx5_core`. Undefined if sysfs does not say. */
export function driverOf(device: string, sysfs = '/sys'): string | undefined {
  const folder = `${sysfs}/class/infiniband/${device}`;
  const driver = /^DRIVER=(.*)$/m.exec(readText(`${folder}/device/uevent`) ?? '')?.[1];
  if (driver === 'hfi1' || device.startsWith('hfi1_')) return 'hfi1';
  // A software device has no driver of its own in sysfs: at most that of the NIC beneath it.
  const description = readText(`${folder}/node_desc`) ?? '';
  if (description === 'rxe') return 'rxe';
  return description.startsWith('Software iWARP') ? 'siw' : driver;
}

/** Its vendor ID is no guide: the driver takes that from the GUID, which differs by maker. */
export const isOmniPath = (device: string, sysfs = '/sys'): boolean =>
  driverOf(device, sysfs) === 'hfi1';
