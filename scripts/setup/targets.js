const fs = require('node:fs');
const { arm64Emulator, packagesToBoot, packagesToBuildImage } = require('../../lib/lab/packages');
const { buildPackages } = require('../install/build-packages');

/** @typedef {import('../../lib/lab/packages').SystemPackage} SystemPackage */
/** @typedef {{ hasDevice: boolean, hasTestAddress: boolean }} Host */

const flock = { debian: 'util-linux', fedora: 'util-linux', program: 'flock' };
const build = [...Object.values(buildPackages), flock];
const providers = { debian: 'ibverbs-providers', fedora: 'libibverbs', library: 'libibverbs' };
const lab = [...packagesToBoot, ...packagesToBuildImage];
const sudo = { debian: 'sudo', program: 'sudo' };
const testTools = [
  providers,
  { debian: 'rdmacm-utils', fedora: 'librdmacm-utils', program: 'rping' },
  { debian: 'ibverbs-utils', fedora: 'libibverbs-utils', program: 'ibv_devinfo' },
  { debian: 'iproute2', fedora: 'iproute', program: 'rdma' },
  { debian: 'curl', fedora: 'curl', program: 'curl' },
  { debian: 'openssl', fedora: 'openssl', program: 'openssl' },
  { debian: 'python3', fedora: 'python3', program: 'python3' },
  { debian: 'procps', fedora: 'procps-ng', program: 'ps' },
  { debian: 'util-linux', fedora: 'util-linux', program: 'prlimit' },
];

/**
 * What each `--for` target needs beyond the build's own packages.
 * @type {Record<string, (host: Host) => SystemPackage[]>}
 */
const targets = {
  build: () => [],
  start: (host) => [providers, ...(host.hasDevice ? [] : lab)],
  test: (host) => [...testTools, ...(host.hasTestAddress ? [] : lab)],
  full: (host) => [...targets.test(host), ...(host.hasTestAddress ? [] : [arm64Emulator, sudo])],
  lab: () => lab,
  lint: () => [{ debian: 'clang-format', fedora: 'clang-tools-extra', program: 'clang-format' }],
  bench: (host) => [
    ...targets.start(host),
    ...testTools,
    { debian: 'perftest', fedora: 'perftest', program: 'ib_write_bw' },
    { debian: 'python3-pyverbs', file: '/usr/lib/python3/dist-packages/pyverbs' },
  ],
};

/** @returns {Host} */
function inspectHost() {
  const devices = '/sys/class/infiniband';
  return {
    hasDevice: fs.existsSync(devices) && fs.readdirSync(devices).length > 0,
    hasTestAddress: Boolean(process.env.RDMA_TEST_ADDRESS),
  };
}

/** @param {string} target */
function packagesFor(target, host = inspectHost()) {
  if (!Object.hasOwn(targets, target)) {
    throw new Error(`--for takes one of ${Object.keys(targets).join(', ')}; got '${target}'`);
  }
  return [...build, ...targets[target](host)];
}

module.exports = { targets, packagesFor };
