/** Starts the servers of the benchmarks: beside their clients, or on the lab's second host. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Child, spawnOnSecondHost } from '../second-host';
import { ownCpu } from './cpu';

const hasSecondHost = process.env.RDMA_BENCH_HOSTS === '2';

/** Where the servers run, in the words of a table's title. */
export const placement = hasSecondHost ? 'between two hosts' : 'within one host';

/** The servers' address on the network of the client's address `host`. */
export function serverAddress(host: string): string {
  return hasSecondHost ? host.replace(/1$/, '2') : host;
}

function launch(program: string, args: (string | number)[]): Child {
  const start = hasSecondHost ? spawnOnSecondHost : spawn;
  return start(program, args.map(String), { env: process.env });
}

async function outputOf(program: string, args: string[]): Promise<string> {
  const child = launch(program, args);
  let output = '';
  child.stdout.on('data', (chunk: Buffer) => (output += String(chunk)));
  await once(child, 'close');
  return output;
}

/** Starts a stock server, and waits until it listens on `port` of the given kind. */
export async function startStockServer(
  program: string,
  args: (string | number)[],
  port: number,
  kind: 'tcp' | 'rdma',
): Promise<AsyncDisposable> {
  const child = launch(program, args);
  let hasEnded = false;
  const ended = once(child, 'close').finally(() => (hasEnded = true));
  child.stdout.resume();
  const listeners = (): Promise<string> =>
    kind === 'tcp' ? outputOf('ss', ['-ltn']) : outputOf('rdma', ['res', 'show', 'cm_id']);
  while (!RegExp(`LISTEN.*:${port}\\b`).test(await listeners())) {
    if (hasEnded) throw new Error(`${program} ended before it listened.`);
    await sleep(50);
  }
  return {
    async [Symbol.asyncDispose]() {
      child.kill();
      await ended;
    },
  };
}

export interface NodeServer extends Disposable {
  port: number;
  /** The nanoseconds of CPU that the server has used. The server must be on this host. */
  cpu(): Promise<number>;
}

/**
 * Starts a script with the arguments `serve HOST`, and any others. The script must call `announce`.
 */
export async function startNodeServer(script: string, ...args: string[]): Promise<NodeServer> {
  const child = launch(process.execPath, [script, 'serve', ...args]);
  child.stderr.on('data', (chunk: Buffer) => process.stderr.write(chunk));
  const lines = createInterface(child.stdout);
  const nextNumber = async (): Promise<number> => Number((await once(lines, 'line'))[0]);
  return {
    port: await nextNumber(),
    cpu: () => ((child.stdin as Writable).write('\n'), nextNumber()),
    [Symbol.dispose]: () => child.kill(),
  };
}

/** A server script calls this once it listens. The script then ends when its client does. */
export function announce(port: number): void {
  console.log(port);
  process.stdin.on('data', () => console.log(ownCpu())).on('end', () => process.exit());
}
