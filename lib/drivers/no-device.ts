/** Tells apart the several faults that rdma-core reports alike, as "no device". */
import { accessSync, constants, existsSync } from 'node:fs';
import { type NoDeviceReason, RdmaError } from '../core/errors';
import { native, queryDevices } from '../core/native';
import { descriptorShortage } from '../core/shortage';
import { listFolder, readText } from '../core/sysfs';
import { whyUnsupported } from './unsupported';

const DEVICES = '/sys/class/infiniband';
const VERBS_NODES = '/sys/class/infiniband_verbs';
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
    const { code } = error as NodeJS.ErrnoException;
    if (code === 'ENOENT') {
      const hint = `Load its kernel module: modprobe ${module}. ${CONTAINER_HINT}`;
      return noDevice('no-device-node', `The device node ${path} is missing.`, hint);
    }
    if (code === 'EPERM') {
      const message = `The system forbids this process to open ${path}, whatever its mode.`;
      return noDevice('no-permission', message, CONTAINER_HINT);
    }
    // access() judges by the real user, and open() by the effective one.
    const user = process.getuid?.();
    if (code !== 'EACCES' || user !== process.geteuid?.()) return undefined;
    const hint = `Install rdma-core's udev rules, or run: chmod a+rw ${path}.`;
    return noDevice('no-permission', `User ${user} has no permission to open ${path}.`, hint);
  }
}

/** For a device that the kernel has and libibverbs does not list. */
function diagnoseUnlisted(name: string, listed: string[]): RdmaError {
  const formerNames = listed.filter((each) => !existsSync(`${DEVICES}/${each}`));
  if (formerNames.length > 0) {
    return noDevice(
      'unknown-name',
      `libibverbs lists no ${name}, but ${formerNames.join(', ')}, which the kernel does not have.`,
      'If the device was renamed, use its former name or restart the process.',
    );
  }
  return noDevice(
    'no-provider',
    `The kernel has the RDMA device ${name}, but libibverbs has no provider for it.`,
    'Install the providers and restart the process: apt-get install ibverbs-providers, ' +
      'or dnf install libibverbs.',
  );
}

function diagnoseOne(name: string, listed: string[]): RdmaError | undefined {
  const isListed = listed.includes(name);
  const node = listFolder(VERBS_NODES).find(
    (each) => readText(`${VERBS_NODES}/${each}/ibdev`) === name,
  );
  if (node !== undefined) {
    const fault = diagnoseNode(node, 'ib_uverbs');
    return fault ?? (isListed ? undefined : diagnoseUnlisted(name, listed));
  }
  if (isListed) return undefined;
  const message = `The kernel has the RDMA device ${name}, but offers no device node for it.`;
  return noDevice('no-device-node', message, 'Load the kernel module: modprobe ib_uverbs.');
}

function findFault(name: string | undefined): RdmaError | undefined {
  // A device that comes or goes during the listing must not pass for one without a provider.
  const before = listFolder(DEVICES);
  const listed = queryDevices().map((device) => device.name);
  const stayed = before.filter((each) => existsSync(`${DEVICES}/${each}`));
  const present = [...new Set([...listed, ...stayed])];
  if (present.length === 0) {
    return noDevice(
      'no-device',
      'This machine has no RDMA device that this process can see.',
      "Load the NIC's driver, or add a software device: rdma link add rxe0 type rxe netdev eth0. " +
        'For tests, simulate one: npx node-rdma sim -- COMMAND',
    );
  }
  if (name !== undefined && !present.includes(name)) {
    const hint = `This machine has ${present.join(', ')}.`;
    return noDevice('unknown-name', `There is no RDMA device named ${name}.`, hint);
  }
  const candidates = name ? [name] : present.filter((each) => !whyUnsupported(each));
  if (candidates.length === 0) {
    const hint = "This machine has no other RDMA device. Streams can use fallback: 'tcp'.";
    return noDevice('no-device', whyUnsupported(present[0])!, hint);
  }
  const faults = candidates.map((each) => diagnoseOne(each, listed));
  return faults.includes(undefined) ? undefined : faults[0];
}

/** Why the named device, or else every device, cannot be used. Undefined if nothing shows. */
export function diagnoseDevice(name?: string): RdmaError | undefined {
  native(); // throws the diagnosis if it is the addon that is missing
  try {
    const fault = findFault(name);
    return fault && (descriptorShortage('look for RDMA devices') ?? fault);
  } catch (error) {
    if (error instanceof RdmaError) return error;
    throw error;
  }
}

export function diagnoseConnectionManager(): RdmaError | undefined {
  return diagnoseDevice() ?? diagnoseNode('rdma_cm', 'rdma_ucm');
}
