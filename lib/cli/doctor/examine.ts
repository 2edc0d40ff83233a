/** The order of the checks. One that an earlier failure would only repeat is left out. */
import { whyUnsupported } from '../../drivers/unsupported';
import { kernelDevices } from '../places';
import { type Device, type Port, takeInventory } from '../inventory';
import { checkCgroup } from './cgroup';
import { checkConnectionManagerNode, checkVerbsNode } from './device-nodes';
import { checkEnvironment, checkFork } from './environment';
import { asRoot, type Check, fail, type Finding, skip, type Verdict, warn } from './finding';
import { checkMemlock } from './memlock';
import { checkAddress, checkGids, checkPortState, checkStandby } from './ports';
import { checkDevicesExist, checkLibraries, checkModules, checkProvider } from './software';
import { checkTidRdma } from './tid-rdma';
import { addressesLeadingTo, checkTransfer } from './transfer';

export interface Examination {
  /** Default: all. */
  device?: string;
  sysfs?: string;
  signal?: AbortSignal;
  onFinding?: (finding: Finding) => void;
  /** The port has only those addresses that lead to it. */
  onTransfer?: (device: string, port: Port) => void;
}

/** Records a verdict, and says whether what depends on it can go ahead. */
type Note = (check: Check, verdict: Verdict) => boolean;

interface Machine {
  sysfs: string;
  inventory: Device[];
  hasLibraries: boolean;
  canTransfer: boolean;
  /** Among the devices that are examined. An uncabled port beside an active one is usual. */
  hasActivePort: boolean;
  onTransfer: Examination['onTransfer'];
}

/** Says whether it got as far as a transfer. */
async function examinePort(
  device: string,
  port: Port,
  machine: Machine,
  note: Note,
): Promise<boolean> {
  note('port', checkPortState(port, machine.hasActivePort));
  const isReady =
    port.state === 'active' &&
    note('address', checkStandby(port, machine.sysfs) ?? checkAddress(port)) &&
    note('gids', checkGids(port));
  if (!isReady || !machine.canTransfer) return false;
  const usable = { ...port, addresses: await addressesLeadingTo(device, port, machine.inventory) };
  if (port.transport === 'iwarp' && usable.addresses.length === 0) {
    note('address', skip('the kernel gives these addresses to another device'));
    return false;
  }
  machine.onTransfer?.(device, usable);
  note('transfer', await checkTransfer(device, usable));
  return true;
}

/** Says whether it got as far as a transfer. */
async function examineDevice(name: string, machine: Machine, note: Note): Promise<boolean> {
  const { sysfs } = machine;
  const ports = machine.inventory.find((device) => device.name === name)?.ports ?? [];
  const opens = note('device-node', checkVerbsNode(name, sysfs));
  const hasProvider =
    opens && machine.hasLibraries && note('provider', checkProvider(name, ports, sysfs));
  const hasRoom = note('cgroup', checkCgroup(name, sysfs));
  const tidRdma = checkTidRdma(name, sysfs);
  if (tidRdma !== undefined) note('tid-rdma', tidRdma);
  if (!hasProvider || !hasRoom) return false;

  if (ports.length === 0) {
    const look = [`ibv_devinfo -d ${name}`, `${asRoot('dmesg')} | tail`];
    note('port', fail(`${name} cannot be opened.`, look, 'These look for the cause.'));
  }
  let transferred = false;
  for (const port of ports) if (await examinePort(name, port, machine, note)) transferred = true;
  return transferred;
}

export async function examine(examination: Examination = {}): Promise<Finding[]> {
  const { sysfs = '/sys', signal, onFinding, onTransfer } = examination;
  const findings: Finding[] = [];
  const noteFor =
    (device?: string): Note =>
    (check, verdict) => {
      const finding = { check, device, ...verdict };
      findings.push(finding);
      onFinding?.(finding);
      return verdict.status === 'ok' || verdict.status === 'warn';
    };

  const note = noteFor();
  const names = kernelDevices(sysfs);
  const hasLibraries = note('libraries', checkLibraries());
  if (process.platform !== 'linux') return findings;
  const canTransfer = [
    note('modules', checkModules(sysfs)),
    note('device-node', checkConnectionManagerNode(sysfs)),
    hasLibraries && note('memlock', checkMemlock()),
    note('devices', checkDevicesExist(names, sysfs)),
  ].every(Boolean);
  if (hasLibraries && names.length > 0) {
    note('fork', checkFork());
    note('environment', checkEnvironment());
  }

  const chosen = names.filter((name) => name === (examination.device ?? name));
  const supported = chosen.filter((name) => !whyUnsupported(name, sysfs));
  const inventory = takeInventory();
  const hasActivePort = inventory.some(
    ({ name, ports }) => supported.includes(name) && ports.some(({ state }) => state === 'active'),
  );
  const machine = { sysfs, inventory, hasLibraries, canTransfer, hasActivePort, onTransfer };
  for (const name of chosen) {
    signal?.throwIfAborted();
    const note = noteFor(name);
    if (!supported.includes(name)) {
      note('transport', (supported.length > 0 ? warn : fail)(whyUnsupported(name, sysfs)!, []));
    } else if (!(await examineDevice(name, machine, note))) {
      note('transfer', skip('not tried, for the reasons above'));
    }
  }
  return findings;
}
