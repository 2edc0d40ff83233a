import type { ChildProcess } from 'node:child_process';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { spawnDependent } from './host';
import type { Accelerator } from './options';
import { macAddress } from './wire';

export interface Machine {
  image: string;
  /** An arm64 guest is always emulated, and takes its programs from the image's `userland`. */
  isArm64?: boolean;
  accelerator: Accelerator;
  cpus: number;
  memory: number;
  /** The host folder that the guest may write to. */
  sharedFolder?: string;
  /** Which of two hosts it is. A guest on its own has no number, and no network card. */
  host?: number;
}

// The guest's init relies on control being last.
const PORTS = ['job', 'stdin', 'stdout', 'stderr', 'power', 'control'] as const;
export const CARDS = ['eth0', 'eth1'] as const;
const CHANNELS = ['console', ...PORTS, ...CARDS] as const;
const FIRST_CHANNEL_FD = 3;
const LOG_LIMIT = 4 << 20;
// After these QEMU pauses the guest for ever instead of exiting.
const KVM_GAVE_UP = /KVM internal error|KVM: entry failed|kvm run failed/;

type Channel = (typeof CHANNELS)[number];

const KERNEL_PARAMETERS = 'loglevel=5 oops=panic panic=-1 mitigations=off no_timer_check edd=off';

const PROCESSORS: Record<Accelerator, string[]> = {
  kvm: ['-accel', 'kvm', '-cpu', 'max'],
  // V8 takes a protection key, and the emulator empties its TLB at each switch to or from a process
  // that has one. A real processor does not. With erms, libc copies by an instruction that is
  // emulated a byte at a time, and la57 adds a level to every walk of the page tables.
  tcg: ['-accel', 'tcg,thread=multi', '-cpu', 'max,-pku,-erms,-la57'],
};

// This processor has 16 KiB pages, and no pointer authentication, which is slow to emulate.
const ARM64_PROCESSOR = [
  '-machine',
  'virt,gic-version=3',
  '-accel',
  'tcg,thread=multi',
  '-cpu',
  'neoverse-n1',
];

const fdOf = (channel: Channel): number => FIRST_CHANNEL_FD + CHANNELS.indexOf(channel);

function networkCards(host: number): string[] {
  return CARDS.flatMap((id, index) => [
    ...['-netdev', `socket,id=${id},fd=${fdOf(id)}`],
    ...['-device', `virtio-net-pci,netdev=${id},mac=${macAddress(index, host)},romfile=`],
  ]);
}

export function qemuArguments(machine: Machine): string[] {
  const share = (tag: string, folder: string, access: string): string[] => [
    '-fsdev',
    `local,id=${tag},path=${folder.replaceAll(',', ',,')},security_model=none,multidevs=remap,${access}`,
    '-device',
    `virtio-9p-pci,fsdev=${tag},mount_tag=${tag}`,
  ];
  return [
    ['-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-nic', 'none'],
    machine.isArm64 ? ARM64_PROCESSOR : PROCESSORS[machine.accelerator],
    ['-smp', String(machine.cpus), '-m', String(machine.memory)],
    ['-kernel', join(machine.image, 'vmlinuz'), '-initrd', join(machine.image, 'initrd')],
    ['-append', `console=${machine.isArm64 ? 'ttyAMA0' : 'ttyS0'} ${KERNEL_PARAMETERS}`],
    ...(['console', ...PORTS] as const).map((id) => ['-chardev', `socket,id=${id},fd=${fdOf(id)}`]),
    ['-serial', 'chardev:console', '-device', 'virtio-serial-pci'],
    ...PORTS.map((id) => ['-device', `virtserialport,chardev=${id},name=${id}`]),
    share('root', '/', 'readonly=on'),
    machine.isArm64 ? share('userland', join(machine.image, 'userland'), 'readonly=on') : [],
    machine.sharedFolder === undefined ? [] : share('work', machine.sharedFolder, 'readonly=off'),
    machine.host === undefined ? [] : networkCards(machine.host),
  ].flat();
}

/** A running QEMU. Every channel is an inherited socket, so it leaves nothing on disk. */
export class Guest {
  readonly channels: Record<Channel, Socket>;
  /** Resolves once QEMU has gone and every channel has been read to its end. */
  readonly stopped: Promise<void>;
  consoleLog = '';
  qemuLog = '';
  readonly #qemu: ChildProcess;

  /** `onMessage` gets the words of each line that the guest writes to its control port. */
  constructor(machine: Machine, onMessage: (...words: string[]) => void) {
    const emulator = machine.isArm64 ? 'qemu-system-aarch64' : 'qemu-system-x86_64';
    const qemu = spawnDependent(emulator, qemuArguments(machine), {
      stdio: ['ignore', 'ignore', 'pipe', ...CHANNELS.map(() => 'pipe' as const)],
    });
    this.#qemu = qemu;
    this.stopped = new Promise((resolve) => qemu.on('close', () => resolve()));
    qemu.on('error', (error) => (this.qemuLog += `${error.message}\n`));
    qemu.stderr?.setEncoding('utf8').on('data', (text: string) => {
      this.qemuLog += text;
      if (KVM_GAVE_UP.test(this.qemuLog)) this.kill();
    });

    const sockets = qemu.stdio.slice(FIRST_CHANNEL_FD) as Socket[];
    // A channel breaks only when QEMU goes, which `stopped` reports.
    const ignore = (): void => {};
    for (const socket of sockets) socket.on('error', ignore);
    const entries = CHANNELS.map((name, index) => [name, sockets[index]]);
    this.channels = Object.fromEntries(entries) as Record<Channel, Socket>;

    this.channels.console.setEncoding('utf8').on('data', (text: string) => {
      this.consoleLog += text;
      if (this.consoleLog.length > 2 * LOG_LIMIT)
        this.consoleLog = this.consoleLog.slice(-LOG_LIMIT);
    });
    createInterface({ input: this.channels.control })
      .on('line', (line) => onMessage(...line.split(' ')))
      .on('error', ignore);
  }

  kill(): void {
    this.#qemu.kill('SIGKILL');
  }
}
