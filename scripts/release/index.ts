/**
 * `npm run check:release [-- MARKDOWN]`: packs, installs from the tarball and from git outside the
 * checkout, and runs both on the simulator and in the lab. MARKDOWN stands in for README.md.
 */
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import type * as Lab from '../../lib/lab';
import { withTemporaryFolder } from '../../lib/lab/host';
import { exitWith } from '../devices';
import { ROOT } from '../helper-addon';
import { condaEnvironment } from '../prebuilds/conda';
import { announce, run } from '../setup/step';
import type { Check } from './in-guest';
import { installFromGit, installTarball, pack } from './installs';
import { follow, STEPS, writePrograms } from './tutorial';

const NODE_VERSIONS = [20, 22, 24, 26];
const ADDRESSES = ['192.0.2.1', '198.51.100.1'];
const PREBUILD = '.*/node_modules/node-rdma/prebuilds/linux-x64/rdma\\.glibc\\.node';
const OWN_BUILD = '.*/node_modules/node-rdma/build/Release/rdma\\.node';

function firstExample(markdown: string): string {
  const example = /^```js\n(.*?)^```$/ms.exec(readFileSync(markdown, 'utf8'))?.[1];
  if (example === undefined) throw new Error(`${markdown} has no js block.`);
  return example;
}

function smokeCheck(name: string, cwd: string, node: string, prints: string): Check {
  copyFileSync(join(__dirname, 'smoke.js'), join(cwd, 'smoke.js'));
  return { name, cwd, command: [node, 'smoke.js', ...ADDRESSES], prints };
}

function newcomerChecks(install: string, cwd: string, example: string): Check[] {
  writeFileSync(join(cwd, 'example.mjs'), example);
  return [
    ...ADDRESSES.map((address) => ({
      name: `${install}, first example on ${address}`,
      cwd,
      command: [process.execPath, 'example.mjs', address],
      prints: 'hello',
    })),
    {
      name: `${install}, command line`,
      cwd,
      command: ['node_modules/.bin/node-rdma', '--help'],
      prints: '.*node-rdma.*',
    },
  ];
}

async function checkRelease(folder: string): Promise<number> {
  const example = firstExample(process.argv[2] ?? join(ROOT, 'README.md'));
  const nodes = NODE_VERSIONS.map((major) => ({
    major,
    node: join(condaEnvironment([`nodejs=${major}`]), 'bin/node'),
  }));
  const tarball = pack();
  const [fromTarball, fromGit] = [join(folder, 'tarball'), join(folder, 'git')];
  announce('installing the tarball, with no compiler');
  installTarball(fromTarball, tarball);
  announce('installing the last commit from git');
  installFromGit(fromGit);

  for (const install of [fromTarball, fromGit]) {
    writePrograms(install);
    for (const step of STEPS) {
      follow(step, install);
      console.log(`ok      ${basename(install)}, tutorial: ${step.command}`);
    }
  }

  const checks = [
    ...newcomerChecks('tarball', fromTarball, example),
    ...nodes.map(({ major, node }) =>
      smokeCheck(`tarball, Node ${major}`, fromTarball, node, `v${major}\\.\\S+ ${PREBUILD}`),
    ),
    ...newcomerChecks('git', fromGit, example),
    smokeCheck('git, smoke test', fromGit, process.execPath, `\\S+ ${OWN_BUILD}`),
  ];
  const inGuest = [process.execPath, join(__dirname, 'in-guest.js')];
  for (const install of [fromTarball, fromGit]) {
    announce(`checking the simulator of ${install}`);
    const sim = [join(install, 'node_modules/.bin/node-rdma'), 'sim', '--offline', '--'];
    run([...sim, ...inGuest, JSON.stringify(checks.filter(({ cwd }) => cwd === install))]);
  }
  const installedLab = createRequire(join(fromTarball, 'package.json'))(
    'node-rdma/lab',
  ) as typeof Lab;
  const status = await installedLab.runInLab([...inGuest, JSON.stringify(checks)], {
    cwd: folder,
    stdin: null,
    env: { ...process.env, NODE_RDMA_ADDON: undefined },
  });
  if (status === 0) console.log(`${tarball} passed all ${checks.length} checks.`);
  return status;
}

exitWith(withTemporaryFolder(join(tmpdir(), 'node-rdma-release-'), checkRelease));
