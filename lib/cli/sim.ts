import { PROFILE_NAMES, PROFILES } from '../simulator/profiles';
import { runInSimulator } from '../simulator/run';
import type { Command } from './command';
import { UsageError } from './exit';
import type { Options } from './options';
import { bitRate, choice, count, decimal, delay, percentage, type Reader } from './values';

/** The simulator has one device of each transport, and so takes one profile for each. */
function readProfiles(text: string): string {
  const typed = text.split(',').map((each) => each.trim());
  const names = [...new Set(typed.filter((each) => each !== '').map(choice(PROFILE_NAMES)))];
  for (const alike of Object.values(PROFILES)) {
    const [first, second] = names.filter((name) => alike.includes(name));
    if (second !== undefined) {
      throw new UsageError(`${first} and ${second} are profiles of the same device. Choose one.`);
    }
  }
  return names.join() || 'default';
}

const microseconds: Reader<number> = (text) => delay(1000, 'us')(text) * 1000;

const options = {
  profile: {
    short: 'p',
    value: { name: 'NAMES', read: readProfiles, isList: true },
    help: `Imitate a RoCE device (${PROFILES.roce.join(', ')}), an iWARP device (${PROFILES.iwarp.join(', ')}), or one of each`,
  },
  seed: {
    short: 's',
    value: { name: 'N', read: count(0) },
    help: 'Decides the random delays and failures (default: 1)',
  },
  latency: {
    value: { name: 'TIME', read: microseconds },
    help: 'Hold each packet this long, so a round trip takes twice that',
  },
  'line-rate': {
    value: { name: 'RATE', read: bitRate },
    help: 'Send at most this many gigabits a second on each device',
  },
  'register-cost': {
    value: { name: 'TIME', read: microseconds },
    help: 'Make each registration of memory take this long',
  },
  'register-cost-per-mib': {
    value: { name: 'TIME', read: microseconds },
    help: 'Make it take this much longer for each MiB',
  },
  'failure-rate': {
    value: { name: 'PERCENT', read: percentage },
    help: 'Fail this share of the calls that allocate, and lose this share of RoCE packets',
  },
  'timeout-scale': {
    value: { name: 'FACTOR', read: decimal(0, 1000) },
    help: "Multiply the devices' own timeouts by this (default: 1)",
  },
  steady: { help: 'Leave out the random delays of up to 2 ms' },
  memlock: { help: 'Enforce the memlock limit of ulimit -l, as a kernel does' },
  offline: { help: 'Keep all TCP, UDP and DNS on loopback, not only the simulated addresses' },
} satisfies Options;

export const sim: Command<typeof options> = {
  name: 'sim',
  summary: 'Run a command on simulated RDMA devices',
  description:
    'Run a command on a simulated RoCE device (192.0.2.1) and a simulated iWARP device\n' +
    '(198.51.100.1). It needs Linux with glibc, but no root, virtual machine or rdma-core.',
  usage: ['[options] -- COMMAND [ARG...]'],
  operands: '[COMMAND...]',
  options,
  examples: [
    '-- npm test',
    '--profile mlx5 --seed 7 -- node --test',
    '--latency 25us --line-rate 100Gb/s -- node server.js 192.0.2.1',
  ],
  exitStatuses:
    "The command's own, or 128 + n if signal n ended it. 126 or 127 if it could not be run.\n" +
    '125 for a wrong option, or if the simulator cannot run here.',
  wrapperFailureStatus: 125,

  run({ values, operands }, { terminal }) {
    if (!operands[0]) throw new UsageError('Name a command to run, as in: sim -- npm test');
    const { env } = terminal.streams;
    const failureRate = values['failure-rate'];
    const variables = {
      PROFILE: values.profile,
      SEED: values.seed,
      LATENCY: values.latency,
      LINE_RATE: values['line-rate'],
      REGISTER_COST: values['register-cost'],
      REGISTER_COST_PER_MIB: values['register-cost-per-mib'],
      FAILURE_RATE: failureRate && failureRate / 100,
      TIMEOUT_SCALE: values['timeout-scale'],
      DELAYS: values.steady ? 0 : undefined,
      // A run within another keeps the limits of the outer one.
      MEMLOCK: values.memlock ? 1 : (env.RDMA_SIMULATOR_MEMLOCK ?? 0),
      NETWORK: values.offline ? 0 : (env.RDMA_SIMULATOR_NETWORK ?? 1),
    };
    const report = (line: string): void => terminal.complain(`node-rdma sim: ${line}`);
    return runInSimulator(operands, variables, env, report);
  },
};
