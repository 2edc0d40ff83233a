/** What each test command runs. */
import { randomInt } from 'node:crypto';
import { join } from 'node:path';
import { simulatorEnvironment } from '../simulator';
import { sanitizedAddonEnvironment } from './sanitized-addon';
import type { Stage, Step } from './stage';

/** The stages of each list run in order, `first` beside `second`. */
export interface Tier {
  first: Stage[];
  second: Stage[];
  /** These run only when they are named. */
  onRequest: Stage[];
  seed?: number;
}

/** The habits of the lab's two drivers. */
const LAB_PROFILE = 'rxe,siw';
/** Both transports as they are specified. */
const STRICT_PROFILE = 'default';
const MODEL_PROGRAMS = 20_000;
/** The files that reach furthest into a driver. */
const OLD_KERNEL_SLICE = 'device/(connections|data-path|atomics-and-windows|by-hand|sharing)\\.';
/** The files that spend their time on processes, bulk data or protocols above the library's logic. */
const NOT_QUICK = '\\.lab\\.|device/(cli-|net-|diagnoses|exit|flood|incident-forked|random-calls)';
/** Of a release's tests, its examples and the core of its API. All of them take 20 minutes. */
const RELEASE_SLICE = [
  'interop/(stock-peers|readme)',
  'device/(atomics|by-hand|closing|connections|data-path|memory|observing|queues|sharing)',
  '--testNamePattern=^(?!siw0)',
];
/**
 * Slow under emulation, mostly for the processes that they start. With them `.ci/run` would pass
 * 15 minutes, so only the full run has them on a kernel device.
 */
const SLOW_IN_GUEST =
  'device/(cli-|diagnoses|environment|exit|flood|net-(protocols|sockets|streams)|races|random-calls)';
const IN_PARALLEL = { RDMA_TEST_WORKERS: '2' };

const QUICK_FILES = { args: [`--testPathIgnorePatterns=${NOT_QUICK}`] };
/** UBSan opens a pipe to check an object's type, and so fails a process that has no descriptors. */
const SANITIZED_FILES = { args: ['--testPathIgnorePatterns=\\.lab\\.|device/diagnoses'] };

const onRealNic = Boolean(process.env.RDMA_TEST_ADDRESS);
const script = (name: string): string => join(__dirname, `../${name}.js`);

function jest(folders: string[], step: Partial<Step> = {}): Step {
  const roots = folders.map((folder) => `--roots=test/${folder}`);
  return { ...step, jest: true, args: [...roots, ...(step.args ?? [])] };
}

/** Two stages of one name. The first has the `*.lab` files, and leaves a processor to the host. */
function kernel(
  env: NodeJS.ProcessEnv = {},
  name = 'kernel',
  files = {},
  labFiles: string[] = [],
): [serial: Stage, parallel: Stage] {
  const folders = ['device', 'interop'];
  const stage = (...steps: Step[]): Stage => ({
    name,
    bootsGuests: !onRealNic,
    steps: () => steps,
  });
  if (onRealNic) return [stage(), stage(jest(folders, { ...files, env }))];
  return [
    stage(
      jest(folders, {
        label: '*.lab',
        args: ['--testRegex=\\.lab\\.test\\.js$', ...labFiles],
        env,
        inLab: true,
      }),
    ),
    stage(jest(folders, { ...files, env: { ...env, ...IN_PARALLEL }, inLab: true })),
  ];
}

const buildSanitized: Step = {
  label: 'build',
  args: [script('test/sanitized-addon')],
  prepares: true,
};

function sanitizedKernel(): Stage[] {
  const name = 'kernel-sanitizers';
  return [
    { name, steps: () => [buildSanitized] },
    ...kernel(sanitizedAddonEnvironment(), name, SANITIZED_FILES),
  ];
}

function simulated(workers: number, env: NodeJS.ProcessEnv, step?: Partial<Step>): Step {
  return jest(['device'], { ...step, env: { ...env, RDMA_TEST_WORKERS: String(workers) } });
}

function chosenSimulator(): NodeJS.ProcessEnv {
  return simulatorEnvironment({ profile: process.env.RDMA_SIMULATOR_PROFILE ?? LAB_PROFILE });
}

