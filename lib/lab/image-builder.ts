import { existsSync } from 'node:fs';
import { copyFile, mkdir, readdir, rm, symlink, writeFile } from 'node:fs/promises';
import { availableParallelism, tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { Apt, findBackportedRelease, findKernelRelease } from './apt';
import { runProgram, withTemporaryFolder } from './host';
import type { Recipe } from './recipe';

export interface Task {
  signal: AbortSignal;
  report: (progress: string) => void;
}

interface Build extends Task {
  recipe: Recipe;
  cwd: string;
  /** Where the packages are unpacked. */
  tree: string;
}

/** Writes `vmlinuz`, `initrd` and any `userland` into `destination`. */
export async function buildImage(recipe: Recipe, destination: string, task: Task): Promise<void> {
  task.report(`building the image of the kernel '${recipe.series}', which is kept for later runs`);
  await withTemporaryFolder(join(tmpdir(), 'rdma-lab-'), async (cwd) => {
    const build = { ...task, recipe, cwd, tree: join(cwd, 'tree') };
    const release = recipe.backport
      ? await fetchBackport(build, recipe.backport, join(destination, 'userland'))
      : await fetchPackages(build);
    // Debian 13 keeps modules under /usr/lib, and kmod looks under /lib.
    if (!existsSync(join(build.tree, 'lib'))) await symlink('usr/lib', join(build.tree, 'lib'));
    if (recipe.hasSiw) await compileSiw(build, release);
    if (recipe.ibloop) await compileIbloop(build, release, recipe.ibloop);
    await packInitrd(build, release, join(destination, 'initrd'));
    const kernel = recipe.backport ? `lib/modules/${release}/vmlinuz` : `boot/vmlinuz-${release}`;
    await copyFile(join(build.tree, kernel), join(destination, 'vmlinuz'));
  });
}

async function fetchPackages({ recipe, cwd, tree, signal, report }: Build): Promise<string> {
  const apt = new Apt(cwd, signal);
  const fetchAll = async (): Promise<string> => {
    const release = await findKernelRelease(apt, recipe.series);
    const packages = [`linux-image-${release}`, 'busybox-static'];
    if (recipe.hasSiw) {
      const headers = `linux-headers-${release}`;
      const needed = await apt.dependenciesOf(headers);
      packages.push(`linux-source-${recipe.series}`, headers);
      packages.push(...needed.filter((name) => /^linux-(headers|kbuild)-/.test(name)));
    }
    report(`downloading and unpacking ${packages.join(', ')}`);
    await apt.unpack(packages, tree);
    return release;
  };
  try {
    return await fetchAll();
  } catch {
    signal.throwIfAborted();
    report("the system's package lists may be out of date; fetching fresh ones");
    await apt.refreshLists();
    return fetchAll();
  }
}

async function fetchBackport(
  { recipe, cwd, tree, signal, report }: Build,
  { architecture, flavour }: NonNullable<Recipe['backport']>,
  userland: string,
): Promise<string> {
  const apt = new Apt(cwd, signal);
  await apt.useBackports(architecture);
  const release = await findBackportedRelease(apt, flavour);
  const kernel = ['base', 'binary', 'modules'].map((part) => `linux-${part}-${release}`);
  report(`downloading and unpacking ${[...kernel, ...(recipe.userland ?? [])].join(', ')}`);
  await apt.unpack([...kernel, 'busybox-static'], tree);
  // The guest's busybox may be for another processor, and this host runs one to pack the image.
  await apt.unpack(['busybox-static:amd64'], join(cwd, 'tools'));
  if (recipe.userland) await apt.unpack(await apt.withDependencies(recipe.userland), userland);
  return release;
}

/** Debian leaves Soft-iWARP out of its kernels. */
async function compileSiw(build: Build, release: string): Promise<void> {
  const sources = join(build.tree, 'usr/src');
  const linux = `linux-source-${build.recipe.series}`;
  const siw = `${linux}/drivers/infiniband/sw/siw`;
  build.report('extracting the source of siw');
  await runProgram('tar', ['-xf', join(sources, `${linux}.tar.xz`), '--occurrence', siw], build);

  await compileModule(build, release, join(build.cwd, siw), ['CONFIG_RDMA_SIW=m']);
}

async function compileIbloop(
  build: Build,
  release: string,
  sources: Record<string, string>,
): Promise<void> {
  const folder = join(build.cwd, 'ibloop');
  await mkdir(folder);
  for (const [name, text] of Object.entries(sources)) await writeFile(join(folder, name), text);
  await compileModule(build, release, folder);
}

/** Compiles the module that `folder` is named for, and adds it to the unpacked kernel's. */
async function compileModule(
  build: Build,
  release: string,
  folder: string,
  settings: string[] = [],
): Promise<void> {
  const name = basename(folder);
  build.report(`compiling ${name}`);
  const sources = join(build.tree, 'usr/src');
  const headers = join(sources, `linux-headers-${release}`);
  const common = (await readdir(sources)).find((entry) => entry.endsWith('-common'));
  // The packaged Makefile includes the common one from /usr/src.
  await writeFile(join(headers, 'Makefile'), `include ${sources}/${common}/Makefile\n`);
  // Without vmlinux the build skips BTF, and so needs no pahole.
  await rm(join(headers, 'vmlinux'), { force: true });
  const target = [`M=${folder}`, ...settings, 'modules'];
  await runProgram('make', ['-s', `-j${availableParallelism()}`, '-C', headers, ...target], build);
  const stripped = ['-g', join(folder, `${name}.ko`), '-o', compiledModule(build, release, name)];
  await runProgram('strip', stripped, build);
}

function compiledModule({ tree }: Build, release: string, name: string): string {
  return join(tree, `lib/modules/${release}/kernel/${name}.ko`);
}

function busyboxIn(tree: string): string {
  return join(tree, existsSync(join(tree, 'bin/busybox')) ? '' : 'usr', 'bin/busybox');
}

async function packInitrd(build: Build, release: string, initrd: string): Promise<void> {
  build.report('packing the initial file system');
  const root = join(build.cwd, 'initrd');
  await mkdir(join(root, 'bin'), { recursive: true });
  await copyFile(busyboxIn(build.tree), join(root, 'bin/busybox'));
  await writeFile(join(root, 'init'), build.recipe.init, { mode: 0o755 });

  await runProgram('depmod', ['-b', build.tree, release], build);
  const { modules, fabricModules, ibloop } = build.recipe;
  const atBoot = await inLoadOrder(build, release, modules);
  const all = await inLoadOrder(build, release, [...modules, ...fabricModules]);
  await copyModules(build, atBoot, join(root, 'modules'));
  await copyModules(build, all.slice(atBoot.length), join(root, 'fabric-modules'));
  if (ibloop) await copyFile(compiledModule(build, release, 'ibloop'), join(root, 'ibloop.ko'));
  const pack = 'find . | "$1" cpio -o -H newc > "$0"';
  const packer = busyboxIn(build.recipe.backport ? join(build.cwd, 'tools') : build.tree);
  await runProgram('sh', ['-c', pack, initrd, packer], { cwd: root, signal: build.signal });
}

/** Numbers them, so that a shell's wildcard gives their order. */
async function copyModules(build: Build, files: string[], folder: string): Promise<void> {
  await mkdir(folder);
  for (const [index, file] of files.entries()) {
    const copy = join(folder, `${String(index).padStart(3, '0')}-${basename(file)}`);
    await copyFile(file, copy);
    if (copy.endsWith('.xz')) await runProgram('xz', ['-d', copy], build);
  }
}

/** The files of these modules, each after those that it needs. */
async function inLoadOrder(build: Build, release: string, names: string[]): Promise<string[]> {
  const withoutHostSettings = ['-C', '/dev/null', '-d', build.tree, '-S', release];
  const steps = await runProgram(
    'modprobe',
    [...withoutHostSettings, '--show-depends', '--all', ...names],
    build,
  );
  return [...new Set(Array.from(steps.matchAll(/^insmod (.+\.ko\S*)/gm), (match) => match[1]))];
}
