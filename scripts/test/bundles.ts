import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../helper-addon';

const FOLDER = join(ROOT, 'build/bundles');
const BUNDLE = join(ROOT, 'test/support/bundle.js');

/** Deals test files into `count` bundles, and gives the arguments with which jest runs those. */
export function bundle(files: string[], count: number): string[] {
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER, { recursive: true });
  const sorted = [...files].sort();
  for (let index = 0; index < Math.min(count, files.length); index++) {
    const share = sorted.filter((_, place) => place % count === index);
    const source = `require(${JSON.stringify(BUNDLE)})(${JSON.stringify(share, null, 2)});\n`;
    writeFileSync(join(FOLDER, `bundle-${index + 1}.test.js`), source);
  }
  return [`--roots=${FOLDER}`];
}
