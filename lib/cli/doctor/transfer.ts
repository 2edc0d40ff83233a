/** Moves bytes through a device to itself, which is the only proof that it works. */
import { randomBytes, randomFillSync } from 'node:crypto';
import { connect, listen, openDevice, type QueuePair } from '../..';
import { failureOf } from '../exit';
import type { Port } from '../inventory';
import { isOpen } from '../peer';
import { formatDuration, formatSize } from '../units';
import { asRoot, fail, ok, type Verdict } from './finding';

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
    // Work that was cut off fails with a mere consequence. The queue pair that ended has the cause.
    const ended = [near, far].filter((qp) => !isOpen(qp));
    const failures = await Promise.all(ended.map((qp) => qp.closed));
    throw failures.find((failure) => failure !== undefined) ?? error;
  } finally {
    clearTimeout(deadline);
  }
}

async function transferByAddress(device: string, host: string): Promise<void> {
  // The port is open to the network for a moment, so only the holder of this gets in.
  const token = randomBytes(16);
  await using listener = await listen({
    host,
    port: 0,
    queuePair: QUEUE_PAIR,
    admit: ({ privateData }) => token.equals(privateData.subarray(0, token.length)),
  });
  let firstFailure: Error | undefined;
  const giveUp = (error: Error): void => listener.destroy((firstFailure ??= error));
  listener.on('requestError', giveUp);
  const accepting = listener.getRequest().then(async (conn) => {
    await conn.accept();
    return conn;
  });
  const { port } = listener.address();
  const connecting = connect({
    host,
    port,
    sourceAddress: host,
    privateData: token,
    queuePair: QUEUE_PAIR,
    timeout: TIMEOUT_MS,
  });
  connecting.catch(giveUp);
  const ends = await Promise.allSettled([connecting, accepting]);
  try {
    const [near, far] = await Promise.all([connecting, accepting]).catch((error: unknown) => {
      throw firstFailure ?? error;
    });
    if (near.device !== device) throw new Error(`${host} leads to ${near.device} instead.`);
    await exchange(near.qp, far.qp);
  } finally {
    await Promise.all(ends.map(async (end) => end.status === 'fulfilled' && end.value.close()));
  }
}

/** For InfiniBand and Omni-Path without IPoIB. */
async function transferByHand(device: string, port: number): Promise<void> {
  await using context = openDevice(device);
  const pd = context.createProtectionDomain();
  await using near = await pd.createQueuePair({ ...QUEUE_PAIR, port });
  await using far = await pd.createQueuePair({ ...QUEUE_PAIR, port });
  await Promise.all([near.connect(far.endpoint), far.connect(near.endpoint)]);
  await exchange(near, far);
}

export async function checkTransfer(device: string, { port, addresses }: Port): Promise<Verdict> {
  const host = addresses.at(0);
  const path = host === undefined ? `on port ${port}, joined by hand` : `through ${host}`;
  try {
    await (host === undefined ? transferByHand(device, port) : transferByAddress(device, host));
    return ok(`SEND, WRITE and READ of ${formatSize(BYTES)} ${path}`);
  } catch (error) {
    return fail(
      `A transfer ${path} failed: ${failureOf(error).message}`,
      [`rdma statistic show link ${device}/${port}`, `${asRoot('dmesg')} | tail`],
      'No check explains it, so these only look for the cause. RoCE needs UDP port 4791 open.',
    );
  }
}
