import { type Connection, listDevices } from '..';
import { createPool } from '../channel';
import { hasCode } from '../core/errors';
import { isIpAddress } from './address';
import { CHANNEL_OPERATIONS, joinChannel, measureCalls, serveChannels } from './bench/channel';
import { chart } from './bench/chart';
import { Driver, OPERATIONS } from './bench/driver';
import { measure, type Measurement, plannedTime, type Step } from './bench/measure';
import {
  decodeGrant,
  DEFAULT_PORT,
  encodePlan,
  MAX_DEPTH,
  MAX_SIZE,
  type Plan,
  Refusal,
} from './bench/protocol';
import { benchService } from './bench/server';
import type { Command, Session } from './command';
import { dial, type Target } from './dial';
import { Exit, type Failure, failureOf, interruptedStatus, UsageError } from './exit';
import type { Options, Values } from './options';
import { afterGrace, peerOf, rootCause } from './peer';
import { roleAndAddressOf, ROLE_OPTIONS } from './roles';
import { runServer } from './serve';
import { formatDuration, formatSize } from './units';
import { choice, count, duration, list, size, sizeRange } from './values';
import { watched } from './watchdog';

/** perftest's -d names a device. */
function readDepth(text: string): number {
  if (/^[a-z]/i.test(text) || isIpAddress(text)) {
    throw new UsageError(
      `-d is the number of operations in flight here. For a device, use --device ${text}.`,
    );
  }
  return count(1, MAX_DEPTH)(text);
}

const options = {
  channel: { help: 'Measure calls on a channel. Both sides need this option' },
  op: {
    role: 'client',
    short: 'o',
    value: { name: 'LIST', read: list(choice(OPERATIONS)), isList: true },
    default: OPERATIONS.join(),
    help: 'The operations',
  },
  size: {
    role: 'client',
    short: 's',
    value: { name: 'LIST', read: list(sizeRange(1, MAX_SIZE)), isList: true },
    default: '64,1k,4k,16k,64k,256k,1M',
    help: 'Sizes, or doubling ranges like 1k..1M',
  },
  time: {
    role: 'client',
    short: 't',
    value: { name: 'TIME', read: duration(1, 3_600_000) },
    default: '500ms',
    help: 'Spend this on each latency and each bandwidth',
  },
  depth: {
    role: 'client',
    short: 'd',
    value: { name: 'N', read: readDepth },
    default: '32',
    help: 'Operations in flight, for bandwidth',
  },
  spin: {
    value: { name: 'TIME', read: duration(0, 1000) },
    default: '0',
    help: 'Poll this long after a completion before sleeping',
  },
  ...ROLE_OPTIONS,
  'max-size': {
    role: 'server',
    value: { name: 'SIZE', read: size(1, MAX_SIZE) },
    default: '64MiB',
    help: 'The most memory that a client may have pinned',
  },
  'max-time': {
    role: 'server',
    value: { name: 'TIME', read: duration(1000) },
    default: '10m',
    help: 'The longest that a client may stay',
  },
} satisfies Options;

async function join(
  target: Target,
  plan: Plan,
  spin: number,
  session: Session,
): Promise<[Connection, Driver]> {
  const { size: bytes, depth } = plan;
  const queuePair = { maxSendWr: depth, maxRecvWr: depth, spin };
  const prepare = async (conn: Connection): Promise<Driver> =>
    new Driver(conn, await conn.pd.allocateAsync(bytes), await conn.pd.allocateAsync(bytes), depth);
  try {
    return await dial(
      'bench',
      target,
      { queuePair, privateData: encodePlan(plan) },
      session,
      prepare,
    );
  } catch (error) {
    throw (hasCode(error, 'ERR_RDMA_REJECTED') && Refusal.fromBytes(error.privateData)) || error;
  }
}

/** A connection of either kind, ready to be measured. */
interface Subject {
  ends: { peer: string; device: string; transport: string; localAddress: string };
  measure(step: Step): Promise<Measurement>;
  close(): Promise<void>;
}

