const { execFileSync, spawnSync } = require('node:child_process');
const { mkdtempSync, rmSync } = require('node:fs');
const { tmpdir } = require('node:os');
const { join } = require('node:path');
const { simulatorEnvironment } = require('../../dist/scripts/simulator');

// The binaries alone, as their makers publish them.
const RUNTIMES = [
  ['Bun', '@oven/bun-linux-x64', '1.5.0', ['bin/bun']],
  ['Deno', '@deno/linux-x64-glibc', '2.9.6', ['deno', 'run', '--allow-all']],
];

test.each(RUNTIMES)(
  '%s is refused on a machine with a device, and the fallback works',
  (name, spec, version, [binary, ...args]) => {
    const folder = mkdtempSync(join(tmpdir(), 'node-rdma-runtime-'));
    execFileSync('npm', [
      'install',
      '--no-audit',
      '--no-fund',
      '--prefix',
      folder,
      `${spec}@${version}`,
    ]);
    const { status, stdout, stderr } = spawnSync(
      join(folder, 'node_modules', spec, binary),
      [...args, require.resolve('../fixtures/fallback-program')],
      {
        encoding: 'utf8',
        env: {
          ...process.env,
          ...simulatorEnvironment(),
          DENO_NO_UPDATE_CHECK: '1',
          DO_NOT_TRACK: '1',
        },
        timeout: 60_000,
      },
    );
    rmSync(folder, { recursive: true });
    expect([status, stderr]).toEqual([0, '']);
    expect(JSON.parse(stdout)).toEqual({
      reply: 'hello',
      reason: 'unsupported-runtime',
      code: 'ERR_RDMA_NO_DEVICE',
      message: expect.stringContaining(`cannot use RDMA on ${name}`),
      devices: [],
    });
  },
  180_000,
);