const unit: Stage = { name: 'unit', steps: () => [jest(['unit', 'model'], { env: IN_PARALLEL })] };

function quickTier(): Tier {
  const steps = (): Step[] => [simulated(2, chosenSimulator(), QUICK_FILES)];
  return { first: [{ name: 'simulator', steps }], second: [unit], onRequest: [] };
}

function usualTier(): Tier {
  const usualFiles = { args: [`--testPathIgnorePatterns=\\.lab\\.|${SLOW_IN_GUEST}`] };
  const usualLabFiles = [`--testPathIgnorePatterns=${SLOW_IN_GUEST}`];
  const steps = (): Step[] => [simulated(2, chosenSimulator())];
  return {
    first: onRealNic ? kernel() : kernel({}, 'kernel', usualFiles, usualLabFiles),
    second: [unit, { name: 'simulator', steps }],
    onRequest: sanitizedKernel(),
  };
}

function fullTier(): Tier {
  const seed = Number(process.env.RDMA_TEST_SEED ?? randomInt(1, 10 ** 8));
  if (!Number.isInteger(seed) || seed < 1 || seed > 10 ** 8) {
    throw new Error('RDMA_TEST_SEED must be a whole number from 1 to 100000000.');
  }
  const seeded = (seed: number, profile: string, sanitize = false): NodeJS.ProcessEnv => ({
    ...simulatorEnvironment({ seed, profile, sanitize }),
    RDMA_TEST_SEED: String(seed),
  });
  const [serial, parallel] = kernel({ RDMA_TEST_FULL: '1', RDMA_TEST_SEED: String(seed) });
  const withGuests = (name: string, step: Step): Stage[] =>
    onRealNic ? [] : [{ name, bootsGuests: true, steps: () => [step] }];
  const oldKernel = jest(['device'], {
    args: [`--testRegex=${OLD_KERNEL_SLICE}`],
    env: { ...IN_PARALLEL, RDMA_LAB_KERNEL: '6.1' },
    inLab: true,
  });
  const simulator: Stage = {
    name: 'simulator',
    steps: () => [
      simulated(
        2,
        { ...seeded(seed, LAB_PROFILE), RDMA_TEST_FULL: '1' },
        { label: `${LAB_PROFILE} ${seed}` },
      ),
      simulated(2, seeded(seed + 1, STRICT_PROFILE), { label: `${STRICT_PROFILE} ${seed + 1}` }),
      ...[LAB_PROFILE, STRICT_PROFILE].map((profile, i) =>
        simulated(2, seeded(seed + 2 + i, profile), {
          ...QUICK_FILES,
          label: `${profile} ${seed + 2 + i}`,
        }),
      ),
    ],
  };
  const sanitizers: Stage = {
    name: 'sanitizers',
    steps: () => [
      buildSanitized,
      simulated(
        2,
        { ...sanitizedAddonEnvironment(), ...seeded(seed, LAB_PROFILE, true) },
        SANITIZED_FILES,
      ),
    ],
  };
  const modelFlags = Object.entries({ programs: MODEL_PROGRAMS, seed, jobs: 1 });
  const model: Stage = {
    name: 'model',
    steps: () => [
      { args: [script('model'), ...modelFlags.map(([name, value]) => `--${name}=${value}`)] },
    ],
  };
  return {
    // Those that need one processor come first, while the host's stages take the other.
    first: [
      serial,
      ...withGuests('compatibility', { args: [script('compatibility'), ...RELEASE_SLICE] }),
      ...withGuests('lab', jest(['lab'])),
      parallel,
      ...withGuests('kernel-6.1', oldKernel),
    ],
    second: [
      unit,
      simulator,
      model,
      sanitizers,
      { name: 'package', steps: () => [jest(['package'])] },
    ],
    onRequest: sanitizedKernel(),
    seed,
  };
}

export function tierNamed(name: string): Tier {
  const tier = { quick: quickTier, usual: usualTier, full: fullTier }[name];
  if (tier === undefined) throw new Error(`The tiers are quick, usual and full, not ${name}.`);
  return tier();
}
