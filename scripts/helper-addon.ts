import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join, parse } from 'node:path';

export const ROOT = join(__dirname, '../..');

/** Compiles a one-file addon that only tests or benchmarks use, and returns its path. */
export function buildHelperAddon(source: string): string {
  const configuration = readFileSync(join(ROOT, 'build/config.gypi'), 'utf8');
  const headers = `${/"nodedir": "(.*)"/.exec(configuration)![1]}/include/node`;
  const output = join(ROOT, 'build', `${parse(source).name}.node`);
  const flags = ['-shared', '-fPIC', '-O2', '-Wall', '-Wextra', `-I${headers}`];
  if (process.env.RDMA_WERROR === '1') flags.push('-Werror');
  execFileSync('g++', [...flags, source, '-o', output], { cwd: ROOT, stdio: 'inherit' });
  return output;
}
