/**
 * `npm start`: runs examples/transfer.ts between two processes, on each device there is.
 * Without one it uses the lab, and where that cannot run, the simulator.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { runInLab } from '../lib/lab';
import { runInSimulator } from '../lib/simulator/run';
import { exitWith, rdmaAddresses } from './devices';
import { installSystemPackages } from './setup/system';
import { packagesFor } from './setup/targets';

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

const AGAIN = [process.execPath, __filename];

/** A failure is only reported, since the simulator needs none of these packages. */
function installWhatHelps(): void {
  const cannotUseLab = { hasDevice: true, hasTestAddress: false };
  try {
    installSystemPackages(packagesFor('start', process.arch === 'x64' ? undefined : cannotUseLab));
  } catch (error) {
    console.error(`setup: ${(error as Error).message}`);
  }
}

async function withoutDevice(): Promise<number> {
  console.log('No RDMA device with an address here: using Soft-RoCE and Soft-iWARP in the lab.');
  console.log('Any rates measure a virtual machine, not a network.');
  try {
    return await runInLab(AGAIN, { stdin: null });
  } catch (error) {
    console.log(`The lab cannot run. ${(error as Error).message}`);
    console.log('Using the simulated devices instead. Any rates measure copying in memory.');
    return runInSimulator(AGAIN, { MEMLOCK: 0, NETWORK: 0 }, process.env, console.log);
  }
}

async function main(): Promise<number> {
  const isStandIn = Boolean(process.env.RDMA_LAB || process.env.RDMA_SIMULATOR);
  if (!isStandIn) installWhatHelps();
  const hosts = await rdmaAddresses();
  for (const host of hosts) await transfer(host);
  if (hosts.length > 0) return 0;
  if (isStandIn) throw new Error('The lab or the simulator has no usable RDMA device.');
  return withoutDevice();
}

exitWith(main());
