import { closeSync, openSync } from 'node:fs';
import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Guest } from './guest';
import type { Task } from './image-builder';
import type { Accelerator } from './options';

// Emulation boots in less, so a KVM that needs longer is not worth having.
const PROBE_DEADLINE = 10_000;

export async function chooseAccelerator(image: string, task: Task): Promise<Accelerator> {
  if (!canOpenKvm()) return 'tcg';
  const bootId = (await readFile('/proc/sys/kernel/random/boot_id', 'utf8')).trim();
  return rememberVerdict(join(image, 'accelerator'), bootId, async () => {
    task.report('checking whether KVM works');
    const works = await bootsUnderKvm(image, task.signal);
    task.report(works ? 'using KVM' : 'no guest boots under KVM; using emulation');
    return works ? 'kvm' : 'tcg';
  });
}

/** A verdict holds until the host reboots, when its kernel or hardware may have changed. */
export async function rememberVerdict(
  file: string,
  bootId: string,
  probe: () => Promise<Accelerator>,
): Promise<Accelerator> {
  const [judgedAt, known] = (await readFile(file, 'utf8').catch(() => '')).trim().split(' ');
  if (judgedAt === bootId && (known === 'kvm' || known === 'tcg')) return known;
  const verdict = await probe();
  // A read-only cache costs only another probe.
  await writeFile(file, `${bootId} ${verdict}\n`).catch(() => {});
  return verdict;
}

function canOpenKvm(): boolean {
  try {
    closeSync(openSync('/dev/kvm', 'r+'));
    return true;
  } catch {
    return false;
  }
}

/** Inside another virtual machine, /dev/kvm may open and yet run no guest. */
async function bootsUnderKvm(image: string, signal: AbortSignal): Promise<boolean> {
  signal.throwIfAborted();
  let booted = false;
  const guest = new Guest({ image, accelerator: 'kvm', cpus: 2, memory: 512 }, (message) => {
    booted ||= message === 'booted';
    guest.kill();
  });
  const stop = (): void => guest.kill();
  const deadline = setTimeout(stop, PROBE_DEADLINE);
  signal.addEventListener('abort', stop);
  await guest.stopped;
  clearTimeout(deadline);
  signal.removeEventListener('abort', stop);
  signal.throwIfAborted();
  return booted;
}
