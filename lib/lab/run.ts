import { chooseAccelerator } from './accelerator';
import { guestEnvironment } from './environment';
import { requirePackages } from './host';
import { type HostPlan, Hosts } from './hosts';
import { buildImage, type Task } from './image-builder';
import { cachedImage, isCached } from './image-cache';
import { isShareable, jobScript } from './job';
import { checkCommand, type LabOptions, resolveOptions, type Settings } from './options';
import { arm64Emulator, packagesToBoot, packagesToBuildImage } from './packages';
import { type Recipe, recipeFor } from './recipe';
import { exitStatusFor, interceptSignals } from './signals';

/**
 * Runs a command as root in a virtual machine that has Soft-RoCE and Soft-iWARP devices and sees
 * the host's files. Meanwhile this process's SIGINT, SIGTERM and SIGHUP go to the command.
 *
 * @returns The command's exit status: 128 + n after signal n, 127 if it was not found. With two
 * hosts, the first status that is not 0.
 * @throws If the lab cannot be built or booted, its kernel crashes, or the timeout passes.
 */
export async function runInLab(command: string[], options: LabOptions = {}): Promise<number> {
  checkCommand(command);
  const settings = resolveOptions(options);
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    throw new Error(`The lab needs Linux on x64, not ${process.platform} on ${process.arch}.`);
  }
  const recipes = settings.kernels.map(recipeFor);
  requirePackages([
    ...packagesToBoot,
    ...(settings.kernels.includes('arm64') ? [arm64Emulator] : []),
    ...(recipes.every(isCached) ? [] : packagesToBuildImage),
  ]);

  const preparation = new AbortController();
  const task = {
    signal: preparation.signal,
    report: (progress: string) => void settings.stderr.write(`lab: ${progress}\n`),
  };
  if (!isShareable(settings.cwd))
    task.report(`${settings.cwd} cannot be shared, so writes to it are dropped`);

  let hosts: Hosts | undefined;
  const releaseSignals = interceptSignals((signal) => {
    if (hosts) hosts.signal(signal);
    else preparation.abort(signal);
  });
  try {
    const plans = [];
    for (const [index, recipe] of recipes.entries()) {
      const host = recipes.length === 1 ? undefined : index + 1;
      plans.push(await prepareHost(command, settings, recipe, host, task));
    }
    task.signal.throwIfAborted();
    hosts = new Hosts(plans, settings, task.report);
    return await hosts.exitStatus();
  } catch (error) {
    if (task.signal.aborted) return exitStatusFor(task.signal.reason as NodeJS.Signals);
    throw error;
  } finally {
    releaseSignals();
  }
}

async function prepareHost(
  command: string[],
  settings: Settings,
  recipe: Recipe,
  host: number | undefined,
  task: Task,
): Promise<HostPlan> {
  const { cwd, cpus, memory, impairment, fabric } = settings;
  const { hasSiw } = recipe;
  const isArm64 = recipe.series === 'arm64';
  const environment = guestEnvironment({
    ...settings.env,
    RDMA_LAB_FABRIC: fabric,
    RDMA_LAB_HOST: host?.toString(),
  });
  const image = await cachedImage(recipe, (folder) => buildImage(recipe, folder, task));
  const wanted = isArm64 ? 'tcg' : settings.accelerator;
  const accelerator = wanted === 'auto' ? await chooseAccelerator(image, task) : wanted;
  const sharedFolder = isShareable(cwd) ? cwd : undefined;
  return {
    machine: { image, isArm64, accelerator, cpus, memory, sharedFolder, host },
    jobFor(boot) {
      const ofBoot = host === undefined ? [] : [Buffer.from(`RDMA_LAB_BOOT=${boot}`)];
      const job = { command, cwd, hasSiw, isArm64, impairment, fabric, host };
      return jobScript({ ...job, environment: [...environment, ...ofBoot] });
    },
  };
}
