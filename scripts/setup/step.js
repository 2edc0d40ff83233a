const { spawnSync } = require('node:child_process');

/** @param {string} message */
function announce(message) {
  console.error(`setup: ${message}`);
}

/**
 * Runs a program, or throws. It gets neither standard input nor standard output, which belong to
 * the command that follows the set-up.
 * @param {string[]} command
 * @param {import('node:child_process').SpawnSyncOptions} [options]
 */
function run([program, ...args], options) {
  const { error, status, signal } = spawnSync(program, args, {
    stdio: ['ignore', 2, 2],
    ...options,
  });
  if (status === 0) return;
  const reason = error?.message ?? signal ?? `exit status ${status}`;
  throw new Error(`\`${[program, ...args].join(' ')}\` failed (${reason})`);
}

module.exports = { announce, run };
