import { type Handle, nameOf, type NativeDevice } from '../binding';
import { native, nativeDevices } from '../core/native';

export type Transport = 'roce' | 'iwarp' | 'infiniband' | 'omnipath';

export interface GidEntry {
  index: number;
  /** Written as an IPv6 address. On RoCE an IPv4 address appears as `::ffff:a.b.c.d`. */
  gid: string;
  type: 'ib' | 'roce-v1' | 'roce-v2';
  /** The network interface, on Ethernet. */
  interface?: string;
}

export interface PortInfo {
  /** Counted from 1. */
  port: number;
  state: 'down' | 'init' | 'armed' | 'active';
  transport: Transport;
  /** The active MTU in bytes. */
  mtu: number;
  maxMtu: number;
  maxMessageSize: number;
  /** 0 on Ethernet. */
  lid: number;
  /** Whether even a path within the subnet needs a GID. */
  needsGlobalRoute: boolean;
  /** The entries in use. */
  gids: GidEntry[];
}

export interface DeviceInfo {
  name: string;
  /** Such as `0002:c903:0001:0203`. */
  guid: string;
  /** That of the first port. */
  transport: Transport;
  /** Empty if the device cannot be opened. `openDevice` then says why. */
  ports: PortInfo[];
}

const INTEL_OMNI_PATH_VENDOR = 0x1175;
const OMNI_PATH_PARTS = [0x24f0, 0x24f1];

export const mtuInBytes = (code: number): number => 128 << code;

export function queryPorts(context: Handle, iwarp: boolean): PortInfo[] {
  const addon = native();
  const { portCount, vendorId, vendorPartId } = addon.queryDevice(context);
  const omniPath = vendorId === INTEL_OMNI_PATH_VENDOR && OMNI_PATH_PARTS.includes(vendorPartId);
  const ports = Array.from({ length: portCount }, (_, i) => addon.queryPort(context, i + 1));
  const tableLength = ports.reduce((sum, port) => sum + port.gidTableLength, 0);
  const gids = tableLength > 0 ? addon.queryGids(context, tableLength) : [];
  return ports.map((attributes, i) => {
    const ethernet = attributes.linkLayer === addon.linkLayer.ethernet;
    return {
      port: i + 1,
      state: nameOf(addon.portState, attributes.state) ?? 'down',
      transport: iwarp ? 'iwarp' : ethernet ? 'roce' : omniPath ? 'omnipath' : 'infiniband',
      mtu: mtuInBytes(attributes.activeMtu),
      maxMtu: mtuInBytes(attributes.maxMtu),
      maxMessageSize: attributes.maxMessageSize,
      lid: attributes.lid,
      needsGlobalRoute: ethernet || (attributes.flags & addon.portFlag.needsGlobalRoute) !== 0,
      gids: gids.flatMap(({ port, type, ...entry }) =>
        port === i + 1 ? [{ ...entry, type: nameOf(addon.gidType, type) ?? 'ib' }] : [],
      ),
    };
  });
}

export function describeDevice(device: NativeDevice, ports: PortInfo[]): DeviceInfo {
  return {
    name: device.name,
    guid: device.guid
      .toString(16)
      .padStart(16, '0')
      .replace(/(.{4})(?!$)/g, '$1:'),
    transport: ports[0]?.transport ?? (device.iwarp ? 'iwarp' : 'infiniband'),
    ports,
  };
}

function portsOf({ name, iwarp }: NativeDevice): PortInfo[] {
  try {
    return native().withDevice(name, (context) => queryPorts(context, iwarp));
  } catch {
    return [];
  }
}

/**
 * The machine's RDMA devices. It never throws: the list is empty where there are none, and while
 * rdma-core cannot be loaded or asked. `openDevice` then says why.
 */
export function listDevices(): DeviceInfo[] {
  return nativeDevices().map((device) => describeDevice(device, portsOf(device)));
}
