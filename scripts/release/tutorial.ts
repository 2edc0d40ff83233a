/** Follows docs/tutorial.md in a folder where the package is installed. */
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from '../helper-addon';

/** The first use of the lab builds its image. */
const TIMEOUT_MS = 600_000;

export interface Step {
  command: string;
  lines: string[];
}

const text = readFileSync(join(ROOT, 'docs/tutorial.md'), 'utf8');

export const STEPS: Step[] = [...text.matchAll(/^```console\n\$ (.*)\n([^]*?)\n```/gm)].map(
  ([, command, output]) => ({ command, lines: output.split('\n') }),
);

export function writePrograms(folder: string): void {
  for (const [, code, name] of text.matchAll(/^```js\n(\/\/ (\S+)\n[^]*?)^```/gm))
    writeFileSync(join(folder, name), code);
}

/**
 * Runs a step, and throws unless it prints the lines that the page shows. The lines of two programs
 * may interleave.
 */
export function follow({ command, lines }: Step, cwd: string): void {
  const env = { ...process.env, NODE_RDMA_ADDON: undefined, NODE_EXTRA_CA_CERTS: undefined };
  const { status, stdout, stderr } = spawnSync(command, {
    shell: true,
    cwd,
    env,
    encoding: 'utf8',
    timeout: TIMEOUT_MS,
  });
  const printed = stdout.trimEnd().split('\n');
  const by = (name: string, all: string[]): string =>
    all.filter((line) => line.includes(name)).join();
  const isSame =
    printed.length === lines.length &&
    ['client:', 'server:'].every((name) => by(name, printed) === by(name, lines));
  if (status !== 0 || !isSame)
    throw new Error(`${command} ended with ${status}, and printed:\n${stdout}${stderr}`);
}
