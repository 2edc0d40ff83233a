/** `npm start`: runs examples/transfer.ts between two processes, on each device there is. */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { onEachDevice } from './devices';

const EXAMPLE = join(__dirname, '../examples/transfer.js');

async function succeeds(child: ChildProcess): Promise<boolean> {
  const [code] = (await once(child, 'close')) as [number | null];
  return code === 0;
}

async function transfer(host: string): Promise<void> {
  const server = spawn(process.execPath, [EXAMPLE, 'server', host, '0'], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const served = succeeds(server);
  for await (const line of createInterface(server.stdout)) {
    const port = line.split(' ').at(-1)!;
    const client = spawn(process.execPath, [EXAMPLE, 'client', host, port], { stdio: 'inherit' });
    if (!(await succeeds(client))) server.kill();
  }
  if (!(await served)) throw new Error(`The transfer on ${host} failed.`);
}

onEachDevice(transfer);
