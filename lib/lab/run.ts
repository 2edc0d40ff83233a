import { chooseAccelerator } from './accelerator';
import { guestEnvironment } from './environment';
import { requirePackages } from './host';
import { buildImage } from './image-builder';
import { cachedImage, isCached } from './image-cache';
import { isShareable, jobScript } from './job';
import { checkCommand, type LabOptions, resolveOptions } from './options';
import { packagesToBoot, packagesToBuildImage } from './packages';
import { recipeFor } from './recipe';
import { exitStatusFor, interceptSignals } from './signals';
import { Supervisor } from './supervisor';

/** Emulation now and then trips over the code that the kernel patches as it boots. */
const BOOT_ATTEMPTS = 3;

/**
 * Runs a command as root in a virtual machine that has Soft-RoCE and Soft-iWARP devices and sees
 * the host's files. Meanwhile this process's SIGINT, SIGTERM and SIGHUP go to the command.
 *
 * @returns The command's exit status: 128 + n after signal n, 127 if it was not found.
 * @throws If the lab cannot be built or booted, its kernel crashes, or the timeout passes.
 */
export async function runInLab(command: string[], options: LabOptions = {}): Promise<number> {
  checkCommand(command);
  const settings = resolveOptions(options);
  const { cwd, cpus, memory, impairment, fabric } = settings;
  if (process.platform !== 'linux' || process.arch !== 'x64') {
    throw new Error(`The lab needs Linux on x64, not ${process.platform} on ${process.arch}.`);
  }
  const recipe = recipeFor(settings.kernel);
  requirePackages([...packagesToBoot, ...(isCached(recipe) ? [] : packagesToBuildImage)]);
  const environment = guestEnvironment({ ...settings.env, RDMA_LAB_FABRIC: fabric });
  const job = jobScript({ command, environment, cwd, hasSiw: recipe.hasSiw, impairment, fabric });

  const preparation = new AbortController();
  const task = {
    signal: preparation.signal,
    report: (progress: string) => void settings.stderr.write(`lab: ${progress}\n`),
  };
  const sharedFolder = isShareable(cwd) ? cwd : undefined;
  if (sharedFolder === undefined)
    task.report(`${cwd} cannot be shared, so writes to it are dropped`);

  let supervisor: Supervisor | undefined;
  const releaseSignals = interceptSignals((signal) => {
    if (supervisor) supervisor.signal(signal);
    else preparation.abort(signal);
  });
  try {
    const image = await cachedImage(recipe, (folder) => buildImage(recipe, folder, task));
    const accelerator =
      settings.accelerator === 'auto' ? await chooseAccelerator(image, task) : settings.accelerator;
    for (let attempt = 1; ; attempt++) {
      task.signal.throwIfAborted();
      supervisor = new Supervisor(
        { image, accelerator, cpus, memory, sharedFolder },
        job,
        settings,
      );
      try {
        return await supervisor.exitStatus();
      } catch (error) {
        if (!supervisor.crashedWhileBooting || attempt === BOOT_ATTEMPTS) throw error;
        task.report('the guest crashed while booting; trying again');
      }
    }
  } catch (error) {
    if (task.signal.aborted) return exitStatusFor(task.signal.reason as NodeJS.Signals);
    throw error;
  } finally {
    releaseSignals();
  }
}
