/** `npm start`: runs examples/transfer.ts between two processes, on each device there is. */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { networkInterfaces } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { listDevices, resolve } from '../lib';
import { runInLab } from '../lib/lab';

const EXAMPLE = join(__dirname, '../examples/transfer.js');

/** One of this machine's own addresses for each device that carries one. */
async function rdmaAddresses(): Promise<string[]> {
  const byDevice = new Map<string, string>();
  if (listDevices().length === 0) return [];
  for (const { address, internal, scopeid } of Object.values(networkInterfaces()).flatMap(
    (each) => each ?? [],
  )) {
    if (internal || scopeid) continue;
    await using conn = await resolve({ host: address, port: 1 }).catch(() => undefined);
    if (conn !== undefined && !byDevice.has(conn.device)) byDevice.set(conn.device, address);
  }
  return [...byDevice.values()];
}

async function succeeds(child: ChildProcess): Promise<boolean> {
  const [code] = (await once(child, 'close')) as [number | null];
  return code === 0;
}

async function transfer(host: string): Promise<boolean> {
  const server = spawn(process.execPath, [EXAMPLE, 'server', host, '0'], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const served = succeeds(server);
  for await (const line of createInterface(server.stdout)) {
    const port = line.split(' ').at(-1)!;
    const client = spawn(process.execPath, [EXAMPLE, 'client', host, port], { stdio: 'inherit' });
    if (!(await succeeds(client))) server.kill();
  }
  return served;
}

async function main(): Promise<number> {
  const hosts = await rdmaAddresses();
  if (hosts.length === 0) {
    if (process.env.RDMA_LAB) throw new Error('The lab has no usable RDMA device.');
    console.log('No RDMA device with an address here: using Soft-RoCE and Soft-iWARP in the lab.');
    console.log('These rates measure a virtual machine, not a network.');
    return runInLab([process.execPath, __filename], { stdin: null });
  }
  for (const host of hosts) if (!(await transfer(host))) return 1;
  return 0;
}

main().then(
  (status) => (process.exitCode = status),
  (error: Error) => {
    console.error(error.message);
    process.exitCode = 1;
  },
);
