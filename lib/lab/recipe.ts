import { createHash } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { KernelSeries } from './options';

export interface Recipe {
  /** Raise it when the build steps change in a way that the other fields do not show. */
  revision: number;
  series: KernelSeries;
  /** For a kernel from Debian's backports, in Debian's words. */
  backport?: { architecture: 'amd64' | 'arm64'; flavour: string };
  /** Packages that cover the host's programs, which a guest with another processor cannot run. */
  userland?: string[];
  hasSiw: boolean;
  /** Loaded at every boot. */
  modules: string[];
  /** What ibloop needs, loaded only for a fabric. */
  fabricModules: string[];
  /** The sources of ibloop by file name, or none if the kernel cannot have it. */
  ibloop?: Record<string, string>;
  init: string;
}

// Up to Linux 6.12 the RDMA drivers ask for these at run time, so depmod does not list them.
const CHECKSUMS = ['crc32_generic', 'crc32c_generic'];
const MODULES = [
  ...['virtio_pci', 'virtio_console', 'virtio_net', '9pnet_virtio', '9p', 'overlay'],
  ...[...CHECKSUMS, 'rdma_rxe', 'rdma_ucm'],
  ...['dummy', 'veth', 'sch_netem', '8021q', 'macvlan', 'bonding'],
];
const FABRIC_MODULES = ['rdmavt', 'ib_ipoib', 'ib_umad'];
const ARM64_USERLAND = [
  ...['dash', 'coreutils', 'grep', 'sed', 'tar', 'mount', 'util-linux', 'procps', 'iproute2'],
  ...['ibverbs-providers', 'ibverbs-utils', 'rdmacm-utils', 'libstdc++6', 'libatomic1'],
];
const IBLOOP_FOLDER = join(__dirname, '../../../lib/lab/ibloop');

// It only fetches the job from the host, so that the job can change without a new image.
const INIT = `#!/bin/busybox sh
set -e
/bin/busybox mkdir -p /proc /sys /dev /run
/bin/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
echo > /proc/sys/kernel/modprobe # the host's modules belong to another kernel
for module in /modules/*; do insmod "$module"; done

# Ports are announced in order and control is the last: once it takes a write, all are connected.
until grep -qsx control /sys/class/virtio-ports/*/name; do usleep 10000; done
for port in /sys/class/virtio-ports/*; do
  read -r name < "$port/name"
  ln -s "\${port##*/}" "/dev/lab-$name"
done
exec 3<> /dev/lab-control
echo booted >&3
# A port can report its end just ahead of its last bytes, so it is read twice.
{ cat; cat; } < /dev/lab-job > /job
. /job
`;

function ibloopSources(): Record<string, string> {
  const names = readdirSync(IBLOOP_FOLDER).filter((name) => /\.[ch]$|^Makefile$/.test(name));
  return Object.fromEntries(
    names.sort().map((name) => [name, readFileSync(join(IBLOOP_FOLDER, name), 'utf8')]),
  );
}

export function recipeFor(series: KernelSeries): Recipe {
  const common = { revision: 2, series, init: INIT };
  const rxeOnly = { ...common, hasSiw: false, modules: MODULES, fabricModules: [] };
  if (series === '6.1') return rxeOnly;
  const recent = { ...rxeOnly, modules: MODULES.filter((name) => !CHECKSUMS.includes(name)) };
  if (series === 'latest') {
    return { ...recent, backport: { architecture: 'amd64', flavour: 'amd64' } };
  }
  if (series === 'arm64') {
    // Debian has no kernel with larger pages than these.
    const backport = { architecture: 'arm64', flavour: 'arm64-16k' } as const;
    return { ...recent, backport, userland: ARM64_USERLAND };
  }
  return {
    ...common,
    hasSiw: true,
    modules: [...MODULES, 'siw'],
    fabricModules: FABRIC_MODULES,
    ibloop: ibloopSources(),
  };
}

export function cacheKey(recipe: Recipe): string {
  const digest = createHash('sha256').update(JSON.stringify(recipe)).digest('hex');
  return `${recipe.series}-${digest.slice(0, 12)}`;
}
