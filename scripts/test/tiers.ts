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

/** The habits of the lab's two drivers, and the specification read strictly. */
const [LAB_PROFILE, STRICT_PROFILE] = ['rxe,siw', 'default'];
const SEEDS_PER_PROFILE = 2;
const MODEL_PROGRAMS = 30_000;
/** The files that reach furthest into a driver. */
const OLD_KERNEL_SLICE = 'device/(connections|data-path|atomics-and-windows|by-hand|sharing)\\.';
/** The files that spend their time on processes, bulk data or protocols above the library's logic. */
const NOT_QUICK = '\\.lab\\.|device/(cli-|net-|diagnoses|exit|flood|incident-forked|random-calls)';
const IN_PARALLEL = { RDMA_TEST_WORKERS: '2' };

const onRealNic = Boolean(process.env.RDMA_TEST_ADDRESS);
const script = (name: string): string => join(__dirname, `../${name}.js`);

function jest(folders: string[], step: Partial<Step> = {}): Step {
  const roots = folders.map((folder) => `--roots=test/${folder}`);
  return { ...step, jest: true, args: [...roots, ...(step.args ?? [])] };
}

function onHost(name: string, folders = [name]): Stage {
  return { name, steps: () => [jest(folders)] };
}

function kernelSteps(env: NodeJS.ProcessEnv): Step[] {
  const folders = ['device', 'interop'];
  if (onRealNic) return [jest(folders, { env })];
  return [
    // These run one at a time, and so leave a processor to the host's stages.
    jest(folders, { label: '*.lab', args: ['--testRegex=\\.lab\\.test\\.js$'], env, lab: {} }),
    jest(folders, { env: { ...env, ...IN_PARALLEL }, lab: {} }),
  ];
}

function kernel(env: NodeJS.ProcessEnv = {}): Stage {
  return { name: 'kernel', bootsGuests: !onRealNic, steps: () => kernelSteps(env) };
}

const buildSanitized: Step = {
  label: 'build',
  args: [script('test/sanitized-addon')],
  prepares: true,
};

const sanitizedKernel: Stage = {
  name: 'kernel-sanitizers',
  bootsGuests: !onRealNic,
  steps: () => [buildSanitized, ...kernelSteps(sanitizedAddonEnvironment())],
};

function simulated(workers: number, env: NodeJS.ProcessEnv, step?: Partial<Step>): Step {
  return jest(['device'], { ...step, env: { ...env, RDMA_TEST_WORKERS: String(workers) } });
}

function chosenSimulator(): NodeJS.ProcessEnv {
  return simulatorEnvironment({ profile: process.env.RDMA_SIMULATOR_PROFILE ?? LAB_PROFILE });
}

const unit = onHost('unit', ['unit', 'model']);

function quickTier(): Tier {
  const args = [`--testPathIgnorePatterns=${NOT_QUICK}`];
  const steps = (): Step[] => [simulated(2, chosenSimulator(), { args })];
  return { first: [{ name: 'simulator', steps }], second: [unit], onRequest: [] };
}

function usualTier(): Tier {
  const steps = (): Step[] => [simulated(2, chosenSimulator())];
  return {
    first: [kernel()],
    second: [unit, { name: 'simulator', steps }],
    onRequest: [sanitizedKernel],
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
  const seeds = Array.from({ length: SEEDS_PER_PROFILE }, (_, i) => seed + i);
  const inLab: Stage[] = [
    {
      name: 'kernel-6.1',
      bootsGuests: true,
      steps: () => [
        jest(['device'], {
          args: [`--testRegex=${OLD_KERNEL_SLICE}`],
          env: IN_PARALLEL,
          lab: { kernel: '6.1' },
        }),
      ],
    },
    { ...onHost('lab'), bootsGuests: true },
    {
      name: 'compatibility',
      bootsGuests: true,
      steps: () => [{ args: [script('compatibility')] }],
    },
  ];
  const simulator: Stage = {
    name: 'simulator',
    steps: () =>
      [LAB_PROFILE, STRICT_PROFILE].flatMap((profile) =>
        seeds.map((seed) => simulated(2, seeded(seed, profile), { label: `${profile} ${seed}` })),
      ),
  };
  const sanitizers: Stage = {
    name: 'sanitizers',
    steps: () => [
      buildSanitized,
      simulated(2, { ...sanitizedAddonEnvironment(), ...seeded(seed, LAB_PROFILE, true) }),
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
    first: [
      kernel({ RDMA_TEST_FULL: '1', RDMA_TEST_SEED: String(seed) }),
      ...(onRealNic ? [] : inLab),
    ],
    second: [unit, simulator, model, sanitizers, onHost('package')],
    onRequest: [sanitizedKernel],
    seed,
  };
}

export function tierNamed(name: string): Tier {
  const tier = { quick: quickTier, usual: usualTier, full: fullTier }[name];
  if (tier === undefined) throw new Error(`The tiers are quick, usual and full, not ${name}.`);
  return tier();
}
