import { execFileSync } from 'node:child_process';
import { mkdir, readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { runProgram } from './host';
import type { KernelSeries } from './options';

const STABLE = 'trixie';
const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';

/** The address of the Debian archive that this system uses. */
export function debianMirror(): string {
  const uris = execFileSync('apt-get', ['--print-uris', 'update'], { encoding: 'utf8' });
  const mirror = /^'(\S+\/debian)\/dists\//m.exec(uris)?.[1];
  if (mirror === undefined) throw new Error("None of apt's sources is a Debian mirror.");
  return mirror;
}

/** Downloads and unpacks Debian packages in one folder. It installs nothing and needs no root. */
export class Apt {
  readonly #where: { cwd: string; signal: AbortSignal };
  // The folder is private, so apt's own unprivileged user could not write to it.
  readonly #options = ['-o', 'APT::Sandbox::User=root'];

  constructor(cwd: string, signal: AbortSignal) {
    this.#where = { cwd, signal };
  }

  /** Switches to fresh package lists of its own, leaving the system's as they are. */
  async refreshLists(): Promise<void> {
    const lists = join(this.#where.cwd, 'lists');
    await mkdir(join(lists, 'partial'), { recursive: true });
    this.#options.push('-o', `Dir::State::lists=${lists}`, '-o', `Dir::Cache=${this.#where.cwd}`);
    await this.#run('apt-get', ['-qq', 'update']);
  }

  /** Switches to Debian's stable release and its backports, as a system with nothing installed. */
  async useBackports(architecture: string): Promise<void> {
    const sources = join(this.#where.cwd, 'sources.list');
    const archive = `deb [signed-by=${KEYRING}] ${debianMirror()}`;
    await writeFile(sources, `${archive} ${STABLE} main\n${archive} ${STABLE}-backports main\n`);
    const settings = [
      ...[`Dir::Etc::SourceList=${sources}`, 'Dir::Etc::SourceParts=-'],
      ...[`APT::Architecture=${architecture}`, `APT::Architectures=amd64,${architecture}`],
      ...['Dir::State::status=/dev/null', 'APT::Install-Recommends=false'],
    ];
    this.#options.push(...settings.flatMap((setting) => ['-o', setting]));
    await this.refreshLists();
  }

  /** These packages, and all that installing them would bring. */
  async withDependencies(packages: string[]): Promise<string[]> {
    const plan = await this.#run('apt-get', ['--simulate', 'install', ...packages]);
    return Array.from(plan.matchAll(/^Inst (\S+)/gm), (match) => match[1]);
  }

  async dependenciesOf(...packages: string[]): Promise<string[]> {
    const listing = await this.#run('apt-cache', ['depends', ...packages]);
    return Array.from(listing.matchAll(/Depends: (\S+)/g), (match) => match[1]);
  }

  async unpack(packages: string[], destination: string): Promise<void> {
    await this.#run('apt-get', ['-qq', 'download', ...packages]);
    const archives = (await readdir(this.#where.cwd)).filter((name) => name.endsWith('.deb'));
    for (const archive of archives) {
      await runProgram('dpkg-deb', ['-x', archive, destination], this.#where);
      await rm(join(this.#where.cwd, archive));
    }
  }

  #run(program: string, args: string[]): Promise<string> {
    return runProgram(program, [...this.#options, ...args], this.#where);
  }
}

/** A series is either the release's own kernel, or an extra one with a metapackage named for it. */
export async function findKernelRelease(
  apt: Pick<Apt, 'dependenciesOf'>,
  series: KernelSeries,
): Promise<string> {
  const images = await apt.dependenciesOf('linux-image-amd64', `linux-image-${series}-amd64`);
  const image = images.find((name) => name.startsWith(`linux-image-${series}.`));
  if (image === undefined) {
    throw new Error(
      `apt offers no Linux ${series} for amd64. Debian 12 has 6.1 and, with its security ` +
        'updates, 6.12; Debian 13 has 6.12.',
    );
  }
  return image.slice('linux-image-'.length);
}

/** The newest kernel of a flavour, such as `amd64`. It follows `useBackports()`. */
export async function findBackportedRelease(apt: Apt, flavour: string): Promise<string> {
  const needed = await apt.dependenciesOf(`linux-image-${flavour}/${STABLE}-backports`);
  const image = needed.find((name) => /^linux-image-\d/.test(name));
  if (image === undefined) throw new Error(`Debian's backports have no Linux for ${flavour}.`);
  return image.slice('linux-image-'.length);
}
