const { spawnSync } = require('node:child_process');
const { createHash } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');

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

/**
 * The files at or under each of `names`, relative to `root`.
 * @param {string} root
 * @param {string[]} names
 * @returns {string[]}
 */
function listFiles(root, names) {
  return names.flatMap((name) => {
    const stats = fs.statSync(path.join(root, name), { throwIfNoEntry: false });
    if (!stats?.isDirectory()) return stats ? [name] : [];
    const children = fs.readdirSync(path.join(root, name)).sort();
    return listFiles(
      root,
      children.map((child) => path.join(name, child)),
    );
  });
}

/**
 * Changes whenever a file at or under one of `names` is written, added or removed.
 * @param {string} root
 * @param {string[]} names
 */
function fingerprint(root, names) {
  const hash = createHash('sha256');
  for (const file of listFiles(root, names)) {
    const { size, mtimeMs } = fs.statSync(path.join(root, file));
    hash.update(`${file}\0${size}\0${mtimeMs}\0`);
  }
  return hash.digest('hex');
}

/**
 * Calls `action` unless it last succeeded with the same inputs and its outputs are all still there.
 * @param {{ stamp: string, inputs: unknown[], outputs: () => string[] }} step
 * @param {() => void} action
 */
function whenChanged({ stamp, inputs, outputs }, action) {
  const last = readStamp(stamp);
  const lostOutput = last.outputs.some((file) => !fs.existsSync(file));
  if (!lostOutput && last.inputs === JSON.stringify(inputs)) return;
  fs.rmSync(stamp, { force: true });
  action();
  fs.writeFileSync(stamp, JSON.stringify({ inputs: JSON.stringify(inputs), outputs: outputs() }));
}

/**
 * @param {string} stamp
 * @returns {{ inputs?: string, outputs: string[] }}
 */
function readStamp(stamp) {
  try {
    return JSON.parse(fs.readFileSync(stamp, 'utf8'));
  } catch {
    return { outputs: [] };
  }
}

module.exports = { announce, run, listFiles, fingerprint, whenChanged };
