/** `npm run bench [-- A B C D --json]`. All but A run in the lab unless the machine has a device. */
import { execFileSync } from 'node:child_process';
import { cpus, release } from 'node:os';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { parseArgs } from 'node:util';
import { runInLab } from '../../lib/lab';
import { exitWith, rdmaAddresses } from '../devices';
import { buildHelperAddon, ROOT } from '../helper-addon';
import { render, type Table } from './report';

const argumentsFor = (script: string): string[] => ['--expose-gc', join(__dirname, script)];

function runHere(args: string[], env = process.env): string {
  return execFileSync(process.execPath, args, {
    env,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
  });
}

async function runOnDevice(script: string): Promise<string> {
  if ((await rdmaAddresses()).length > 0) return runHere(argumentsFor(script));
  const stdout = new PassThrough();
  const output = text(stdout);
  const status = await runInLab([process.execPath, ...argumentsFor(script)], {
    cwd: ROOT,
    stdin: null,
    stdout,
  });
  stdout.end();
  if (status !== 0) throw new Error(`${script} ended with status ${status}.`);
  return output;
}

const BENCHMARKS: Record<string, () => string | Promise<string>> = {
  A() {
    const standIn = buildHelperAddon('scripts/bench/stand_in.cc');
    return runHere([...argumentsFor('overhead.js'), standIn], {
      ...process.env,
      LD_PRELOAD: standIn,
    });
  },
  B: () => runOnDevice('beside-perftest.js'),
  C: () => runOnDevice('growth.js'),
  D: () => runOnDevice('beside-rstream.js'),
};

async function main(): Promise<number> {
  const { values, positionals } = parseArgs({
    options: { json: { type: 'boolean' } },
    allowPositionals: true,
  });
  const chosen = positionals.length > 0 ? positionals : Object.keys(BENCHMARKS);
  const unknown = chosen.find((name) => !Object.hasOwn(BENCHMARKS, name));
  if (unknown !== undefined)
    throw new Error(`There is no benchmark ${unknown}: choose from A, B, C and D.`);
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
