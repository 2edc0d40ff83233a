/**
 * Each lookup and open in the guest's shared folder is a round trip to the host, and those take
 * half of the time of starting a test's process. So the guest gets its own copy of what they read.
 */
import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { ROOT } from '../helper-addon';

const ARCHIVE = join(ROOT, 'build/guest-files.tar');
const NEVER_LOADED = ['*.ts', '*.mts', '*.mjs', 'esm', '*.map', '*.md', 'LICENSE', '*.cc', '*.h'];

const COVER_WORKING_FOLDER = `
mkdir /run/files /run/files-work
tar -xf "$0" -C /run/files
mount -t overlay -o lowerdir=.,upperdir=/run/files,workdir=/run/files-work files "$PWD"
cd "$PWD"
exec "$@"`;

function jestFolders(): string[] {
  const found = execFileSync('npm', ['query', '#jest, #jest *'], { cwd: ROOT, maxBuffer: 2 ** 28 });
  return (JSON.parse(String(found)) as { location: string }[]).map(({ location }) => location);
}

/**
 * Words to put before a command in the guest. What the command writes to the checkout is then
 * dropped.
 */
export function withFilesInMemory(): string[] {
  const own = ['package.json', 'dist', 'test', 'node_modules/commander'];
  const excluded = NEVER_LOADED.map((pattern) => `--exclude=${pattern}`);
  execFileSync('tar', ['-cf', ARCHIVE, ...excluded, ...own, ...jestFolders()], { cwd: ROOT });
  return ['sh', '-ec', COVER_WORKING_FOLDER, ARCHIVE];
}
