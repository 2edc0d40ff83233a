/** Finds the devices that a script can run on, in the lab if the machine has none. */
import { listDevices, resolve } from '../lib';
import { outwardAddresses } from '../lib/core/ip';
import { runInLab } from '../lib/lab';

/** One of this machine's own addresses for each device that carries one. */
export async function rdmaAddresses(): Promise<string[]> {
  if (process.env.RDMA_TEST_ADDRESS) return [process.env.RDMA_TEST_ADDRESS];
  if (listDevices().length === 0) return [];
  const byDevice = new Map<string, string>();
  for (const address of outwardAddresses()) {
    await using conn = await resolve({ host: address, port: 1 }).catch(() => undefined);
    if (conn !== undefined && !byDevice.has(conn.device)) byDevice.set(conn.device, address);
  }
  return [...byDevice.values()];
}

/** Makes the outcome of `main` the exit status. */
export function exitWith(main: Promise<number>): void {
  main.then(
    (status) => (process.exitCode = status),
    (error: Error) => {
      console.error(error.message);
      process.exitCode = 1;
    },
  );
}

/** Where there is no device, the whole script is run again in the lab. */
export function onEachDevice(run: (host: string) => Promise<void>): void {
  const main = async (): Promise<number> => {
    const hosts = await rdmaAddresses();
    for (const host of hosts) await run(host);
    if (hosts.length > 0) return 0;
    if (process.env.RDMA_LAB) throw new Error('The lab has no usable RDMA device.');
    console.log('No RDMA device with an address here: using Soft-RoCE and Soft-iWARP in the lab.');
    console.log('Any rates measure a virtual machine, not a network.');
    const [node, ...args] = process.argv;
    return runInLab([node, ...process.execArgv, ...args], { stdin: null });
  };
  exitWith(main());
}
