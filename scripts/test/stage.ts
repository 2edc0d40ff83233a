/** Runs the steps of a stage, each as a process whose lines carry the stage's name. */
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants, setPriority } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { ROOT } from '../helper-addon';
import { bundle } from './bundles';
import { withFilesInMemory } from './files-in-memory';

const JEST = join(ROOT, 'node_modules/jest/bin/jest.js');
const LAB = join(__dirname, '../lab.js');
const SECOND_HOST = join(__dirname, '../second-host.js');
/** This limit is only there to end a step that hangs. */
const STEP_TIMEOUT_MS = 60 * 60_000;
/**
 * When tests keep a worker from exiting, Jest kills the worker, prints this text, and still passes.
 */
const LEAKING_WORKER = 'has failed to exit gracefully';

export interface Step {
  /** Tells the steps of a stage apart. */
  label?: string;
  /** Node's arguments, or with `jest`, jest's. */
  args: string[];
  jest?: boolean;
  /** The step builds what later steps need, so no filter leaves it out. */
  prepares?: boolean;
  env?: NodeJS.ProcessEnv;
  /** The Node binary that runs the step. Default: the one that runs this script. */
  node?: string;
  inLab?: boolean;
  /** In the lab: the words before Node, for a program that prepares the guest and then runs Node. */
  wrapper?: string[];
  /** In the lab: the step runs on host 1, and its peers on host 2. */
  twoHosts?: boolean;
  /** With `jest`: joins the test files into this many bundles, unless a filter is given. */
  bundles?: number;
}

export interface Stage {
  name: string;
  /** Stages that boot guests run one at a time, with the other stages beside them. */
  bootsGuests?: boolean;
  /** Called when the stage's turn has come. */
  steps(): Step[] | Promise<Step[]>;
}

export interface Outcome {
  name: string;
  passed: boolean;
  seconds: number;
}

export interface Settings {
  /** These are added to jest's arguments. A step that they leave with no test file does not run. */
  jestArguments: string[];
  /** The stage takes only the processor time that a guest leaves. */
  inBackground: boolean;
  signal: AbortSignal;
}

function testFiles({ args, env, inLab }: Step, jestArguments: string[]): string[] {
  const filters = jestArguments.filter((word) => !word.startsWith('--outputFile'));
  const files = execFileSync(
    process.execPath,
    [JEST, ...filters, ...args, '--listTests', '--json'],
    {
      cwd: ROOT,
      env: { ...process.env, ...env, ...(inLab && { RDMA_LAB: '1' }) },
    },
  );
  return JSON.parse(String(files)) as string[];
}

function commandOf(step: Step, jestArguments: string[]): string[] {
  const { args, bundles, node = process.execPath } = step;
  const isBundled = bundles !== undefined && jestArguments.length === 0;
  const files = isBundled ? bundle(testFiles(step, []), bundles) : args;
  const program = step.jest ? [JEST, ...jestArguments, ...files] : args;
  if (!step.inLab) return [node, ...program];
  return [
    ...[process.execPath, LAB, '--hosts', step.twoHosts ? '2' : '1', '--'],
    ...(isBundled ? withFilesInMemory() : []),
    ...(step.twoHosts ? [process.execPath, SECOND_HOST] : []),
    ...[...(step.wrapper ?? []), node, ...program],
  ];
}

async function runStep(name: string, step: Step, settings: Settings): Promise<boolean> {
  const { jestArguments, inBackground, signal } = settings;
  const [program, ...args] = commandOf(step, jestArguments);
  const child = spawn(program, args, {
    cwd: ROOT,
    // Node parses these certificates at every start, which is slow. No test needs them.
    env: { ...process.env, ...step.env, NODE_EXTRA_CA_CERTS: undefined },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: STEP_TIMEOUT_MS,
  });
  if (inBackground) setPriority(child.pid!, constants.priority.PRIORITY_LOW);
  let hasLeaked = false;
  for (const input of [child.stdout, child.stderr]) {
    createInterface({ input }).on('line', (line) => {
      console.log(`[${name}] ${line}`);
      hasLeaked ||= line.includes(LEAKING_WORKER);
    });
  }
  const stop = (): void => void child.kill(signal.reason as NodeJS.Signals);
  signal.addEventListener('abort', stop);
  await once(child, 'close');
  signal.removeEventListener('abort', stop);
  if (child.killed && !signal.aborted) console.log(`[${name}] Stopped, since it did not end.`);
  return child.exitCode === 0 && !hasLeaked;
}

/** Runs each step of a stage, and goes on after a step that fails. */
export async function runStage(stage: Stage, settings: Settings): Promise<Outcome[]> {
  const { jestArguments, signal } = settings;
  const outcomes: Outcome[] = [];
  let start = performance.now();
  const record = (name: string, passed: boolean): void => {
    const seconds = Math.round((performance.now() - start) / 1000);
    console.log(`[${name}] ${passed ? 'Passed' : 'FAILED'} after ${seconds} s.`);
    outcomes.push({ name, passed, seconds });
    start = performance.now();
  };
  try {
    for (const step of await stage.steps()) {
      if (signal.aborted) break;
      const isFiltered = jestArguments.length > 0 && !step.prepares;
      if (isFiltered && !(step.jest && testFiles(step, jestArguments).length > 0)) continue;
      const name = [stage.name, step.label].filter(Boolean).join(' ');
      record(name, await runStep(name, step, settings));
    }
  } catch (error) {
    console.log(`[${stage.name}] ${(error as Error).message}`);
    record(stage.name, false);
  }
  return outcomes;
}
