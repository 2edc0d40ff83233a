/** `npm run prebuilds`: compiles this architecture's prebuild, and checks all that would be packed. */
import { cpSync, readdirSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { ROOT } from '../helper-addon';
import { announce } from '../setup/step';
import { checkPrebuilds } from './check';
import { compilePrebuild } from './compile';

try {
  const compiled = dirname(compilePrebuild());
  const destination = join(ROOT, 'prebuilds', basename(compiled));
  rmSync(destination, { recursive: true, force: true });
  cpSync(compiled, destination, { recursive: true });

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
