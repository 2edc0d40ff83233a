import { type Handle, nameOf, type NativeDevice } from '../../binding';
import { native, nativeDevices } from '../../core/native';
import type { DeviceInfo, PortInfo } from '../api';

const INTEL_OMNI_PATH_VENDOR = 0x1175;
const OMNI_PATH_PARTS = [0x24f0, 0x24f1];

/** @internal */
export const mtuInBytes = (code: number): number => 128 << code;

/** @internal */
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

/** @internal */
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
