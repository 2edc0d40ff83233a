/** The steps and stages that the tiers are made of. */
import { join } from 'node:path';
import type { Fabric } from '../../lib/lab';
import type { Stage, Step } from './stage';

export const IN_PARALLEL = { RDMA_TEST_WORKERS: '2' };
const KERNEL_FOLDERS = ['device', 'interop'];
const LAB_FILES = '--testRegex=\\.lab\\.test\\.js$';

export const onRealNic = Boolean(process.env.RDMA_TEST_ADDRESS);
export const script = (name: string): string => join(__dirname, `../${name}.js`);

export function jest(folders: string[], step: Partial<Step> = {}): Step {
  const roots = folders.map((folder) => `--roots=test/${folder}`);
  return { ...step, jest: true, args: [...roots, ...(step.args ?? [])] };
}

/** Makes a stage that boots guests. When the tests run on a real NIC, the stage is left out. */
export function withGuests(name: string, ...steps: Step[]): Stage[] {
  return guestStage(name, () => steps);
}

/** As `withGuests`, for steps that download something when they are made. */
export function guestStage(name: string, steps: () => Step[]): Stage[] {
  return onRealNic ? [] : [{ name, bootsGuests: true, steps }];
}

/** Runs the `*.lab` files one at a time, which leaves a processor to the host's stages. */
export function labFiles(env: NodeJS.ProcessEnv, label = '*.lab'): Step {
  return jest(KERNEL_FOLDERS, { label, args: [LAB_FILES], env, inLab: true, bundles: 1 });
}

/** Runs all the other files for kernel devices, two at a time. */
export function kernelFiles(env: NodeJS.ProcessEnv, step: Partial<Step> = {}): Step {
  if (onRealNic) return jest(KERNEL_FOLDERS, { ...step, env });
  return jest(KERNEL_FOLDERS, {
    ...step,
    env: { ...env, ...IN_PARALLEL },
    inLab: true,
    bundles: 2,
  });
}

export function kernelStage(name: string, step: Step): Stage {
  return { name, bootsGuests: !onRealNic, steps: () => [step] };
}

/** Runs the files whose paths match `files` on a fabric. */
export function fabricSlice(fabric: Fabric, files: string): Step {
  const args = [`--testRegex=(${files})\\.test\\.js$`];
  const env = { RDMA_LAB_FABRIC: fabric };
  return jest(KERNEL_FOLDERS, { label: fabric, args, env, inLab: true, bundles: 1 });
}

/** `kernels` are those of hosts 1 and 2. */
export function acrossHosts(kernels: string): Step {
  return jest(['hosts', 'interop'], {
    label: kernels,
    args: ['--testPathIgnorePatterns=readme'],
    env: { RDMA_LAB_KERNEL: kernels, RDMA_TEST_FULL: '1' },
    inLab: true,
    twoHosts: true,
    bundles: 1,
  });
}

export function simulated(env: NodeJS.ProcessEnv, step?: Partial<Step>): Step {
  return jest(['device'], { ...step, env: { ...env, ...IN_PARALLEL } });
}
