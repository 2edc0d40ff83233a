/** Ties a prebuild to the sources that it was compiled from. */
import { createHash } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

function digestOfSources(root: string): string {
  const native = readdirSync(join(root, 'native'), { recursive: true, encoding: 'utf8' }).filter(
    (name) => /^[\w/]+\.(cc|h|map)$/.test(name),
  );
  const hash = createHash('sha256');
  for (const file of ['binding.gyp', ...native.sort().map((name) => `native/${name}`)]) {
    hash
      .update(`${file}\0`)
      .update(readFileSync(join(root, file)))
      .update('\0');
  }
  return `${hash.digest('hex')}\n`;
}

const recordOf = (prebuild: string): string => join(dirname(prebuild), 'sources.sha256');

export function recordSources(prebuild: string, root: string): void {
  writeFileSync(recordOf(prebuild), digestOfSources(root));
}

export function matchesSources(prebuild: string, root: string): boolean {
  const record = recordOf(prebuild);
  return existsSync(record) && readFileSync(record, 'utf8') === digestOfSources(root);
}
