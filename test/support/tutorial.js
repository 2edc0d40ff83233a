const { chmodSync, mkdirSync, mkdtempSync, rmSync, symlinkSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { follow, STEPS, writePrograms } = require('../../dist/scripts/release/tutorial');
const { CLI } = require('./cli-runner');
const { ROOT } = require('./manual');

/** On this checkout. `npm run check:release` follows it on the installed package. */
module.exports = function tutorialSuite(needsLab) {
  test.each(STEPS.filter(({ command }) => command.includes(' lab ') === needsLab))(
    '$command prints what the tutorial shows',
    (step) => {
      const folder = mkdtempSync(join(tmpdir(), 'node-rdma-tutorial-'));
      mkdirSync(join(folder, 'node_modules/.bin'), { recursive: true });
      symlinkSync(ROOT, join(folder, 'node_modules/node-rdma'));
      symlinkSync(CLI, join(folder, 'node_modules/.bin/node-rdma'));
      chmodSync(CLI, 0o755);
      writePrograms(folder);
      try {
        expect(() => follow(step, folder)).not.toThrow();
      } finally {
        rmSync(folder, { recursive: true });
      }
    },
    600_000,
  );
};
