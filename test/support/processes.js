const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { eventually, shell, toolEnvironment } = require('./toolkit');

const running = new Set();

/** `exited` gives { code, signal, stdout, stderr }. */
function start(command, options) {
  const env = command.includes(process.execPath) ? process.env : toolEnvironment;
  const child = spawn(command[0], command.slice(1), { env, ...options });
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) child[name].on('data', (data) => (output[name] += data));
  const exited = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  const started = {
    child,
    exited,
    /** The first match in its output so far or to come. */
    async printed(pattern) {
      await eventually(() => pattern.test(output.stdout) || !running.has(started), 60_000);
      const match = pattern.exec(output.stdout);
      if (match === null) throw new Error(`It ended without printing ${pattern}: ${output.stderr}`);
      return match;
    },
    /** What its scenario returned. It must exit by itself. */
    async result() {
      const { code, signal, stdout, stderr } = await exited;
      if (code !== 0) throw new Error(`The child ended with ${code ?? signal}: ${stdout}${stderr}`);
      return JSON.parse(stdout.trim().split('\n').at(-1));
    },
  };
  running.add(started);
  void exited.then(() => running.delete(started));
  return started;
}

/** Source that calls `scenario(toolkit, input)`. The function can use nothing from around it. */
function sourceOf(scenario, input) {
  const toolkit = `require(${JSON.stringify(require.resolve('./toolkit'))})`;
  return `${toolkit}.report((${scenario})(${toolkit}, ${JSON.stringify(input)}))`;
}

function startScenario(scenario, input, { prefix = [], flags = [], ...options } = {}) {
  return start([...prefix, process.execPath, ...flags, '-e', sourceOf(scenario, input)], options);
}

function inChild(scenario, input, options) {
  return startScenario(scenario, input, options).result();
}

let nextPort = 7600 + 200 * Number(process.env.JEST_WORKER_ID ?? 0);

/** Asks the kernel, because probing the port by TCP can kill a siw listener. */
async function startStockServer(command) {
  const port = nextPort++;
  const server = start([...command, '-p', String(port)]);
  await eventually(() => RegExp(`LISTEN.*:${port}\\b`).test(shell('rdma res show cm_id')));
  return { server, port };
}

async function stopProcesses() {
  for (const { child } of running) child.kill('SIGKILL');
  await Promise.all([...running].map(({ exited }) => exited));
}

module.exports = { inChild, sourceOf, start, startScenario, startStockServer, stopProcesses };
