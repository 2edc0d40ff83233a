import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join, parse } from 'node:path';

export const ROOT = join(__dirname, '../..');

/** The flags that g++ needs for an addon that only tests or benchmarks use. */
export function helperAddonFlags(): string[] {
  const configuration = readFileSync(join(ROOT, 'build/config.gypi'), 'utf8');
  const headers = `${/"nodedir": "(.*)"/.exec(configuration)![1]}/include/node`;
  const flags = ['-shared', '-fPIC', '-O2', '-Wall', '-Wextra', `-I${headers}`];
  return process.env.RDMA_WERROR === '1' ? [...flags, '-Werror'] : flags;
}

/** Compiles a one-file addon, and returns its path. */
export function buildHelperAddon(source: string): string {
  const output = join(ROOT, 'build', `${parse(source).name}.node`);
  execFileSync('g++', [...helperAddonFlags(), source, '-o', output], {
    cwd: ROOT,
    stdio: 'inherit',
  });
  return output;
}
