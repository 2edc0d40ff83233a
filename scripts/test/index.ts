/**
 * `npm run test:quick`, `npm test` and `npm run test:full`, each with `-- [STAGE...] [JEST_ARGUMENT...]`.
 * docs/contributing.md lists the stages.
 */
import { interceptSignals } from '../../lib/lab/signals';
import { exitWith } from '../devices';
import { buildHelperAddon } from '../helper-addon';
import { buildValkeyServer } from '../valkey-server';
import { type Outcome, runStage, type Stage } from './stage';
import { type Tier, tierNamed } from './tiers';

const FIXTURES = [
  'fork',
  'kernel_objects',
  'late_leave',
  'late_send',
  'refused_writes',
  'unplugged',
];

/** Takes the names of stages from the front of `words`, and gives the tier with those alone. */
function selectStages({ first, second, onRequest }: Tier, words: string[]): [Stage[], Stage[]] {
  const known = [...first, ...second, ...onRequest].map(({ name }) => name);
  const names: string[] = [];
  while (known.includes(words[0])) names.push(words.shift()!);
  if (names.length === 0) return [first, second];
  const isNamed = ({ name }: Stage): boolean => names.includes(name);
  return [[...first, ...onRequest].filter(isNamed), second.filter(isNamed)];
}

function summarize(outcomes: Outcome[], seconds: number): void {
  console.log();
  for (const { name, passed, seconds } of outcomes) {
    console.log(`${passed ? 'passed' : 'FAILED'} ${String(seconds).padStart(5)} s  ${name}`);
  }
  console.log(`${Math.round(seconds)} s in all.`);
}

async function main([tierName, ...jestArguments]: string[]): Promise<number> {
  const tier = tierNamed(tierName);
  const [first, second] = selectStages(tier, jestArguments);
  if (tier.seed !== undefined) console.log(`RDMA_TEST_SEED=${tier.seed} repeats this run's seeds.`);
  if (tierName !== 'quick')
    FIXTURES.forEach((name) => buildHelperAddon(`test/fixtures/${name}.cc`));

  const bootsGuests = first.some((stage) => stage.bootsGuests);
  const needsValkey = first.some(({ name }) =>
    /^(kernel|kernel-sanitizers|fabric|hosts)$/.test(name),
  );
  if (tierName === 'full' && needsValkey) buildValkeyServer();

  const stop = new AbortController();
  const releaseSignals = interceptSignals((signal) => stop.abort(signal));
  const runInOrder = async (stages: Stage[], inBackground: boolean): Promise<Outcome[]> => {
    const outcomes = [];
    for (const stage of stages) {
      if (stop.signal.aborted) break;
      outcomes.push(
        ...(await runStage(stage, { jestArguments, inBackground, signal: stop.signal })),
      );
    }
    return outcomes;
  };
  const outcomes = await Promise.all([runInOrder(first, false), runInOrder(second, bootsGuests)]);
  releaseSignals();

  const all = outcomes.flat();
  if (all.length === 0 && !stop.signal.aborted) {
    const names = [tier.first, tier.second, tier.onRequest].flat().map(({ name }) => name);
    throw new Error(
      `No stage or test file matches "${jestArguments.join(' ')}". The stages are ${[...new Set(names)].join(', ')}.`,
    );
  }
  summarize(all, process.uptime());
  if (tier.seed !== undefined) console.log(`The seed was ${tier.seed}.`);
  return all.every(({ passed }) => passed) && !stop.signal.aborted ? 0 : 1;
}

exitWith(main(process.argv.slice(2)));
