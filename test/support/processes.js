const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { eventually, shell, toolEnvironment } = require('./toolkit');

const running = new Set();

const hasSecondHost = process.env.RDMA_LAB_HOST === '1';

/** `exited` gives { code, signal, stdout, stderr }. */
function start(command, { asPeer, ...options } = {}) {
  const launch =
    asPeer && hasSecondHost ? require('../../dist/scripts/second-host').spawnOnSecondHost : spawn;
  const env = command.includes(process.execPath) ? process.env : toolEnvironment;
  const child = launch(command[0], command.slice(1), { env, ...options });
  const output = { stdout: '', stderr: '' };
  for (const name of Object.keys(output)) child[name].on('data', (data) => (output[name] += data));
  const exited = once(child, 'close').then(([code, signal]) => ({ code, signal, ...output }));
  const started = {
    child,
    exited,
    /** The first match in its output so far or to come. */
    async printed(pattern, timeout = 60_000) {
      await eventually(() => pattern.test(output.stdout) || !running.has(started), timeout);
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

/** Starts the other end: on the second host if the lab has one, and otherwise here. */
const startPeer = (command, options) => start(command, { ...options, asPeer: true });

/** Waits until the output of a command on the peer's host matches. */
function untilPeerShows(script, pattern) {
  const output = async () =>
    hasSecondHost ? (await startPeer(['sh', '-c', script]).exited).stdout : shell(script);
  return eventually(async () => pattern.test(await output()));
}

/** Asks the kernel, because probing the port by TCP can kill a siw listener. */
const untilPeerListens = (port) =>
  untilPeerShows('rdma res show cm_id', RegExp(`LISTEN.*:${port}\\b`));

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

/** An environment that preloads a native fixture, after any sanitizer or simulated device. */
function preloading(fixture) {
  const libraries = [process.env.LD_PRELOAD, require.resolve(`../../build/${fixture}.node`)];
  return { ...process.env, LD_PRELOAD: libraries.filter(Boolean).join(':') };
}

let nextPort = 7600 + 200 * Number(process.env.JEST_WORKER_ID ?? 0);

async function startStockServer(command) {
  const port = nextPort++;
  const server = startPeer([...command, '-p', String(port)]);
  await untilPeerListens(port);
  return { server, port };
}

async function stopProcesses() {
  for (const { child } of running) child.kill('SIGKILL');
  await Promise.all([...running].map(({ exited }) => exited));
}

module.exports = {
  hasSecondHost,
  inChild,
  preloading,
  sourceOf,
  start,
  startPeer,
  startScenario,
  startStockServer,
  stopProcesses,
  untilPeerListens,
  untilPeerShows,
};
