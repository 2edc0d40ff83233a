/** Moves bytes through a device to itself, which is the only proof that it works. */
import { randomFillSync } from 'node:crypto';
import { openDevice, type QueuePair, resolve } from '../..';
import { kindOfInterface } from '../../core/interfaces';
import { failureOf } from '../exit';
import type { Device, Port } from '../inventory';
import { formatDuration, formatSize } from '../units';
import { asRoot, fail, ok, type Verdict } from './finding';
import { causeAmong, connectToSelf, joinByHand } from './self-connection';

const BYTES = 64 * 1024;
const TIMEOUT_MS = 10_000;
const QUEUE_PAIR = { maxSendWr: 3, maxRecvWr: 3 };

async function exchange(near: QueuePair, far: QueuePair): Promise<void> {
  const [source, copy] = [near.pd.allocate(BYTES), near.pd.allocate(BYTES)];
  const target = far.pd.allocate(BYTES, { remoteRead: true, remoteWrite: true });
  const compare = (operation: string, arrived: Buffer): void => {
    if (!arrived.equals(source.buffer)) throw new Error(`The ${operation} delivered wrong bytes.`);
  };
  const silence = new Error(`Nothing arrived within ${formatDuration(TIMEOUT_MS)}.`);
  const deadline = setTimeout(() => [near, far].forEach((qp) => qp.destroy(silence)), TIMEOUT_MS);
  try {
    randomFillSync(source.buffer);
    await Promise.all([far.recv(target), near.send(source)]);
    compare('SEND', target.buffer);
    randomFillSync(source.buffer);
    await near.write(source, target.remote);
    await near.read(copy, target.remote);
    compare('WRITE', target.buffer);
    compare('READ', copy.buffer);
  } catch (error) {
    throw await causeAmong([near, far], error);
  } finally {
    clearTimeout(deadline);
  }
}

async function transferByAddress(device: string, host: string): Promise<void> {
  const ends = await connectToSelf(device, host, { near: QUEUE_PAIR, far: QUEUE_PAIR });
  await using near = ends.near;
  await using far = ends.far;
  await exchange(near.qp, far.qp);
}

/** For a port to which no address leads. */
async function transferByHand(device: string, port: number): Promise<void> {
  await using context = openDevice(device);
  const pd = context.createProtectionDomain();
  await using near = await pd.createQueuePair({ ...QUEUE_PAIR, port });
  await using far = await pd.createQueuePair({ ...QUEUE_PAIR, port });
  await joinByHand({ near, far });
  await exchange(near, far);
}

/** An address that several devices have, as under a bond, leads to only one of them. */
export async function addressesLeadingTo(
  device: string,
  { addresses }: Port,
  inventory: Device[],
): Promise<string[]> {
  const others = inventory.filter(({ name }) => name !== device).flatMap(({ ports }) => ports);
  const leadsHere = async (host: string): Promise<boolean> => {
    if (!others.some((other) => other.addresses.includes(host))) return true;
    try {
      await using conn = await resolve({
        host,
        port: 1,
        sourceAddress: host,
        queuePair: QUEUE_PAIR,
      });
      return conn.device === device;
    } catch {
      return true; // The transfer will say what is wrong.
    }
  };
  const verdicts = await Promise.all(addresses.map(leadsHere));
  return addresses.filter((_, index) => verdicts[index]);
}

function adviceFor({ transport, interfaces }: Port): string {
  if (transport === 'iwarp' && interfaces.some((name) => kindOfInterface(name) === 'bond')) {
    return "Linux 6.12 leads no bond's address to an iWARP device. Give the interface its own.";
  }
  return 'No check explains it, so these only look for the cause. RoCE needs UDP port 4791 open.';
}

export async function checkTransfer(device: string, info: Port): Promise<Verdict> {
  const { port, addresses } = info;
  const host = addresses.at(0);
  const path = host === undefined ? `on port ${port}, joined by hand` : `through ${host}`;
  try {
    await (host === undefined ? transferByHand(device, port) : transferByAddress(device, host));
    return ok(`SEND, WRITE and READ of ${formatSize(BYTES)} ${path}`);
  } catch (error) {
    return fail(
      `A transfer ${path} failed: ${failureOf(error).message}`,
      [`rdma statistic show link ${device}/${port}`, `${asRoot('dmesg')} | tail`],
      adviceFor(info),
    );
  }
}
