/** What each test command runs. */
import { randomInt } from 'node:crypto';
import { FABRICS } from '../../lib/lab/options';
import { NIC_PROFILES } from '../profiles';
import { simulatorEnvironment } from '../simulator';
import { onArm64, onLatest, onOtherNodes } from './platforms';
import { sanitizedAddonEnvironment } from './sanitized-addon';
import type { Stage, Step } from './stage';
import {
  acrossHosts,
  fabricSlice,
  guestStage,
  IN_PARALLEL,
  jest,
  kernelFiles,
  kernelStage,
  labFiles,
  script,
  simulated,
  withGuests,
} from './steps';

/** The stages of each list run in order, `first` beside `second`. */
export interface Tier {
  first: Stage[];
  second: Stage[];
  /** These stages run only when the command names them. */
  onRequest: Stage[];
  seed?: number;
}

/** The simulator's profiles that behave as the lab's two drivers do. */
const LAB_PROFILE = 'rxe,siw';
/** The profile in which both transports behave exactly as specified. */
const STRICT_PROFILE = 'default';
const MODEL_PROGRAMS = 20_000;
/** The files that reach furthest into a driver. */
const OLD_KERNEL_SLICE = 'device/(connections|data-path|atomics-and-windows|by-hand|sharing)\\.';
const FABRIC_SLICE = 'infiniband';
/** The files that spend their time on processes, bulk data or protocols above the library's logic. */
const NOT_QUICK = '\\.lab\\.|device/(cli-|net-|diagnoses|exit|flood|incident-forked|random-calls)';

const QUICK_FILES = { args: [`--testPathIgnorePatterns=${NOT_QUICK}`] };
/** UBSan opens a pipe to check an object's type, and so fails a process that has no descriptors. */
const SANITIZED_FILES = { args: ['--testPathIgnorePatterns=\\.lab\\.|device/diagnoses'] };

/**
 * Measures the coverage of the code that runs in jest's own processes. The lab's guests have no
 * simulator.
 */
const COVERAGE = {
  args: [
    '--coverage',
    '--coverageProvider=v8',
    '--coverageReporters=text-summary',
    '--collectCoverageFrom=dist/lib/**/*.js',
    '--coveragePathIgnorePatterns=dist/lib/lab',
  ],
};

const buildSanitized: Step = {
  label: 'build',
  args: [script('test/sanitized-addon')],
  prepares: true,
};

function sanitizedKernel(): Stage[] {
  const [name, env] = ['kernel-sanitizers', sanitizedAddonEnvironment()];
  return [
    { name, steps: () => [buildSanitized] },
    ...withGuests(name, labFiles(env)),
    kernelStage(name, kernelFiles(env, SANITIZED_FILES)),
  ];
}

const unit: Stage = { name: 'unit', steps: () => [jest(['unit', 'model'], { env: IN_PARALLEL })] };

function simulatorStage(files?: Partial<Step>): Stage {
  const profile = process.env.RDMA_SIMULATOR_PROFILE ?? LAB_PROFILE;
  const args = [
    ...(files?.args ?? []),
    ...(process.env.RDMA_TEST_COVERAGE === '1' ? COVERAGE.args : []),
  ];
  return {
    name: 'simulator',
    steps: () => [simulated(simulatorEnvironment({ profile }), { args })],
  };
}

function quickTier(): Tier {
  return { first: [simulatorStage(QUICK_FILES)], second: [unit], onRequest: [] };
}

function usualTier(): Tier {
  const slices = FABRICS.map((fabric) => fabricSlice(fabric, FABRIC_SLICE));
  return {
    first: [
      ...withGuests('kernel', labFiles({})),
      ...withGuests('fabric', ...slices),
      kernelStage('kernel', kernelFiles({})),
    ],
    second: [unit, simulatorStage()],
    onRequest: sanitizedKernel(),
  };
}

function fullGuestStages(seed: number): Stage[] {
  const atSoakSize = { RDMA_TEST_FULL: '1', RDMA_TEST_SEED: String(seed) };
  const onFabrics = FABRICS.flatMap((fabric) => {
    const env = { RDMA_LAB_FABRIC: fabric, RDMA_TEST_SEED: String(seed) };
    return [labFiles(env, `${fabric} *.lab`), kernelFiles(env, { label: fabric })];
  });
  const oldKernel = { args: [`--testRegex=${OLD_KERNEL_SLICE}`] };
  // The stages that need one processor come first, while the host's stages take the other.
  return [
    ...withGuests('kernel', labFiles(atSoakSize)),
    ...withGuests('lab', jest(['lab'])),
    kernelStage('kernel', kernelFiles(atSoakSize)),
    ...withGuests('kernel-6.1', kernelFiles({ RDMA_LAB_KERNEL: '6.1' }, oldKernel)),
    ...guestStage('latest', onLatest),
    ...guestStage('arm64', onArm64),
    ...withGuests('fabric', ...onFabrics),
    ...withGuests('hosts', acrossHosts('6.12,6.12'), acrossHosts('6.12,6.1')),
  ];
}

function fullHostStages(seed: number): Stage[] {
  const seeded = (seed: number, profile: string, sanitize = false): NodeJS.ProcessEnv => ({
    ...simulatorEnvironment({ seed, profile, sanitize }),
    RDMA_TEST_SEED: String(seed),
  });
  const onProfile = (seed: number, profile: string, files = {}, env = {}): Step =>
    simulated({ ...seeded(seed, profile), ...env }, { ...files, label: `${profile} ${seed}` });
  const simulator = (): Step[] => [
    onProfile(seed, LAB_PROFILE, COVERAGE, { RDMA_TEST_FULL: '1' }),
    onProfile(seed + 1, STRICT_PROFILE),
    onProfile(seed + 2, LAB_PROFILE, QUICK_FILES),
    onProfile(seed + 3, STRICT_PROFILE, QUICK_FILES),
  ];
  const sanitizers = (): Step[] => [
    buildSanitized,
    simulated(
      { ...sanitizedAddonEnvironment(), ...seeded(seed, LAB_PROFILE, true) },
      SANITIZED_FILES,
    ),
  ];
  const model = [script('model'), `--programs=${MODEL_PROGRAMS}`, `--seed=${seed}`, '--jobs=1'];
  return [
    unit,
    { name: 'simulator', steps: simulator },
    { name: 'nodes', steps: () => onOtherNodes(seeded(seed, LAB_PROFILE)) },
    { name: 'profiles', steps: () => NIC_PROFILES.map((profile) => onProfile(seed, profile)) },
    { name: 'model', steps: () => [{ args: model }] },
    { name: 'sanitizers', steps: sanitizers },
    { name: 'package', steps: () => [jest(['package'])] },
  ];
}

function fullTier(): Tier {
  const seed = Number(process.env.RDMA_TEST_SEED ?? randomInt(1, 10 ** 8));
  if (!Number.isInteger(seed) || seed < 1 || seed > 10 ** 8) {
    throw new Error('RDMA_TEST_SEED must be a whole number from 1 to 100000000.');
  }
  const [first, second] = [fullGuestStages(seed), fullHostStages(seed)];
  return { first, second, onRequest: sanitizedKernel(), seed };
}

export function tierNamed(name: string): Tier {
  const tier = { quick: quickTier, usual: usualTier, full: fullTier }[name];
  if (tier === undefined) throw new Error(`The tiers are quick, usual and full, not ${name}.`);
  return tier();
}
