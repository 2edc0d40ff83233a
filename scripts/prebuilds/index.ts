/** `npm run prebuilds [CPU...]`: compiles the prebuilds, and checks all that would be packed. */
import { cpSync, readdirSync, rmSync } from 'node:fs';
import { basename, join } from 'node:path';
import { ROOT } from '../helper-addon';
import { announce } from '../setup/step';
import { checkPrebuilds } from './check';
import { compilePrebuild, TARGETS } from './compile';

function chooseCpus(names: string[]): (keyof typeof TARGETS)[] {
  const all = Object.keys(TARGETS) as (keyof typeof TARGETS)[];
  const unknown = names.find((name) => !Object.hasOwn(TARGETS, name));
  if (unknown !== undefined) {
    throw new Error(`There are prebuilds for ${all.join(' and ')}, and none for '${unknown}'.`);
  }
  return all.filter((arch) => names.length === 0 || names.includes(arch));
}

try {
  for (const arch of chooseCpus(process.argv.slice(2))) {
    const compiled = compilePrebuild(arch);
    const destination = join(ROOT, 'prebuilds', basename(compiled));
    rmSync(destination, { recursive: true, force: true });
    cpSync(compiled, destination, { recursive: true });
  }

  const prebuilds = readdirSync(join(ROOT, 'prebuilds'), {
    recursive: true,
    encoding: 'utf8',
  }).filter((file) => file.endsWith('.node'));
  checkPrebuilds(prebuilds.map((file) => join(ROOT, 'prebuilds', file)));
  announce(`checked ${prebuilds.join(', ')}`);
} catch (error) {
  console.error((error as Error).message);
  process.exitCode = 1;
}