async function openVerbs(
  target: Target,
  plan: Plan,
  spin: number,
  session: Session,
): Promise<Subject> {
  const [conn, driver] = await join(target, plan, spin, session);
  const { device, transport, localAddress } = conn;
  return {
    ends: { peer: peerOf(conn), device, transport, localAddress },
    async measure(step) {
      try {
        driver.remote = decodeGrant(conn.privateData, plan.size);
        return await watched(conn, target.timeout, () =>
          measure(conn, driver, step, session.signal),
        );
      } catch (thrown) {
        throw await rootCause(conn, thrown);
      }
    },
    close: () => conn.close({ timeout: 0 }),
  };
}

async function openChannel(
  target: Target,
  plan: Plan,
  spin: number,
  session: Session,
): Promise<Subject> {
  const channel = await joinChannel(target, encodePlan(plan), spin, session);
  const pool = createPool({ bytes: plan.size });
  const into = await pool.take(plan.size);
  const { localAddress } = channel;
  const device = channel.device!;
  const { transport } = listDevices().find(({ name }) => name === device)!;
  const progress = (): number => channel.stats().bytesReceived;
  afterGrace(session.signal).addEventListener('abort', () => channel.destroy());
  return {
    ends: { peer: peerOf(channel), device, transport, localAddress },
    measure: (step) =>
      watched(
        channel,
        target.timeout,
        () => measureCalls(channel, into, step, session.signal),
        progress,
      ),
    close: () => channel.close().then(() => pool.close()),
  };
}

async function runClient(
  target: Target,
  { op, size: sizes, time, depth, spin, json, channel }: Values<typeof options>,
  session: Session,
): Promise<number> {
  const { terminal, signal } = session;
  const steps = (channel ? CHANNEL_OPERATIONS : op).flatMap((operation) =>
    sizes.toSorted((a, b) => a - b).map((size) => ({ operation, size, depth, time })),
  );
  const seconds = (steps.length * plannedTime(time)) / 1000;
  const plan = { size: Math.max(...sizes), depth, seconds };
  const subject = await (channel ? openChannel : openVerbs)(target, plan, spin * 1000, session);
  const { peer, device, transport, localAddress } = subject.ends;
  const results: Measurement[] = [];
  let error: Failure | undefined;

  if (!json) {
    terminal.print(
      `BENCH ${peer} from ${localAddress} on ${device}`,
      `${formatDuration(time)} of latency with 1 in flight, then of bandwidth with ${depth}`,
    );
  }
  try {
    for (const step of steps) {
      const position = `${results.length + 1}/${steps.length}`;
      terminal.progress(`[${position}] ${step.operation} ${formatSize(step.size)}`);
      const result = await subject.measure(step);
      if (signal.aborted) break;
      results.push(result);
    }
  } catch (thrown) {
    if (!signal.aborted) error = failureOf(thrown);
  }
  await subject.close();

  if (json) terminal.printJson({ peer, device, transport, depth, results, error });
  else terminal.print(...chart(results, terminal));
  if (error) terminal.complain(`node-rdma bench: ${error.message}`);
  if (error) return Exit.failure;
  return results.length === steps.length ? Exit.success : interruptedStatus(signal);
}

export const bench: Command<typeof options> = {
  name: 'bench',
  summary: 'Measure latency and bandwidth between two hosts',
  description:
    'Measure the latency and bandwidth of WRITE, READ and SEND, or of a channel, at each size.\n' +
    `Start the server on one host and the client on another. The default port is ${DEFAULT_PORT}.`,
  usage: ['HOST[:PORT] [options]', '--listen [HOST][:PORT] [options]'],
  operands: '[ADDRESS]',
  options,
  examples: [
    '--listen',
    '192.0.2.1',
    '192.0.2.1 --channel',
    '192.0.2.1 --op write --size 4k..1MiB --time 2s --json',
  ],
  exitStatuses:
    '0 all was measured, 1 a failure or a refusal, 2 wrong usage, 3 no usable device, 130 Ctrl-C',

  run(args, session) {
    const { values } = args;
    const side = roleAndAddressOf(args, options, DEFAULT_PORT);
    if (values.channel && args.given.has('op')) {
      throw new UsageError('--op is for verbs. With --channel, both kinds of call are measured.');
    }
    if (side.role === 'client') return runClient({ ...values, ...side }, values, session);
    const { 'max-size': maxSize, 'max-time': maxTime, spin } = values;
    const limits = { maxSize, maxTime, spin: spin * 1000 };
    if (values.channel) return serveChannels({ ...values, ...side }, limits, session);
    return runServer(benchService(limits), { ...values, ...side }, session);
  },
};
