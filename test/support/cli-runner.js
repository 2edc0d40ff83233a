/** Runs the command line in this process, since starting Node in the lab takes seconds. */
const { Writable } = require('node:stream');
const { runProgram } = require('../../dist/lib/cli/program');
const { Terminal } = require('../../dist/lib/cli/terminal');
const { eventually } = require('./toolkit');

const CLI = require.resolve('../../dist/lib/cli/main');

const running = new Set();

/** `exited` gives { code, stdout, stderr }. With `columns`, both streams are terminals. */
function startCli(line, { columns, env = {} } = {}) {
  const output = { stdout: '', stderr: '' };
  const [stdout, stderr] = Object.keys(output).map((name) => {
    const write = (chunk, _, done) => done(void (output[name] += chunk));
    return Object.assign(new Writable({ write }), { isTTY: columns !== undefined, columns });
  });
  const stop = new AbortController();
  const session = { terminal: new Terminal({ stdout, stderr, env }), signal: stop.signal };
  const started = {
    output,
    exited: runProgram(line.split(' ').filter(Boolean), session).then((code) => {
      running.delete(started);
      return { code, ...output };
    }),
    interrupt() {
      stop.abort('SIGINT');
      return started.exited;
    },
    async printed(pattern, stream = 'stdout') {
      await eventually(() => pattern.test(output[stream]) || !running.has(started));
      expect(output).toMatchObject({ [stream]: expect.stringMatching(pattern) });
      return pattern.exec(output[stream]);
    },
  };
  running.add(started);
  return started;
}

const cli = (line, options) => startCli(line, options).exited;

async function cliJson(line) {
  const { stdout, ...rest } = await cli(`${line} --json`);
  return { ...rest, ...JSON.parse(stdout) };
}

/** A server on a free port. Its `address` is what a client types. */
async function startServer(command, host, flags = '') {
  const server = startCli(`${command} --listen ${host} --port 0 ${flags}`);
  const [, address, port] = await server.printed(/listening on (\S+:(\d+))/);
  return { ...server, address, port: Number(port) };
}

const stopClis = () => Promise.all([...running].map((started) => started.interrupt()));

module.exports = { CLI, cli, cliJson, startCli, startServer, stopClis };
