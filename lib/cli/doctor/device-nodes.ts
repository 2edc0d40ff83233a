import { closeSync, openSync, statSync } from 'node:fs';
import { shortageHint } from '../../core/errors';
import { listFolder, readText } from '../../core/sysfs';
import { asRoot, fail, ok, skip, type Verdict } from './finding';

const FOLDER = '/dev/infiniband';
const CONTAINER_NOTE = `In a container, pass it in: docker run --device ${FOLDER}`;

/** It really opens the node, since a container can forbid that whatever the mode says. */
function checkNode(node: string, sysfsEntry: string): Verdict {
  const path = `${FOLDER}/${node}`;
  const numbers = readText(`${sysfsEntry}/dev`)?.replace(':', ' ');
  if (numbers === undefined) return skip(`${path} needs its kernel module`);
  try {
    closeSync(openSync(path, 'r+'));
    return ok(`${path} opens`);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const create = [`mkdir -p ${FOLDER}`, `mknod -m 666 ${path} c ${numbers}`];
    if (code === 'ENOENT') return fail(`${path} is missing.`, create.map(asRoot), CONTAINER_NOTE);
    if (code === 'EACCES') return refused(path);
    const problem = `Opening ${path} failed with ${code}.`;
    const shortage = shortageHint(-((error as NodeJS.ErrnoException).errno ?? 0));
    if (shortage !== undefined) return fail(problem, [], shortage);
    // A device cgroup refuses with EPERM, which a new node would not cure.
    if (code === 'EPERM') return fail(problem, [], CONTAINER_NOTE);
    const recreate = [`rm -f ${path}`, ...create].map(asRoot);
    return fail(problem, recreate, CONTAINER_NOTE);
  }
}

function refused(path: string): Verdict {
  const user = `User ${process.geteuid?.()}`;
  try {
    const { mode, uid } = statSync(path);
    return fail(
      `${user} may not open ${path}, which has mode ${(mode & 0o777).toString(8)} and owner ${uid}.`,
      [asRoot(`chmod a+rw ${path}`)],
      'The udev rules of the rdma-core package do that at each boot.',
    );
  } catch {
    return fail(`${user} may not enter ${FOLDER}.`, [asRoot(`chmod a+rx ${FOLDER}`)]);
  }
}

export function checkConnectionManagerNode(sysfs: string): Verdict {
  return checkNode('rdma_cm', `${sysfs}/class/misc/rdma_cm`);
}

export function checkVerbsNode(device: string, sysfs: string): Verdict {
  const verbs = `${sysfs}/class/infiniband_verbs`;
  const node = listFolder(verbs).find((each) => readText(`${verbs}/${each}/ibdev`) === device);
  if (node !== undefined) return checkNode(node, `${verbs}/${node}`);
  return fail(`The kernel offers ${device} to no program.`, [asRoot('modprobe ib_uverbs')]);
}
