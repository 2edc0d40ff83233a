// Builds the addon and the TypeScript. make and tsc skip whatever is up to date.
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { configureArguments } = require('../install/configure');
const { run } = require('./step');

/** @param {string} root */
function buildAddon(root) {
  const nodeGyp = [process.execPath, 'node_modules/node-gyp/bin/node-gyp.js', '--loglevel=error'];
  const env = { ...process.env, MAKEFLAGS: '--silent --no-print-directory' };
  run([...nodeGyp, 'configure', ...configureArguments()], { cwd: root, env });
  run([...nodeGyp, 'build', `--jobs=${os.availableParallelism()}`], { cwd: root, env });
}

/** @param {string} root */
function compileTypeScript(root) {
  run([process.execPath, 'node_modules/typescript/bin/tsc', '--build'], { cwd: root });
  // tsc never removes the output of a source that was deleted or renamed.
  for (const output of fs.readdirSync(path.join(root, 'dist'), {
    recursive: true,
    encoding: 'utf8',
  })) {
    const source = path.join(root, output.replace(/\.(d\.ts|js)$/, ''));
    const isOrphan =
      /\.(ts|js)$/.test(output) && !['.ts', '.js'].some((end) => fs.existsSync(source + end));
    if (isOrphan) fs.rmSync(path.join(root, 'dist', output));
  }
}

module.exports = { buildAddon, compileTypeScript };
