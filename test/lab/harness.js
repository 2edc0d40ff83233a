const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { PassThrough } = require('node:stream');
const { runInLab } = require('../../dist/lib/lab');

/** Long enough to build the image as well. */
const BOOT_TIMEOUT = 600_000;
const LAB_SCRIPT = path.resolve(__dirname, '../../dist/scripts/lab.js');

/** A folder that is removed after the file's tests. */
function temporaryFolder(prefix = 'lab-test-') {
  const folder = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), prefix)));
  afterAll(() => fs.rmSync(folder, { recursive: true }));
  return folder;
}

function collect(stream) {
  const chunks = [];
  stream.on('data', (chunk) => chunks.push(chunk));
  return () => Buffer.concat(chunks);
}

/** Runs a script through the API. The result has either `status` or `error`. */
async function runScript(script, options) {
  const streams = { stdout: new PassThrough(), stderr: new PassThrough() };
  const [stdout, stderr] = Object.values(streams).map(collect);
  const outcome = await runInLab(['sh', '-c', script], {
    stdin: null,
    ...streams,
    ...options,
  }).then(
    (status) => ({ status }),
    (error) => ({ error }),
  );
  return { ...outcome, stdout: String(stdout()), stderr: String(stderr()) };
}

/** Starts the lab as a process of its own, after the shell commands in `prelude`. */
function startLab(command, { prelude = '', ...options } = {}) {
  const args = ['-c', `${prelude}\nexec "$@"`, 'sh', process.execPath, LAB_SCRIPT, ...command];
  const child = spawn('sh', args, options);
  const [stdout, stderr] = [child.stdout, child.stderr].map(collect);
  const ended = once(child, 'close').then(([status]) => ({
    status,
    stdout: stdout(),
    stderr: stderr(),
  }));
  async function printed(text) {
    while (!stdout().includes(text)) {
      const result = await Promise.race([once(child.stdout, 'data'), ended]);
      if (result.stderr) throw new Error(`the lab ended before printing ${text}: ${result.stderr}`);
    }
  }
  return { child, ended, printed };
}

module.exports = { BOOT_TIMEOUT, runScript, startLab, temporaryFolder };
