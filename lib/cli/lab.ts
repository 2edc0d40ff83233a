import { runInLab } from '../lab';
import { ACCELERATORS, FABRICS, KERNELS, type LabOptions, LONGEST_DELAY } from '../lab/options';
import type { Command } from './command';
import { UsageError } from './exit';
import type { Options } from './options';
import { choice, count, delay, duration, percentage, size } from './values';

const MIB = 2 ** 20;

/** In MiB, which is also what a bare number means, as it does to QEMU. */
function readMemory(text: string): number {
  return Math.ceil(size(256 * MIB, MIB * MIB)(/^\d+$/.test(text) ? `${text}M` : text) / MIB);
}

const readHosts = (text: string): LabOptions['hosts'] => (count(1, 2)(text) === 2 ? 2 : 1);

function readKernels(text: string): LabOptions['kernel'] {
  const [first, second, ...more] = text.split(',').map((each) => choice(KERNELS)(each.trim()));
  if (more.length > 0) throw new UsageError(`'${text}' names more than the lab's two hosts.`);
  return second === undefined ? first : [first, second];
}

const options = {
  hosts: {
    value: { name: 'N', read: readHosts },
    help: '2 runs the command in each of two guests on one wire (default: 1)',
  },
  kernel: {
    short: 'k',
    value: { name: 'SERIES', read: readKernels },
    help: '6.12; or 6.1, latest or arm64, which have only rxe0; 6.1,6.12 for two hosts (default: RDMA_LAB_KERNEL, or 6.12)',
  },
  fabric: {
    value: { name: 'KIND', read: choice(FABRICS) },
    help: 'Add an infiniband or omnipath device, at 203.0.113.1 (default: RDMA_LAB_FABRIC)',
  },
  loss: {
    value: { name: 'PERCENT', read: percentage },
    help: 'Drop this share of packets, in each direction',
  },
  delay: {
    value: { name: 'TIME', read: delay(LONGEST_DELAY, 'ms') },
    help: 'Hold each packet this long, so a round trip takes twice that',
  },
  timeout: {
    short: 't',
    value: { name: 'TIME', read: duration(1) },
    help: 'Kill the command after this long, not counting the boot',
  },
  cpus: {
    value: { name: 'N', read: count(1, 255) },
    help: "Each guest's processors (default: its share of this machine's, up to 4)",
  },
  memory: {
    short: 'm',
    value: { name: 'SIZE', read: readMemory },
    help: "Each guest's memory (default: 4GiB)",
  },
  accelerator: {
    value: { name: 'NAME', read: choice(ACCELERATORS) },
    help: 'kvm, tcg for emulation, or auto (default: RDMA_LAB_ACCELERATOR, or auto)',
  },
} satisfies Options;

export const lab: Command<typeof options> = {
  name: 'lab',
  summary: 'Run a command in a virtual machine with software RDMA devices',
  description:
    'Run a command in a virtual machine that sees your files and has Soft-RoCE (rxe0, 192.0.2.1)\n' +
    'and Soft-iWARP (siw0, 198.51.100.1). It needs Debian on x64, but no root and no RDMA hardware.',
  usage: ['[options] -- COMMAND [ARG...]'],
  operands: '[COMMAND...]',
  options,
  examples: [
    '-- npm test',
    '--loss 2% --delay 10ms -- node --test',
    '--kernel 6.1 -- rdma link',
    '--hosts 2 -- node both-ends.js',
  ],
  exitStatuses:
    "The command's own, or 128 + n if signal n ended it. 126 or 127 if it could not be run.\n" +
    '125 for a wrong option, a failure of the lab, a kernel crash or the timeout.',
  wrapperFailureStatus: 125,

  run({ values, operands }, { terminal }) {
    if (!operands[0]) throw new UsageError('Name a command to run, as in: lab -- npm test');
    const timeout = values.timeout && Math.ceil(values.timeout);
    const { stdout, stderr, env } = terminal.streams;
    return runInLab(operands, { ...values, timeout, stdout, stderr, env });
  },
};
