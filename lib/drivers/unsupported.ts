/** Devices that libibverbs lists, but that cannot carry this library's connections. */
import { readText } from '../core/sysfs';
import { quirksOfDevice } from './quirks';

/** Says why the device is not supported. Undefined for a device that is. */
export function whyUnsupported(name: string, sysfs = '/sys'): string | undefined {
  const because = (reason: string): string => `${name} is not supported: ${reason}.`;
  if (/unspecified|usNIC/.test(readText(`${sysfs}/class/infiniband/${name}/node_type`) ?? '')) {
    return because("like Amazon's EFA, it is neither InfiniBand, RoCE nor iWARP");
  }
  const quirks = quirksOfDevice(name, sysfs);
  if (quirks.carriesOnlyEthernet) return because('it carries only raw Ethernet, not RoCE');
  if (quirks.lacksCompletionEvents) return because('its provider needs rdma-core 53 or later');
  return undefined;
}
