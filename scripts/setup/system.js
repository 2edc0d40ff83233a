const fs = require('node:fs');
const { findProgram, isInstalled } = require('../../lib/lab/packages');
const { announce, run } = require('./step');

/** @typedef {import('../../lib/lab/packages').SystemPackage} SystemPackage */

function inspectSystem() {
  const lists = '/var/lib/apt/lists';
  return {
    hasApt: fs.existsSync('/etc/debian_version') && findProgram('apt-get') !== undefined,
    hasLists: fs.existsSync(lists) && fs.readdirSync(lists).some((name) => /_Packages/.test(name)),
    isRoot: process.getuid?.() === 0,
    hasSudo: findProgram('sudo') !== undefined,
    run,
  };
}

/**
 * @param {SystemPackage[]} packages
 * @param {'debian' | 'fedora'} distribution
 */
function namesOn(packages, distribution) {
  return [...new Set(packages.flatMap((entry) => entry[distribution] ?? []))];
}

/** @param {SystemPackage[]} missing */
function explainMissing(missing) {
  const lines = [
    'packages are missing, and only on Debian can this script install them.',
    `  Debian:       apt-get install ${namesOn(missing, 'debian').join(' ')}`,
  ];
  const fedora = namesOn(missing, 'fedora');
  if (fedora.length > 0) lines.push(`  Fedora, RHEL: dnf install ${fedora.join(' ')}`);
  if (missing.some((entry) => !entry.fedora)) {
    lines.push(
      'The lab, which stands in for an RDMA device, needs Debian. Elsewhere use a device of this',
      'machine, and for the tests set RDMA_TEST_ADDRESS to its IP address.',
    );
  }
  return lines.join('\n');
}

/** @param {SystemPackage[]} packages */
function installSystemPackages(packages, system = inspectSystem()) {
  const missing = packages.filter((entry) => !isInstalled(entry));
  if (missing.length === 0) return;
  if (!system.hasApt) throw new Error(explainMissing(missing));
  const names = namesOn(missing, 'debian');
  if (!system.isRoot && !system.hasSudo) {
    throw new Error(`packages are missing. As root, run: apt-get install ${names.join(' ')}`);
  }

  announce(`installing Debian packages: ${names.join(' ')}`);
  const aptGet = [
    ...(system.isRoot ? [] : ['sudo']),
    'env',
    'DEBIAN_FRONTEND=noninteractive',
    'apt-get',
    '-qq',
  ];
  const install = [...aptGet, 'install', '--no-install-recommends', '--no-remove', ...names];
  if (system.hasLists) {
    try {
      system.run(install);
      return;
    } catch {
      announce('the package lists may be out of date; updating them');
    }
  }
  system.run([...aptGet, 'update']);
  system.run(install);
}

module.exports = { installSystemPackages };
