/** The steps that run on another Node, kernel, rdma-core or processor than the usual. */
import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { ROOT } from '../helper-addon';
import { condaEnvironment } from '../prebuilds/conda';
import { WITH_ARM64_ADDONS } from './arm64-addons';
import { NODE_RELEASES, nodeBinary, npmPackage } from './downloads';
import type { Step } from './stage';
import { IN_PARALLEL, jest, script, simulated } from './steps';

const NEWEST_RDMA_CORE = 65;

/** These files test the project's own tools and C++, which no release of Node affects. */
const UNIT_FILES_FOR_ONE_NODE =
  'unit/(bench|bundles|declarations|huge-pages|lab-|manual|portability|setup|simulator-|vendor-)';
/**
 * These files spend their time on bulk data and on waiting. The `unit` stage has the same channel
 * suite on TCP.
 */
const DEVICE_FILES_FOR_ONE_NODE = '\\.lab\\.|device/(channel\\.|cli-(bench|thorough))';

const ON_LATEST_KERNEL = [
  'platform/(latest|on-demand)',
  'device/(atomics-and-windows|by-hand|connections|data-path|memory)',
  'device/(net-protocols|queues)',
  'interop/(readme|stock-peers)',
];
const ON_ARM64 = [
  'platform/arm64',
  'device/(atomics-and-windows|connections|data-path|memory|pool-privacy)',
  'interop/readme',
];

const ignoring = (pattern: string): string[] => [`--testPathIgnorePatterns=${pattern}`];
const onPath = (...folders: string[]): string => [...folders, process.env.PATH].join(':');

function inGuest(files: string[], step: Partial<Step>): Step {
  const args = [`--testRegex=(${files.join('|')})\\.test\\.js$`];
  return jest(['platform', 'device', 'interop'], { args, inLab: true, bundles: 2, ...step });
}

/** Runs the host's tests on each major version of Node but the one that runs every other stage. */
export function onOtherNodes(simulator: NodeJS.ProcessEnv): Step[] {
  const others = Object.entries(NODE_RELEASES).filter(
    ([major]) => !process.versions.node.startsWith(`${major}.`),
  );
  return others.flatMap(([major, version]) => {
    const node = nodeBinary(version);
    const env = { PATH: onPath(dirname(node)), ...IN_PARALLEL };
    const [unit, device] = [UNIT_FILES_FOR_ONE_NODE, DEVICE_FILES_FOR_ONE_NODE].map(ignoring);
    return [
      jest(['unit'], { label: `${major} unit`, node, env, args: unit }),
      simulated({ ...simulator, ...env }, { label: `${major} simulator`, node, args: device }),
    ];
  });
}

/** The newest kernel, rdma-core and Node together. */
export function onLatest(): Step[] {
  const rdmaCore = condaEnvironment([`rdma-core=${NEWEST_RDMA_CORE}`]);
  const node = nodeBinary(NODE_RELEASES[26]);
  // Only the guest gets the newer libraries, since the host's QEMU links to rdma-core too.
  const wrapper = [
    ...['env', `LD_LIBRARY_PATH=${rdmaCore}/lib`],
    `PATH=${onPath(dirname(node), `${rdmaCore}/bin`, '/usr/sbin')}`,
  ];
  const env = { RDMA_LAB_KERNEL: 'latest' };
  return [
    inGuest(['platform/rxe-limits\\.lab'], { label: '*.lab', node, wrapper, env, bundles: 1 }),
    inGuest(ON_LATEST_KERNEL, { node, wrapper, env: { ...env, ...IN_PARALLEL } }),
  ];
}

export function onArm64(): Step[] {
  // Jest resolves modules with an addon, and npm has installed only the host's.
  const manifest = readFileSync(join(ROOT, 'node_modules/unrs-resolver/package.json'), 'utf8');
  const { version } = JSON.parse(manifest) as { version: string };
  const resolver = npmPackage('@unrs/resolver-binding-linux-arm64-gnu', version);
  return [
    { label: 'build', args: [script('test/arm64-addons')], prepares: true },
    inGuest(ON_ARM64, {
      node: nodeBinary(NODE_RELEASES[24], 'arm64'),
      wrapper: ['env', `NAPI_RS_NATIVE_LIBRARY_PATH=${resolver}`, ...WITH_ARM64_ADDONS],
      env: { RDMA_LAB_KERNEL: 'arm64', ...IN_PARALLEL },
    }),
  ];
}
