/** The libraries in this process, and the kernel beneath them. */
import { existsSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import type { RdmaError } from '../../core/errors';
import { listOf } from '../../core/format';
import { native } from '../../core/native';
import { diagnoseDevice } from '../../drivers/no-device';
import { listFolder, readText } from '../../core/sysfs';
import { quirksOfDevice } from '../../drivers/quirks';
import { loadedLibraries } from '../../drivers/rdma-core';
import type { Port } from '../inventory';
import { asRoot, fail, install, ok, type Verdict, warn } from './finding';

/** By what each module adds to sysfs, which also shows one that is built into the kernel. */
const CORE_MODULES = {
  ib_core: 'class/infiniband',
  ib_uverbs: 'class/infiniband_verbs',
  rdma_ucm: 'class/misc/rdma_cm',
};

/** Network drivers whose RDMA half is a module of its own. */
const RDMA_MODULES = new Map([
  ['mlx5_core', 'mlx5_ib'],
  ['mlx4_core', 'mlx4_ib'],
  ['ice', 'irdma'],
  ['i40e', 'irdma'],
  ['bnxt_en', 'bnxt_re'],
  ['qede', 'qedr'],
  ['cxgb4', 'iw_cxgb4'],
  ['hns3', 'hns_roce_hw_v2'],
  ['mana', 'mana_ib'],
  ['ionic', 'ionic_rdma'],
]);

export function checkLibraries(): Verdict {
  try {
    native();
  } catch (thrown) {
    const { message, hint, reason } = thrown as RdmaError;
    const problem = message.replace(` ${hint}`, '');
    if (reason === undefined || reason === 'unsupported-runtime') return fail(problem, [], hint);
    if (reason === 'no-addon') return fail(problem, ['npm rebuild node-rdma'], hint);
    const fix = install({
      debian: 'libibverbs1 librdmacm1 ibverbs-providers',
      fedora: 'libibverbs librdmacm',
      suse: 'libibverbs librdmacm1',
    });
    return fail(problem, [fix], 'rdma-core must be 35 or later.');
  }
  return ok(listOf(loadedLibraries()) || 'loaded');
}

export function checkModules(sysfs: string): Verdict {
  const missing = Object.entries(CORE_MODULES)
    .filter(([, path]) => !existsSync(`${sysfs}/${path}`))
    .map(([module]) => module);
  if (missing.length === 0) return ok(listOf(Object.keys(CORE_MODULES)));
  return fail(
    `The kernel has not loaded ${listOf(missing)}.`,
    [asRoot(`modprobe -a ${missing.join(' ')}`)],
    'Where modules cannot be loaded, as on most CI, use: npx node-rdma sim -- COMMAND',
  );
}

/** The best interface for a software device: one with an IPv4 address. */
function likelyInterface(): string {
  const usable = Object.entries(networkInterfaces()).find(([, addresses]) =>
    addresses?.some(({ internal, family }) => !internal && family === 'IPv4'),
  );
  return usable?.[0].split(':')[0] ?? 'INTERFACE';
}

export function checkDevicesExist(names: string[], sysfs: string): Verdict {
  if (names.length > 0) return ok(listOf(names));
  const isLoaded = (module: string): boolean => existsSync(`${sysfs}/module/${module}`);
  for (const link of listFolder(`${sysfs}/class/net`)) {
    const uevent = readText(`${sysfs}/class/net/${link}/device/uevent`) ?? '';
    const module = RDMA_MODULES.get(/^DRIVER=(.*)$/m.exec(uevent)?.[1] ?? '');
    if (module === undefined || isLoaded(module)) continue;
    const message = `There is no RDMA device, though the NIC of ${link} may offer one.`;
    return fail(message, [asRoot(`modprobe ${module}`)]);
  }
  const steps = [
    ...(isLoaded('rdma_rxe') ? [] : ['modprobe rdma_rxe']),
    `rdma link add rxe0 type rxe netdev ${likelyInterface()}`,
  ];
  return fail(
    'There is no RDMA device.',
    steps.map(asRoot),
    'That adds Soft-RoCE. For an RDMA NIC, load its driver instead.',
  );
}

export function checkProvider(device: string, ports: Port[], sysfs: string): Verdict {
  if (diagnoseDevice(device)?.reason === 'no-provider') {
    const fix = install({ debian: 'ibverbs-providers', fedora: 'libibverbs', suse: 'libibverbs' });
    return fail(`libibverbs has no provider for ${device}.`, [fix]);
  }
  const hasImmediateData = ports.some(({ transport }) => transport !== 'iwarp');
  if (hasImmediateData && quirksOfDevice(device, sysfs).reportsImmediateSendAsWrite) {
    return warn(
      'This release of the provider makes recv() and postRecv() report a send with immediate ' +
        'data as a write.',
      [],
      'Install rdma-core 44 or later, unless your distribution has patched it: --thorough tells.',
    );
  }
  return ok('libibverbs has one');
}
