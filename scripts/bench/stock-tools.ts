/** Runs perftest and ibv_rc_pingpong as a server and a client, and reads their results. */
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { listDevices, resolve } from '../../lib';
import { serverAddress, startStockServer } from './servers';
import { DEPTH, RECEIVE_DEPTH, type Workload } from './workloads';

export interface Path {
  /** The server's address. */
  host: string;
  device: string;
  gidIndex: number;
  mtu: number;
}

const TIMEOUT_MS = 120_000;
const ATTEMPTS = 4;
let nextPort = 18600;

/** Finds the path from this machine's address `own` to the servers. */
export async function pathFrom(own: string): Promise<Path> {
  await using conn = await resolve({ host: own, port: 1 });
  const { ports } = listDevices().find(({ name }) => name === conn.device)!;
  const { mtu, gids } = ports[conn.qp.port - 1];
  const entry = gids.find(({ gid, type }) => type === 'roce-v2' && gid.endsWith(own));
  return { host: serverAddress(own), device: conn.device, mtu, gidIndex: entry?.index ?? 0 };
}

async function clientOutput(
  { host }: Path,
  program: string,
  flags: (string | number)[],
): Promise<string> {
  const port = nextPort++;
  const args = [...flags, '-p', port].map(String);
  await using server = await startStockServer(program, args, port, 'tcp');
  return (await promisify(execFile)(program, [...args, host], { timeout: TIMEOUT_MS })).stdout;
}

export function toolFor({ kind }: Workload): string {
  if (kind === 'eventRoundTrip' || kind === 'promiseRoundTrip') return 'ibv_rc_pingpong';
  if (kind === 'polledRoundTrip') return 'ib_send_lat';
  return `ib_${kind === 'postWrite' ? 'write' : kind}_bw`;
}

async function measureOnce(path: Path, workload: Workload): Promise<number> {
  const { kind, size, operations } = workload;
  const tool = toolFor(workload);
  const common = ['-d', path.device, '-m', path.mtu, '-s', size, '-n', operations];
  if (tool === 'ibv_rc_pingpong') {
    const output = await clientOutput(path, tool, [...common, '-g', path.gidIndex, '-e']);
    return Number(/([\d.]+) usec\/iter/.exec(output)?.[1]);
  }
  const flags = [...common, '-x', path.gidIndex, '-F'];
  if (kind !== 'polledRoundTrip') flags.push('-t', DEPTH, '-N');
  if (kind === 'send') flags.push('-r', RECEIVE_DEPTH);
  if (kind === 'read') flags.push('-o', 16);
  const row = RegExp(`^ *${size} .*`, 'm').exec(await clientOutput(path, tool, flags));
  const columns = row?.[0].trim().split(/\s+/).map(Number) ?? [];
  // The mean latency is for one way. The rate is in millions a second, and has too few digits for
  // large messages, whose bandwidth is in MiB/s.
  if (kind === 'polledRoundTrip') return 2 * columns[5];
  return size > 2 ** 20 ? (1e6 * size) / 2 ** 20 / columns[3] : 1 / columns[4];
}

/**
 * Measures the microseconds of one operation. In a VM, perftest now and then fails to calibrate its
 * clock.
 */
export async function measureStockTool(path: Path, workload: Workload): Promise<number> {
  let failure: unknown;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    const microseconds = await measureOnce(path, workload).catch(
      (error) => ((failure = error), NaN),
    );
    if (microseconds > 0 && microseconds < Infinity) return microseconds;
  }
  throw new Error(`${toolFor(workload)} gave no result.`, { cause: failure });
}

/** Measures UCX's active messages in MiB/s. UCX may use only the RDMA device. */
export async function measureUcx(path: Path, size: number, messages: number): Promise<number> {
  const settings = [
    'UCX_TLS=rc_v,ud_v',
    `UCX_NET_DEVICES=${path.device}:1`,
    `UCX_IB_GID_INDEX=${path.gidIndex}`,
  ];
  const program = process.env.RDMA_BENCH_UCX!;
  const test = [program, '-t', 'ucp_am_bw', '-s', size, '-n', messages, '-w', 2, '-f'];
  const output = await clientOutput(path, 'env', [...settings, ...test]);
  const columns = /^(?:Final:)? +\d+ .*/m
    .exec(output)?.[0]
    .replace('Final:', '')
    .trim()
    .split(/\s+/);
  const rate = Number(columns?.[5]);
  if (!(rate > 0)) throw new Error(`ucx_perftest gave no result: ${output}`);
  return rate;
}
