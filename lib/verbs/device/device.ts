import { type Handle, nameOf, type NativeDevice, type NativeGid } from '../../binding';
import { native, nativeDevices } from '../../core/native';
import { readText } from '../../core/sysfs';
import { isOmniPath } from '../../drivers/driver';
import { whyUnsupported } from '../../drivers/unsupported';
import type { DeviceInfo, GidEntry, PortInfo, Transport } from '../api';

/** @internal */
export const mtuInBytes = (code: number): number => 128 << code;

function transportOf({ name, iwarp }: NativeDevice, ethernet: boolean): Transport {
  if (whyUnsupported(name)) return 'unsupported';
  if (iwarp) return 'iwarp';
  if (ethernet) return 'roce';
  return isOmniPath(name) ? 'omnipath' : 'infiniband';
}

/** The addon names an interface by its index here, which another namespace's can have too. */
function describeGid(device: string, { port, type, ...entry }: NativeGid): GidEntry {
  const file = `/sys/class/infiniband/${device}/ports/${port}/gid_attrs/ndevs/${entry.index}`;
  const named = entry.interface;
  if (named !== undefined && (readText(file) ?? named) !== named) delete entry.interface;
  return { ...entry, type: nameOf(native().gidType, type) ?? 'ib' };
}

/** @internal */
export function queryPorts(context: Handle, device: NativeDevice): PortInfo[] {
  const addon = native();
  const { portCount } = addon.queryDevice(context);
  const ports = Array.from({ length: portCount }, (_, i) => addon.queryPort(context, i + 1));
  const tableLength = ports.reduce((sum, port) => sum + port.gidTableLength, 0);
  const gids = tableLength > 0 ? addon.queryGids(context, tableLength) : [];
  return ports.map((attributes, i) => {
    const ethernet = attributes.linkLayer === addon.linkLayer.ethernet;
    return {
      port: i + 1,
      state: nameOf(addon.portState, attributes.state) ?? 'down',
      transport: transportOf(device, ethernet),
      mtu: mtuInBytes(attributes.activeMtu),
      maxMtu: mtuInBytes(attributes.maxMtu),
      maxMessageSize: attributes.maxMessageSize,
      lid: ethernet ? 0 : attributes.lid, // Ethernet leaves it undefined.
      needsGlobalRoute: ethernet || (attributes.flags & addon.portFlag.needsGlobalRoute) !== 0,
      gids: gids.filter(({ port }) => port === i + 1).map((gid) => describeGid(device.name, gid)),
    };
  });
}

/** @internal */
export function describeDevice(device: NativeDevice, ports: PortInfo[]): DeviceInfo {
  return {
    name: device.name,
    guid: device.guid
      .toString(16)
      .padStart(16, '0')
      .replace(/(.{4})(?!$)/g, '$1:'),
    transport: ports[0]?.transport ?? transportOf(device, false),
    ports,
  };
}

function portsOf(device: NativeDevice): PortInfo[] {
  try {
    return native().withDevice(device.name, (context) => queryPorts(context, device));
  } catch {
    return [];
  }
}

/**
 * Returns the machine's RDMA devices, and never throws. The list is empty if there is no device, or
 * if rdma-core cannot be loaded or queried. `openDevice` then says why.
 */
export function listDevices(): DeviceInfo[] {
  return nativeDevices().map((device) => describeDevice(device, portsOf(device)));
}
