/**
 * Lets tests and benchmarks on host 1 of the lab start programs on host 2, over the wire between them. As a
 * program, `lab --hosts 2 -- node second-host.js COMMAND...`, it serves that on host 2, and runs the
 * command on host 1.
 */
import { type ChildProcessWithoutNullStreams, spawn, spawnSync } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { PassThrough, type Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';

const AGENT = { host: '192.0.2.2', port: 514, noDelay: true };
const OUTPUTS = ['stdout', 'stderr'] as const;

type Ending = [code: number | null, signal: NodeJS.Signals | null];

interface Message {
  program?: string;
  args?: string[];
  env?: NodeJS.ProcessEnv;
  signal?: NodeJS.Signals;
  endInput?: true;
  quit?: true;
  stdout?: string;
  stderr?: string;
  ending?: Ending;
}

/** The part of a ChildProcess that works for a program on the other host. */
export interface Child extends EventEmitter {
  stdin: { end(): void };
  stdout: Readable;
  stderr: Readable;
  kill(signal?: NodeJS.Signals): void;
}

function send(socket: Socket, message: Message): void {
  socket.write(`${JSON.stringify(message)}\n`);
}

function onMessages(socket: Socket, handle: (message: Message) => void): void {
  createInterface({ input: socket })
    .on('line', (line) => handle(JSON.parse(line) as Message))
    .on('error', () => {});
}

function serve(): void {
  const server = createServer({ noDelay: true }, (socket) => {
    let child: ChildProcessWithoutNullStreams;
    onMessages(socket, ({ program, args, env, signal, endInput, quit }) => {
      if (quit) process.exit();
      if (signal) child.kill(signal);
      if (endInput) child.stdin.end();
      if (!program) return;
      child = spawn(program, args, { env });
      for (const name of OUTPUTS) {
        child[name]
          .setEncoding('utf8')
          .on('data', (text: string) => send(socket, { [name]: text }));
      }
      child.on('close', (...ending) => send(socket, { ending }));
    });
  });
  server.listen(AGENT);
}

/** Waits while host 2 boots. */
async function reachAgent(): Promise<Socket> {
  for (;;) {
    const socket = connect(AGENT);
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

const running = new Set<Socket>();

export function spawnOnSecondHost(
  program: string,
  args: string[],
  { env }: Pick<Message, 'env'>,
): Child {
  const reached = reachAgent();
  const tell = (message: Message): void => void reached.then((socket) => send(socket, message));
  const child = Object.assign(new EventEmitter(), {
    stdin: { end: () => tell({ endInput: true }) },
    stdout: new PassThrough(),
    stderr: new PassThrough(),
    kill: (signal: NodeJS.Signals = 'SIGTERM') => tell({ signal }),
  });
  tell({ program, args, env });
  void reached.then((socket) => {
    let ending: Ending = [null, 'SIGKILL'];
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

/** Switches host 2 off or on. The programs that ran there count as killed. */
export async function switchSecondHost(state: 'on' | 'off'): Promise<void> {
  const [code] = (await once(
    spawn('lab-power', [state, '2'], { stdio: 'inherit' }),
    'close',
  )) as Ending;
  if (code !== 0) throw new Error(`lab-power ended with ${code}.`);
  if (state === 'off') for (const socket of running) socket.destroy();
  else (await reachAgent()).destroy();
}

async function main([program, ...args]: string[]): Promise<void> {
  if (process.env.RDMA_LAB_HOST === '2') return serve();
  process.exitCode = spawnSync(program, args, { stdio: 'inherit' }).status ?? 1;
  // After a failure the lab stops host 2, which may be off.
  if (process.exitCode === 0)
    send((await reachAgent()).on('error', () => {}).resume(), { quit: true });
}

if (require.main === module) void main(process.argv.slice(2));
