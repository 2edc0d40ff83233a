/** Gives the machine itself a Soft-RoCE device, under the name and address that the lab's has. */
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { release } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { listFolder, readText } from '../core/sysfs';
import { programPath } from './host';
import type { Task } from './image-builder';
import { findProgram, isInstalled, packagesForSoftRoce } from './packages';
import { LINK_MTU } from './wire';

export const SOFT_ROCE = { device: 'rxe0', link: 'roce0', address: '192.0.2.1' };

const ADDRESS_AS_GID = '0000:0000:0000:0000:0000:ffff:c000:0201';
const DEVICE_FOLDER = `/sys/class/infiniband/${SOFT_ROCE.device}`;
const MODULES = ['rdma_rxe', 'rdma_ucm', 'dummy'];
const READY_DEADLINE = 10_000;
const ELSEWHERE =
  'Where the kernel cannot have Soft-RoCE, as in most containers, use node-rdma sim or node-rdma lab.';

/** Standard output belongs to the caller, so the program's output goes to standard error. */
function runAsRoot({ report, signal }: Task, [program, ...args]: string[], hint = ''): void {
  signal.throwIfAborted();
  const isRoot = process.geteuid?.() === 0;
  if (!isRoot && findProgram('sudo') === undefined) {
    throw new Error(`Adding a device needs root, and there is no sudo. ${ELSEWHERE}`);
  }
  const text = [...(isRoot ? [] : ['sudo']), program, ...args].join(' ');
  report(text);
  const [first, ...rest] = [...(isRoot ? [] : ['sudo']), program].map(programPath);
  const { status, error } = spawnSync(first, [...rest, ...args], { stdio: ['ignore', 2, 2] });
  if (status !== 0) throw new Error(`\`${text}\` failed. ${error?.message ?? hint}`.trim());
}

const isLoaded = (module: string): boolean => existsSync(`/sys/module/${module}`);

function hasRxeModule(): boolean {
  return isLoaded('rdma_rxe') || spawnSync(programPath('modinfo'), ['rdma_rxe']).status === 0;
}

function installPackages(task: Task): void {
  const missing = packagesForSoftRoce.filter((entry) => !isInstalled(entry));
  const names = missing.map(({ debian }) => debian);
  const isUbuntu = /^ID="?ubuntu/m.test(readText('/etc/os-release') ?? '');
  // Ubuntu's cloud images leave rxe to a package that they do not install.
  if (isUbuntu && !hasRxeModule()) names.push(`linux-modules-extra-${release()}`);
  if (names.length === 0) return;
  if (findProgram('apt-get') === undefined) {
    const fedora = missing.map((entry) => entry.fedora).join(' ');
    throw new Error(`Packages are missing, and there is no apt. On Fedora: dnf install ${fedora}`);
  }
  const apt = ['env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', '-qq'];
  runAsRoot(task, [...apt, 'update']);
  runAsRoot(task, [...apt, 'install', '--no-install-recommends', ...names], ELSEWHERE);
}

/** A device takes up its link's addresses a moment after it is added. */
function isReady(): boolean {
  const gids = `${DEVICE_FOLDER}/ports/1/gids`;
  return listFolder(gids).some((index) => readText(`${gids}/${index}`) === ADDRESS_AS_GID);
}

/** Does only what is still missing, so it can be run again. */
export async function addSoftRoce(task: Task): Promise<void> {
  if (process.platform !== 'linux') throw new Error('Soft-RoCE needs Linux.');
  const { device, link, address } = SOFT_ROCE;
  const hasDevice = existsSync(DEVICE_FOLDER);
  if (hasDevice && readText(`${DEVICE_FOLDER}/parent`) !== link) {
    throw new Error(
      `${device} exists, but is not on the link ${link}. ` +
        `Use it as it is, or delete it first: rdma link delete ${device}`,
    );
  }
  installPackages(task);
  const unloaded = MODULES.filter((name) => !isLoaded(name));
  if (unloaded.length > 0) runAsRoot(task, ['modprobe', '-a', ...unloaded], ELSEWHERE);

  // A dummy link has no wire, so no packet leaves the machine.
  const steps = [
    ...(existsSync(`/sys/class/net/${link}`)
      ? []
      : [`ip link add ${link} mtu ${LINK_MTU} type dummy`]),
    ...(isReady()
      ? []
      : [`ip address replace ${address}/24 dev ${link}`, `ip link set ${link} up`]),
    ...(hasDevice ? [] : [`rdma link add ${device} type rxe netdev ${link}`]),
  ];
  for (const step of steps) runAsRoot(task, step.split(' '), ELSEWHERE);

  const deadline = Date.now() + READY_DEADLINE;
  while (!isReady()) {
    if (Date.now() > deadline) {
      throw new Error(`${device} has not taken up ${address}. Run node-rdma doctor.`);
    }
    await sleep(20, undefined, { signal: task.signal });
  }
}
