/** Builds a Valkey server that speaks RDMA, which the distributions' binaries leave out. */
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { debianMirror } from '../lib/lab/apt';
import { ROOT } from './helper-addon';
import { announce, run } from './setup/step';

/** The upstream archive of Debian 13's source package. */
const ARCHIVE = 'pool/main/v/valkey/valkey_8.1.1+dfsg1.orig.tar.xz';
const SHA256 = 'd9bbd82eecb82f359e649a0007ad3dc1b47cc15afa626348ca86b73c4ae2c7ee';

export const VALKEY_SERVER = join(ROOT, 'build/valkey-server');

export function buildValkeyServer(): void {
  if (existsSync(VALKEY_SERVER)) return;
  announce("building Valkey from Debian's source package");
  const cwd = `${VALKEY_SERVER}-source`;
  rmSync(cwd, { recursive: true, force: true });
  mkdirSync(cwd, { recursive: true });
  const download = [
    'download-file',
    `${debianMirror()}/${ARCHIVE}`,
    'source.tar.xz',
    `SHA256:${SHA256}`,
  ];
  run(['/usr/lib/apt/apt-helper', '-qq', '-o', 'APT::Sandbox::User=root', ...download], { cwd });
  run(['tar', '-xf', 'source.tar.xz', '--strip-components=1'], { cwd });
  const settings = ['BUILD_RDMA=yes', 'MALLOC=libc', 'OPTIMIZATION=-O0', 'DEBUG='];
  execFileSync('make', [`-j${availableParallelism()}`, '-C', 'src', ...settings, 'valkey-server'], {
    cwd,
    stdio: 'pipe',
  });
  renameSync(join(cwd, 'src/valkey-server'), VALKEY_SERVER);
  rmSync(cwd, { recursive: true });
}
