/**
 * `npm run bench [-- A B ... --json --hosts 2]`. B, C, D, E and G run in the lab unless the machine has a
 * device. With two hosts they always do.
 */
import { execFileSync } from 'node:child_process';
import { cpus, release } from 'node:os';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { runInLab } from '../../lib/lab';
import { exitWith, rdmaAddresses } from '../devices';
import { buildHelperAddon, ROOT } from '../helper-addon';
import { condaEnvironment } from '../prebuilds/conda';
import { simulatorEnvironment } from '../simulator';
import { render, type Table } from './report';

const STAND_IN = 'scripts/bench/stand_in.cc';
const SECOND_HOST = join(__dirname, '../second-host.js');

const argumentsFor = (script: string): string[] => ['--expose-gc', join(__dirname, script)];

function runHere(args: string[], env = process.env): string {
  return execFileSync(process.execPath, args, {
    env,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
  });
}

function runSimulated(args: string[]): string {
  return runHere(args, { ...process.env, ...simulatorEnvironment(), RDMA_SIMULATOR_DELAYS: '0' });
}

const { values, positionals } = parseArgs({
  options: { json: { type: 'boolean' }, hosts: { type: 'string', default: '1' } },
  allowPositionals: true,
});

async function runOnDevice(script: string): Promise<string> {
  const hosts = Number(values.hosts) as 1 | 2;
  if (hosts === 1 && (await rdmaAddresses()).length > 0) return runHere(argumentsFor(script));
  const stdout = new PassThrough();
  const output = text(stdout);
  const secondHost = ['env', 'RDMA_BENCH_HOSTS=2', process.execPath, SECOND_HOST];
  const command = [...(hosts === 2 ? secondHost : []), process.execPath, ...argumentsFor(script)];
  const status = await runInLab(command, { cwd: ROOT, hosts, stdin: null, stdout });
  stdout.end();
  if (status !== 0) throw new Error(`${script} ended with status ${status}.`);
  return (await output).replaceAll('[host 1] ', '');
}

const BENCHMARKS: Record<string, () => string | Promise<string>> = {
  A() {
    const standIn = buildHelperAddon(STAND_IN);
    return runHere([...argumentsFor('overhead.js'), standIn], {
      ...process.env,
      LD_PRELOAD: standIn,
    });
  },
  B: () => runOnDevice('beside-perftest.js'),
  C: () => runOnDevice('growth.js'),
  D: () => runOnDevice('beside-rstream.js'),
  E: () => runOnDevice('beside-cmtime.js'),
  F: () => runSimulated([...argumentsFor('channel-calls.js'), buildHelperAddon(STAND_IN)]),
  G() {
    // Debian 12's UCX 1.13 times out on rxe.
    process.env.RDMA_BENCH_UCX = join(condaEnvironment(['ucx=1.22']), 'bin/ucx_perftest');
    return runOnDevice('channel-bulk.js');
  },
  H: () => runSimulated(argumentsFor('stream-calls.js')),
  I: () => runSimulated(argumentsFor('connection-costs.js')),
  J: () => runSimulated(argumentsFor('channel-rate.js')),
  K: () => runSimulated(argumentsFor('channel-link.js')),
};

async function main(): Promise<number> {
  const chosen = positionals.length > 0 ? positionals : Object.keys(BENCHMARKS);
  const unknown = chosen.find((name) => !Object.hasOwn(BENCHMARKS, name));
  if (unknown !== undefined)
    throw new Error(
      `There is no benchmark ${unknown}: choose from ${Object.keys(BENCHMARKS).join(', ')}.`,
    );
  const machine = `${cpus().length} × ${cpus()[0].model}, Linux ${release()}, Node ${process.version}`;
  if (!values.json) console.log(`${machine}\n`);
  const tables: Table[] = [];
  for (const name of chosen) {
    const results = JSON.parse(await BENCHMARKS[name]()) as Table[];
    tables.push(...results);
    if (!values.json) for (const table of results) console.log(render(table));
  }
  if (values.json) console.log(JSON.stringify({ machine, tables }, undefined, 2));
  return 0;
}

exitWith(main());
