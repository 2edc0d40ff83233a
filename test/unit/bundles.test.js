const { spawnSync } = require('node:child_process');
const { mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { buildSync } = require('esbuild');

const PROGRAM = require.resolve('../fixtures/fallback-program');
const REQUIRE = "const require = (await import('node:module')).createRequire(import.meta.url);";

test.each([
  ['cjs', 'bundle.cjs', ''],
  ['esm', 'bundle.mjs', REQUIRE],
])(
  'a bundle as %s says to mark the package external, with the fallback too',
  (format, name, js) => {
    const folder = mkdtempSync(join(tmpdir(), 'node-rdma-bundle-'));
    const outfile = join(folder, name);
    buildSync({
      entryPoints: [PROGRAM],
      bundle: true,
      platform: 'node',
      format,
      outfile,
      banner: { js },
    });
    const { stdout, stderr } = spawnSync(process.execPath, [outfile], { encoding: 'utf8' });
    rmSync(folder, { recursive: true });
    expect(stderr.match(/Warning: .*Mark the package external/g)).toHaveLength(1);
    expect(JSON.parse(stdout)).toMatchObject({
      reply: 'hello',
      reason: 'no-addon',
      message: expect.stringContaining('Mark the package external'),
    });
  },
);
