// Installs what is missing and builds. It runs straight after cloning, so it has no dependencies.
const fs = require('node:fs');
const path = require('node:path');
const { parseArgs } = require('node:util');
const { buildAddon, compileTypeScript } = require('./setup/build');
const { installNpmPackages } = require('./setup/npm');
const { run } = require('./setup/step');
const { installSystemPackages } = require('./setup/system');
const { packagesFor, targets } = require('./setup/targets');

/**
 * @param {string} root The checkout.
 * @param {string} target A key of `targets`.
 */
function setUp(root, target) {
  installSystemPackages(packagesFor(target));
  // Two runs of npm, node-gyp or tsc in one folder delete each other's files, so set-ups take turns.
  // The lock belongs to this descriptor, and so outlives the program that takes it.
  const lock = fs.openSync(root, 'r');
  try {
    run(['flock', '0'], { stdio: [lock, 2, 2] });
    installNpmPackages(root);
    buildAddon(root);
    compileTypeScript(root);
  } finally {
    fs.closeSync(lock);
  }
}

if (require.main === module) {
  try {
    const { values } = parseArgs({ options: { for: { type: 'string', default: 'build' } } });
    setUp(path.dirname(__dirname), values.for);
  } catch (error) {
    console.error(`setup: ${error instanceof Error ? error.message : error}`);
    process.exitCode = 1;
  }
}

module.exports = {
  setUp,
  targets,
  packagesFor,
  installSystemPackages,
  installNpmPackages,
  buildAddon,
  compileTypeScript,
};
