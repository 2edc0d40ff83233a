import { setTimeout as sleep } from 'node:timers/promises';
import { ignore } from '../core/errors';
import { plural } from '../core/format';
import type { Command, Session } from './command';
import { dial, type Target } from './dial';
import { Exit, type Failure, failureOf, interruptedStatus } from './exit';
import { Latencies, type LatencySummary } from './latency';
import type { Options, Values } from './options';
import { PeerLeft, peerOf, rootCause } from './peer';
import { Pinger } from './ping/client';
import { DEFAULT_PORT, MAX_PING_BYTES, QUEUE_PAIR } from './ping/protocol';
import { pingService } from './ping/server';
import { roleAndAddressOf, ROLE_OPTIONS } from './roles';
import { runServer } from './serve';
import { formatDuration } from './units';
import { count, duration, size } from './values';
import { watched } from './watchdog';

const STOCK_SERVER_BYTES = 64;

const options = {
  count: {
    role: 'client',
    short: 'c',
    value: { name: 'N', read: count(1) },
    help: 'Stop after this many pings (default: at Ctrl-C)',
  },
  interval: {
    role: 'client',
    short: 'i',
    value: { name: 'TIME', read: duration() },
    default: '1s',
    help: 'Wait between pings',
  },
  size: {
    role: 'client',
    short: 's',
    // rping stops one byte short of 64k, which is no reason to refuse that.
    value: { name: 'SIZE', read: size(1, MAX_PING_BYTES + 1) },
    default: String(STOCK_SERVER_BYTES),
    help: 'Bytes in each ping, up to 64k',
  },
  quiet: { role: 'client', short: 'q', help: 'Print only the statistics' },
  ...ROLE_OPTIONS,
  device: { ...ROLE_OPTIONS.device, short: 'd' },
} satisfies Options;

interface Report {
  peer: string;
  device: string;
  size: number;
  sent: number;
  received: number;
  roundTripUs: LatencySummary | null;
  error?: Failure;
}

function statistics({ peer, sent, received, roundTripUs }: Report): string[] {
  const lines = [`--- ${peer} ---`, `${plural(sent, 'ping')} sent, ${received} came back intact`];
  if (roundTripUs === null) return lines;
  const figures = (['min', 'mean', 'p50', 'p99', 'max', 'stddev'] as const).map(
    (name) => `${name} ${formatDuration(roundTripUs[name] / 1000)}`,
  );
  return [...lines, `round trip: ${figures.join(', ')}`];
}

/** A stock server just hangs up on a ping that is larger than its buffer. */
function explain(cause: unknown, received: number, bytes: number): Failure {
  const failure = failureOf(cause);
  if (cause instanceof PeerLeft && received === 0 && bytes > STOCK_SERVER_BYTES) {
    failure.message += ` If it is rping, start it with -S ${bytes}.`;
  }
  return failure;
}

async function runClient(
  target: Target,
  values: Values<typeof options>,
  session: Session,
): Promise<number> {
  const { terminal, signal } = session;
  const bytes = Math.min(values.size, MAX_PING_BYTES);
  const [conn, pinger] = await dial(
    'ping',
    target,
    { queuePair: QUEUE_PAIR },
    session,
    (resolved) => new Pinger(resolved, bytes),
  );
  const { device } = conn;
  const peer = peerOf(conn);
  const verbose = !values.json && !values.quiet;
  const latencies = new Latencies();
  let [sent, received] = [0, 0];
  let error: Failure | undefined;

  if (verbose) terminal.print(`PING ${peer} from ${conn.localAddress} on ${device}`);
  try {
    while (!signal.aborted) {
      const sequence = sent++;
      const elapsed = await watched(conn, target.timeout, () => pinger.ping(sequence));
      received++;
      latencies.record(elapsed);
      if (!verbose) terminal.progress(plural(received, 'ping'));
      else
        terminal.print(
          `${bytes} bytes from ${peer}: seq=${sequence} time=${formatDuration(elapsed)}`,
        );
      if (sent === values.count) break;
      if (values.interval > 0) await sleep(values.interval, undefined, { signal }).catch(ignore);
    }
  } catch (thrown) {
    if (!signal.aborted) error = explain(await rootCause(conn, thrown), received, bytes);
  }
  await conn.close({ timeout: 0 });

  const roundTripUs = latencies.summary();
  const report = { peer, device, size: bytes, sent, received, roundTripUs, error };
  if (error) terminal.complain(`node-rdma ping: ${error.message}`);
  if (values.json) terminal.printJson(report);
  else terminal.print(...(verbose ? [''] : []), ...statistics(report));
  if (error) return Exit.failure;
  return received > 0 ? Exit.success : interruptedStatus(signal);
}

export const ping: Command<typeof options> = {
  name: 'ping',
  summary: 'Check a connection to another host, and time round trips',
  description:
    'Have a server READ a text from this host and WRITE it back, check it, and time each round.\n' +
    `The other side can also be rdma-core's rping. The default port is ${DEFAULT_PORT}.`,
  usage: ['HOST[:PORT] [options]', '--listen [HOST][:PORT] [options]'],
  operands: '[ADDRESS]',
  options,
  examples: ['--listen', '192.0.2.1 -c 5', '[2001:db8::1]:7471 -c 10k -i 0 -s 4k --json'],
  exitStatuses:
    '0 the pings came back, 1 a failure, 2 wrong usage, 3 no usable device,\n' +
    '130 Ctrl-C before any came back',

  run(args, session) {
    const { values } = args;
    const side = roleAndAddressOf(args, options, DEFAULT_PORT);
    return side.role === 'server'
      ? runServer(pingService(), { ...values, ...side }, session)
      : runClient({ ...values, ...side }, values, session);
  },
};
