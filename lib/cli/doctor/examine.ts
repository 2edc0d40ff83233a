/** The order of the checks. One that an earlier failure would only repeat is left out. */
import { kernelDevices } from '../device-name';
import { takeInventory } from '../inventory';
import { checkCgroup } from './cgroup';
import { checkConnectionManagerNode, checkVerbsNode } from './device-nodes';
import { asRoot, type Check, fail, type Finding, skip, type Verdict } from './finding';
import { checkMemlock } from './memlock';
import { checkAddress, checkGids, checkPortState } from './ports';
import { checkDevicesExist, checkLibraries, checkModules, checkProvider } from './software';
import { checkTidRdma } from './tid-rdma';
import { checkTransfer } from './transfer';

export interface Examination {
  /** Default: all. */
  device?: string;
  sysfs?: string;
  signal?: AbortSignal;
  onFinding?: (finding: Finding) => void;
  onTransfer?: (device: string) => void;
}

/** Records a verdict, and says whether what depends on it can go ahead. */
type Note = (check: Check, verdict: Verdict) => boolean;

interface Machine {
  sysfs: string;
  hasLibraries: boolean;
  canTransfer: boolean;
  onTransfer: Examination['onTransfer'];
}

/** Says whether it got as far as a transfer. */
async function examineDevice(name: string, machine: Machine, note: Note): Promise<boolean> {
  const { sysfs } = machine;
  const opens = note('device-node', checkVerbsNode(name, sysfs));
  const hasProvider = opens && machine.hasLibraries && note('provider', checkProvider(name));
  const hasRoom = note('cgroup', checkCgroup(name, sysfs));
  const tidRdma = checkTidRdma(name, sysfs);
  if (tidRdma !== undefined) note('tid-rdma', tidRdma);
  if (!hasProvider || !hasRoom) return false;

  const ports = takeInventory().find((device) => device.name === name)?.ports ?? [];
  if (ports.length === 0) {
    const look = [`ibv_devinfo -d ${name}`, `${asRoot('dmesg')} | tail`];
    note('port', fail(`${name} cannot be opened.`, look, 'These look for the cause.'));
  }
  const hasActivePort = ports.some(({ state }) => state === 'active');
  let transferred = false;
  for (const port of ports) {
    note('port', checkPortState(port, hasActivePort));
    const isReady =
      port.state === 'active' &&
      note('address', checkAddress(port)) &&
      note('gids', checkGids(port));
    if (!isReady || !machine.canTransfer) continue;
    machine.onTransfer?.(name);
    note('transfer', await checkTransfer(name, port));
    transferred = true;
  }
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

  const machine = { sysfs, hasLibraries, canTransfer, onTransfer };
  for (const name of names.filter((each) => each === (examination.device ?? each))) {
    signal?.throwIfAborted();
    const transferred = await examineDevice(name, machine, noteFor(name));
    if (!transferred) noteFor(name)('transfer', skip('not tried, because of the failures above'));
  }
  return findings;
}
