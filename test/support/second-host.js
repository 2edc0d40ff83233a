/**
 * Lets tests on host 1 of the lab start programs on host 2, over the wire between them. As a
 * program, `lab --hosts 2 -- node second-host.js COMMAND...`, it serves that on host 2, and runs the
 * command on host 1.
 */
const { spawn, spawnSync } = require('node:child_process');
const { EventEmitter, once } = require('node:events');
const net = require('node:net');
const { createInterface } = require('node:readline');
const { PassThrough } = require('node:stream');
const { setTimeout: sleep } = require('node:timers/promises');

const AGENT = { host: '192.0.2.2', port: 514, noDelay: true };
const OUTPUTS = ['stdout', 'stderr'];

const send = (socket, message) => socket.write(`${JSON.stringify(message)}\n`);

function onMessages(socket, handle) {
  createInterface({ input: socket })
    .on('line', (line) => handle(JSON.parse(line)))
    .on('error', () => {});
}

function serve() {
  const server = net.createServer({ noDelay: true }, (socket) => {
    let child;
    onMessages(socket, ({ program, args, env, signal, endInput, quit }) => {
      if (quit) process.exit();
      if (signal) child.kill(signal);
      if (endInput) child.stdin.end();
      if (!program) return;
      child = spawn(program, args, { env });
      for (const name of OUTPUTS) {
        child[name].setEncoding('utf8').on('data', (text) => send(socket, { [name]: text }));
      }
      child.on('close', (...ending) => send(socket, { ending }));
    });
  });
  server.listen(AGENT);
}

/** Waits while host 2 boots. */
async function reachAgent() {
  for (;;) {
    const socket = net.connect(AGENT);
    const signal = AbortSignal.timeout(2000);
    try {
      await once(socket, 'connect', { signal });
      return socket;
    } catch {
      socket.destroy();
      await sleep(200);
    }
  }
}

const running = new Set();

/** As much of a ChildProcess as the tests use. */
function spawnOnSecondHost(program, args, { env }) {
  const reached = reachAgent();
  const tell = (message) => void reached.then((socket) => send(socket, message));
  const child = Object.assign(new EventEmitter(), {
    stdin: { end: () => tell({ endInput: true }) },
    stdout: new PassThrough(),
    stderr: new PassThrough(),
    kill: (signal = 'SIGTERM') => tell({ signal }),
  });
  tell({ program, args, env });
  void reached.then((socket) => {
    let ending = [null, 'SIGKILL'];
    running.add(socket);
    socket.on('close', () => {
      running.delete(socket);
      child.emit('close', ...ending);
    });
    onMessages(socket, (message) => {
      for (const name of OUTPUTS) if (message[name]) child[name].write(message[name]);
      if (!message.ending) return;
      ending = message.ending;
      socket.destroy();
    });
  });
  return child;
}

/** What ran there counts as killed. */
async function switchSecondHost(state) {
  const [code] = await once(spawn('lab-power', [state, '2'], { stdio: 'inherit' }), 'close');
  if (code !== 0) throw new Error(`lab-power ended with ${code}.`);
  if (state === 'off') for (const socket of running) socket.destroy();
  else (await reachAgent()).destroy();
}

async function main([program, ...args]) {
  if (process.env.RDMA_LAB_HOST === '2') return serve();
  process.exitCode = spawnSync(program, args, { stdio: 'inherit' }).status ?? 1;
  // After a failure the lab stops host 2, which may be off.
  if (process.exitCode === 0)
    send((await reachAgent()).on('error', () => {}).resume(), { quit: true });
}

if (require.main === module) void main(process.argv.slice(2));

module.exports = { spawnOnSecondHost, switchSecondHost };
