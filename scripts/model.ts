/**
 * `npm run model -- [--programs N] [--seed S] [--jobs J] [--profile P] [--sanitize]`: the
 * model-based test of test/model, on the simulated devices. `--replay SEED[-SEED]` runs the
 * scenarios of a failure again.
 *
 * A program is a random list of steps, with its handlers, that runs on one end of a connection. An
 * end runs 1 to 33 of them, up to four at once, and one counts only if that end was still open when
 * it began. A scenario, which a seed stands for, is two to four connections to one listener.
 */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { parseArgs } from 'node:util';
import { exitWith } from './devices';
import { ROOT } from './helper-addon';
import { NIC_PROFILES } from './profiles';
import { simulatorEnvironment } from './simulator';
import { buildSanitizedAddon, sanitizedAddonEnvironment } from './test/sanitized-addon';

/** The seeds from `first` on, each run `repeats` times in one process. */
interface Batch {
  first: number;
  count: number;
  repeats: number;
  profile: string;
}

interface Failure extends Pick<Batch, 'first' | 'count'> {
  faults: [rule: string, text: string][];
  /** The programs that failed. A fault of the whole process has none. */
  programs?: string;
}

type Totals = Record<'scenarios' | 'programs' | 'connections' | 'operations' | 'messages', number>;

const PROFILES = ['default', 'rxe,siw', ...NIC_PROFILES];
const LARGEST_BATCH = 4096;
/** This number is a little under the average, so that a last, small batch is seldom needed. */
const PROGRAMS_PER_SCENARIO = 30;
/** A seed fixes the programs but not the timing of threads, so a replay makes this many runs. */
const REPLAY_RUNS = 200;

const { values: given } = parseArgs({
  options: {
    programs: { type: 'string', default: '10000' },
    seed: { type: 'string', default: '1' },
    jobs: { type: 'string', default: String(availableParallelism()) },
    profile: { type: 'string' },
    replay: { type: 'string' },
    sanitize: { type: 'boolean', default: false },
  },
});

const totals: Totals = { scenarios: 0, programs: 0, connections: 0, operations: 0, messages: 0 };
const failuresByRule = new Map<string, number>();

function wholeNumber(name: string, text: string, least = 1): number {
  if (/^\d{1,9}$/.test(text) && Number(text) >= least) return Number(text);
  throw new Error(`--${name} must be a whole number from ${least} to 999999999, but is "${text}".`);
}

/** Only the first failure of each rule is shown in full. */
function report({ first, count, faults, programs }: Failure, profile: string): void {
  const rules = [...new Set(faults.map(([rule]) => rule))];
  const isNew = rules.some((rule) => !failuresByRule.has(rule));
  for (const rule of rules) failuresByRule.set(rule, (failuresByRule.get(rule) ?? 0) + 1);
  if (!isNew) return;
  const seeds = count === 1 ? `${first}` : `${first}-${first + count - 1}`;
  console.log(`\nFAILED: seed ${seeds}, profile ${profile}`);
  for (const [rule, text] of faults.slice(0, 10)) console.log(`  ${rule}: ${text}`);
  if (programs !== undefined) console.log(programs);
  const sanitize = given.sanitize ? ' --sanitize' : '';
  console.log(`Replay: npm run model -- --replay ${seeds} --profile ${profile}${sanitize}`);
}

async function runBatch(batch: Batch, base: NodeJS.ProcessEnv): Promise<void> {
  const { first, count, repeats, profile } = batch;
  const simulator = simulatorEnvironment({ seed: first, profile, sanitize: given.sanitize });
  const script = join(ROOT, 'test/model/worker.js');
  // Stack traces take a tenth of the time, so only a replay has them.
  const flags = ['--min-semi-space-size=64', `--stack-trace-limit=${given.replay ? 20 : 0}`];
  const args = [...flags, script, ...[first, count, repeats].map(String)];
  const worker = spawn(process.execPath, args, {
    env: { ...base, ...simulator },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const ended = once(worker, 'close');
  let hasFinished = false;
  for await (const line of createInterface(worker.stdout)) {
    const record = JSON.parse(line) as Failure | { totals: Totals };
    if ('faults' in record) {
      report(record, profile);
      continue;
    }
    hasFinished = true;
    for (const key of Object.keys(totals) as (keyof Totals)[]) totals[key] += record.totals[key];
  }
  await ended;
  if (hasFinished && worker.exitCode === 0) return;
  const text = `the process ended with ${worker.signalCode ?? `status ${worker.exitCode}`}`;
  report({ first, count, faults: [['crash', text]] }, profile);
}

/** Batches that should add up to `programs`, with an equal share for each profile. */
function planBatches(first: number, programs: number, profiles: readonly string[]): Batch[] {
  const scenarios = Math.ceil(programs / PROGRAMS_PER_SCENARIO);
  const batches = Math.ceil(scenarios / LARGEST_BATCH / profiles.length) * profiles.length;
  const count = Math.ceil(scenarios / batches);
  return Array.from({ length: batches }, (_, i) => ({
    first: first + i * count,
    count,
    repeats: 1,
    profile: profiles[i % profiles.length],
  }));
}

function planReplay(seeds: string, profiles: readonly string[]): Batch[] {
  const [first, last = first] = seeds.split('-').map((seed) => wholeNumber('replay', seed, 0));
  if (last < first) throw new Error(`--replay must give its lower seed first, but is "${seeds}".`);
  const count = last - first + 1;
  const repeats = Math.ceil(REPLAY_RUNS / count);
  return profiles.map((profile) => ({ first, count, repeats, profile }));
}

async function main(): Promise<number> {
  const programs = wholeNumber('programs', given.programs);
  const jobs = wholeNumber('jobs', given.jobs);
  let seed = wholeNumber('seed', given.seed, 0);
  const profiles = given.profile === undefined ? PROFILES : [given.profile];
  if (given.sanitize) buildSanitizedAddon();
  const base = { ...process.env, ...(given.sanitize && sanitizedAddonEnvironment()) };
  const run = async (batches: Batch[]): Promise<void> => {
    const queue = batches.values();
    const runQueue = async (): Promise<void> => {
      for (const batch of queue) await runBatch(batch, base);
    };
    await Promise.all(Array.from({ length: jobs }, runQueue));
  };

  if (given.replay !== undefined) await run(planReplay(given.replay, profiles));
  while (given.replay === undefined && totals.programs < programs && failuresByRule.size === 0) {
    const batches = planBatches(seed, programs - totals.programs, profiles);
    await run(batches);
    seed += batches.length * batches[0].count;
  }

  const counts = Object.entries(totals).map(([name, count]) => `${count} ${name}`);
  console.log(`\n${counts.join(', ')}; profiles: ${profiles.join(', ')}`);
  for (const [rule, count] of failuresByRule) console.log(`  broke "${rule}": ${count}`);
  console.log(failuresByRule.size === 0 ? 'No faults.' : 'FAILED');
  return failuresByRule.size === 0 ? 0 : 1;
}

exitWith(main());
