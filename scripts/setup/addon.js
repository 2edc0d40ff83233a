const os = require('node:os');
const path = require('node:path');
const { configureArguments } = require('../install/configure');
const { announce, fingerprint, listFiles, run, whenChanged } = require('./step');

const COMPILER_VARIABLES = [
  'CC',
  'CXX',
  'CPPFLAGS',
  'CFLAGS',
  'CXXFLAGS',
  'LDFLAGS',
  'GYP_DEFINES',
];

/** @param {string} root */
function buildAddon(root) {
  const nodeGyp = (/** @type {string[]} */ ...args) => {
    const script = path.join(root, 'node_modules/node-gyp/bin/node-gyp.js');
    const env = { ...process.env, MAKEFLAGS: '--silent --no-print-directory' };
    run([process.execPath, script, '--loglevel=error', ...args], { cwd: root, env });
  };
  const configuration = [
    root,
    process.version,
    configureArguments(),
    COMPILER_VARIABLES.map((name) => process.env[name]),
    fingerprint(root, ['binding.gyp', 'node_modules/node-addon-api/package.json']),
    // binding.gyp may find its sources by listing the folder.
    listFiles(root, ['native']),
  ];
  const configure = {
    stamp: path.join(root, 'build/configured.stamp'),
    inputs: configuration,
    outputs: () => [path.join(root, 'build/Makefile')],
  };
  whenChanged(configure, () => nodeGyp('configure', ...configureArguments()));

  const compile = {
    stamp: path.join(root, 'build/compiled.stamp'),
    inputs: [configuration, fingerprint(root, ['native'])],
    outputs: () =>
      listFiles(root, ['build/Release'])
        .filter((file) => file.endsWith('.node'))
        .map((file) => path.join(root, file)),
  };
  whenChanged(compile, () => {
    announce('compiling the addon');
    nodeGyp('build', `--jobs=${os.availableParallelism()}`);
  });
}

module.exports = { buildAddon };
