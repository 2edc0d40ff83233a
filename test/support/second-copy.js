const { cpSync, mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');

const ROOT = join(__dirname, '../..');
const ADDON = 'build/Release/rdma.node';

/**
 * Installs the package a second time for the tests of a file, and gives a function that returns its
 * folder. A process must drop NODE_RDMA_ADDON before it loads that copy, or both use one addon.
 */
function useSecondCopy() {
  let folder;
  beforeAll(() => {
    folder = mkdtempSync(join(tmpdir(), 'node-rdma-copy-'));
    const filter = (path) => !/\.d\.ts$|\/lib\/(cli|lab)$/.test(path);
    for (const path of ['package.json', 'dist/lib']) {
      cpSync(join(ROOT, path), join(folder, path), { recursive: true, dereference: true, filter });
    }
    cpSync(process.env.NODE_RDMA_ADDON ?? join(ROOT, ADDON), join(folder, ADDON));
  });
  afterAll(() => rmSync(folder, { recursive: true }));
  return () => folder;
}

module.exports = { useSecondCopy };
