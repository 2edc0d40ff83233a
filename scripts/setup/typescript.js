const fs = require('node:fs');
const path = require('node:path');
const { announce, fingerprint, listFiles, run, whenChanged } = require('./step');

const OUTPUT = /\.(?:d\.([cm]?)ts|([cm]?)js)(?:\.map)?$/;

/**
 * tsc never removes the output of a source that was deleted or renamed.
 * @param {string} root
 */
function removeOrphans(root) {
  for (const output of listFiles(root, ['dist'])) {
    if (!OUTPUT.test(output)) continue;
    const sourceOf = (/** @type {string} */ language) =>
      path.join(root, path.relative('dist', output).replace(OUTPUT, `.$1$2${language}`));
    if (!['ts', 'js'].some((language) => fs.existsSync(sourceOf(language)))) {
      fs.rmSync(path.join(root, output));
    }
  }
}

/** @param {string} root */
function compileTypeScript(root) {
  /** @type {{ include: string[] }} */
  const { include } = JSON.parse(fs.readFileSync(path.join(root, 'tsconfig.json'), 'utf8'));
  const inputs = fingerprint(root, [
    ...include,
    'tsconfig.json',
    'package.json',
    'package-lock.json',
  ]);
  const compile = {
    stamp: path.join(root, 'dist/compiled.stamp'),
    inputs: [inputs],
    outputs: () => listFiles(root, ['dist']).map((file) => path.join(root, file)),
  };
  whenChanged(compile, () => {
    announce('compiling TypeScript');
    removeOrphans(root);
    const tsc = path.join(root, 'node_modules/typescript/bin/tsc');
    run([process.execPath, tsc, '-p', '.'], { cwd: root });
  });
}

module.exports = { compileTypeScript };
