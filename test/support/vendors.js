/** For tests of one vendor's habit, which run on its profile whatever profile the run has. */
const { buildSimulator, simulatorEnvironment } = require('../../dist/scripts/simulator');
const { inChild, stopProcesses } = require('./processes');

beforeAll(() => void buildSimulator());
afterEach(stopProcesses);

const IWARP = { device: 'sim_iwarp0', host: '198.51.100.1' };
const ROCE = { device: 'sim_roce0', host: '192.0.2.1' };

/**
 * Gives the result of `scenario(toolkit, { device, host, ...input })`, run in a new process on the
 * profile's device. A breach of the verbs contract fails it.
 */
async function onProfile(profile, scenario, { input, env, prefix } = {}) {
  const checked = `async (toolkit, input) =>
    ({ result: await (${scenario})(toolkit, input), violations: toolkit.simulator.takeViolations() })`;
  const target = /iwarp|cxgb4|siw/.test(profile) ? IWARP : ROCE;
  const options = { prefix, env: { ...process.env, ...simulatorEnvironment({ profile }), ...env } };
  const { result, violations } = await inChild(checked, { ...target, ...input }, options);
  expect(violations).toEqual([]);
  return result;
}

module.exports = { onProfile };
