/** Queue pairs that are joined by hand, and datagrams. */
import { randomBytes, randomInt } from 'node:crypto';
import { isIPv4 } from 'node:net';
import { createDatagramEndpoint, type DatagramEndpoint, type Message } from '../../..';
import { listOf } from '../../../core/format';
import { moveSizes, read, send, write } from './transfers';
import { NotTried, type SelfCheck, type Trial, verify, verifyBytes } from './trial';

const SIZES = [1, 100, 10_000];

async function nextMessage(from: { messages(): AsyncIterator<Message> }): Promise<Message> {
  const next = await from.messages().next();
  verify(next.done !== true, 'The queue pair closed before a message arrived.');
  return next.value;
}

function byHand(type: 'rc' | 'uc'): SelfCheck {
  return async (trial) => {
    trial.need(type === 'uc' ? 'unreliableConnected' : 'unreliable');
    const ends = await trial.joined(type);
    for (const move of [send, write]) await moveSizes(ends, move, SIZES);
    if (type === 'uc') return 'sends and writes';
    await moveSizes(ends, read, SIZES);
    return 'sends, writes and reads';
  };
}

async function unreliableDatagrams(trial: Trial): Promise<string> {
  trial.need('unreliableDatagram');
  const { mtu } = trial.context.queryPort(trial.target.port);
  const queuePair = { messages: { size: mtu, count: 4 } };
  const { near, far } = await trial.joined('ud', { near: queuePair, far: queuePair });
  for (const size of [0, 1, 100, mtu]) {
    const bytes = randomBytes(size);
    await near.send(bytes);
    const { data, sender } = await nextMessage(far);
    await far.send(data, { to: sender });
    verifyBytes(`A datagram of ${size} bytes and its echo`, (await nextMessage(near)).data, bytes);
  }
  return `datagrams up to ${mtu} bytes, and replies to their sender`;
}

async function endpointAt(trial: Trial, host: string): Promise<DatagramEndpoint> {
  return trial.own(await createDatagramEndpoint({ host, queuePair: { maxRecvWr: 8 } }));
}

/** Two endpoints in the wrong partition would agree, so a connection says which is right. */
async function datagramEndpoints(trial: Trial): Promise<string> {
  trial.need('unreliableDatagram');
  const { hosts } = trial;
  for (const host of hosts) {
    await using near = await endpointAt(trial, host);
    await using far = await endpointAt(trial, host);
    const bytes = randomBytes(100);
    await near.send(bytes, await near.resolve({ host, port: far.address().port }));
    verifyBytes(`A datagram to ${host}`, (await nextMessage(far)).data, bytes);
    const { near: conn } = await trial.connection({}, host);
    const [used, wanted] = [near, conn].map(({ qp }) => qp.query().pkeyIndex);
    verify(used === wanted, `Datagrams of ${host} use the P_Key index ${used}, not ${wanted}.`);
  }
  return `found and reached, in the right partition, through ${listOf(hosts)}`;
}

async function multicast(trial: Trial): Promise<string> {
  trial.need('multicast');
  const host = trial.hosts.find(isIPv4);
  if (host === undefined) throw new NotTried('it needs an IPv4 address');
  const members = [await endpointAt(trial, host), await endpointAt(trial, host)];
  // A group of local scope that nobody else has joined, and which no router passes on.
  const group = `239.255.${randomInt(1, 255)}.${randomInt(1, 255)}`;
  const [destination] = await Promise.all(members.map((member) => member.join(group)));
  const bytes = randomBytes(100);
  await members[0].send(bytes, { ...destination, hopLimit: 1 });
  verifyBytes('A datagram to a group', (await nextMessage(members[1])).data, bytes);
  await Promise.all(members.map((member) => member.leave(group)));
  return "a member gets the group's datagram";
}

export const DATAGRAM_CHECKS = {
  'rc-by-hand': byHand('rc'),
  uc: byHand('uc'),
  ud: unreliableDatagrams,
  'datagram-endpoints': datagramEndpoints,
  multicast,
} satisfies Record<string, SelfCheck>;
