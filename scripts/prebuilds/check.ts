/** `node dist/scripts/prebuilds/check.js FILE...` fails unless each is a prebuild fit to ship. */
import { relative } from 'node:path';
import { ROOT } from '../helper-addon';
import { matchesSources } from '../install/sources';
import { portabilityFaults, readNeeds } from './portability';

export function checkPrebuilds(prebuilds: string[]): void {
  if (prebuilds.length === 0) throw new Error('There is no prebuild to check.');
  const faults = prebuilds.flatMap((prebuild) =>
    [
      ...portabilityFaults(readNeeds(prebuild)),
      ...(matchesSources(prebuild, ROOT) ? [] : ['was not compiled from these sources']),
    ].map((fault) => `${relative('.', prebuild)} ${fault}`),
  );
  if (faults.length > 0) throw new Error(faults.join('\n'));
}

if (require.main === module) {
  try {
    checkPrebuilds(process.argv.slice(2));
  } catch (error) {
    console.error((error as Error).message);
    process.exitCode = 1;
  }
}
