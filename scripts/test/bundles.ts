import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { ROOT } from '../helper-addon';

const FOLDER = join(ROOT, 'build/bundles');
const BUNDLE = join(ROOT, 'test/support/bundle.js');

/**
 * Roughly the seconds that a file takes in a guest, for the files that are far from the usual time.
 */
const SECONDS: Record<string, number> = {
  'net-streams': 55,
  channel: 90,
  'shared-port': 25,
  'net-like-tcp': 25,
  'net-buffers': 25,
  'channel-memory': 30,
  'cli-thorough': 30,
  'incident-forked-child': 30,
  diagnoses: 22,
  exit: 24,
  rsockets: 24,
  'net-sockets': 24,
  'net-untrusted-peer': 20,
  sharing: 20,
  cluster: 20,
  'data-path': 20,
  'lifecycle-waits': 20,
};
const USUAL_SECONDS = 9;

const secondsOf = (file: string): number => SECONDS[basename(file, '.test.js')] ?? USUAL_SECONDS;

/** Each file, the slowest first, goes to the bundle that has the least work so far. */
function deal(files: string[], count: number): string[][] {
  const shares = Array.from({ length: count }, () => ({ files: [] as string[], seconds: 0 }));
  for (const file of files.toSorted().sort((a, b) => secondsOf(b) - secondsOf(a))) {
    const least = shares.reduce((best, share) => (share.seconds < best.seconds ? share : best));
    least.files.push(file);
    least.seconds += secondsOf(file);
  }
  return shares.map((share) => share.files.sort());
}

/** Deals test files into `count` bundles, and gives the arguments with which jest runs those. */
export function bundle(files: string[], count: number): string[] {
  rmSync(FOLDER, { recursive: true, force: true });
  mkdirSync(FOLDER, { recursive: true });
  for (const [index, share] of deal(files, Math.min(count, files.length)).entries()) {
    const source = `require(${JSON.stringify(BUNDLE)})(${JSON.stringify(share, null, 2)});\n`;
    writeFileSync(join(FOLDER, `bundle-${index + 1}.test.js`), source);
  }
  return [`--roots=${FOLDER}`];
}
