/** Tells apart the several faults that rdma-core reports alike, as "no device". */
import { accessSync, constants } from 'node:fs';
import { type NoDeviceReason, RdmaError } from './errors';
import { native, nativeDevices } from './native';
import { listFolder, readText } from './sysfs';

const CONTAINER_HINT = 'In a container, pass it in: docker run --device /dev/infiniband.';

function noDevice(reason: NoDeviceReason, message: string, hint: string): RdmaError {
  return new RdmaError('ERR_RDMA_NO_DEVICE', message, { reason, hint });
}

function diagnoseNode(node: string, module: string): RdmaError | undefined {
  const path = `/dev/infiniband/${node}`;
  try {
    accessSync(path, constants.R_OK | constants.W_OK);
    return undefined;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ENOENT'
      ? noDevice(
          'no-device-node',
          `The device node ${path} is missing.`,
          `Load its kernel module: modprobe ${module}. ${CONTAINER_HINT}`,
        )
      : noDevice(
          'no-permission',
          `User ${process.getuid?.()} has no permission to open ${path}.`,
          `Install rdma-core's udev rules, or run: chmod a+rw ${path}.`,
        );
  }
}

function diagnoseKernelDevice(name: string, usable: string[]): RdmaError | undefined {
  const verbs = '/sys/class/infiniband_verbs';
  const node = listFolder(verbs).find((each) => readText(`${verbs}/${each}/ibdev`) === name);
  const fault = diagnoseNode(node ?? 'uverbsN', 'ib_uverbs');
  if (fault !== undefined || usable.includes(name)) return fault;
  return noDevice(
    'no-provider',
    `The kernel has the RDMA device ${name}, but libibverbs has no provider for it.`,
    'Install the providers: apt-get install ibverbs-providers, or dnf install libibverbs.',
  );
}

/** Why the named device, or else every device, cannot be used. Undefined if nothing shows. */
export function diagnoseDevice(name?: string): RdmaError | undefined {
  native(); // throws the diagnosis if it is the addon that is missing
  const usable = nativeDevices().map((device) => device.name);
  const present = [...new Set([...usable, ...listFolder('/sys/class/infiniband')])];
  if (present.length === 0) {
    return noDevice(
      'no-device',
      'This machine has no RDMA device.',
      "Load the NIC's driver, or add a software device: rdma link add rxe0 type rxe netdev eth0.",
    );
  }
  if (name !== undefined && !present.includes(name)) {
    const hint = `This machine has ${present.join(', ')}.`;
    return noDevice('unknown-name', `There is no RDMA device named ${name}.`, hint);
  }
  const faults = (name ? [name] : present).map((each) => diagnoseKernelDevice(each, usable));
  return faults.includes(undefined) ? undefined : faults[0];
}

export function diagnoseConnectionManager(): RdmaError | undefined {
  return diagnoseDevice() ?? diagnoseNode('rdma_cm', 'rdma_ucm');
}
