const fs = require('node:fs');
const path = require('node:path');
const { announce, run } = require('./step');

/**
 * @param {string} lockFile
 * @returns {Record<string, { version?: string, optional?: boolean }>}
 */
function packagesIn(lockFile) {
  return JSON.parse(fs.readFileSync(lockFile, 'utf8')).packages;
}

/**
 * Compares the lock file with npm's own record of what it installed.
 * @param {string} root
 */
function matchesLockFile(root) {
  const record = path.join(root, 'node_modules/.package-lock.json');
  if (!fs.existsSync(record)) return false;
  const locked = packagesIn(path.join(root, 'package-lock.json'));
  const installed = packagesIn(record);
  const isInPlace = (/** @type {string} */ folder) =>
    installed[folder]
      ? installed[folder].version === locked[folder].version &&
        fs.existsSync(path.join(root, folder))
      : folder === '' || locked[folder].optional;
  return (
    Object.keys(locked).every(isInPlace) &&
    Object.keys(installed).every((folder) => folder in locked)
  );
}

/** @param {string} root */
function installNpmPackages(root) {
  if (matchesLockFile(root)) return;
  announce('installing npm packages');
  // The compilers are development dependencies, which NODE_ENV=production would leave out.
  run(['npm', 'ci', '--ignore-scripts', '--include=dev', '--no-audit', '--no-fund'], { cwd: root });
}

module.exports = { installNpmPackages, matchesLockFile };
