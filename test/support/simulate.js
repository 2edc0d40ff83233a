/** For the tests of the simulator itself. */
const { execFile } = require('node:child_process');
const { promisify } = require('node:util');
const { simulatorEnvironment } = require('../../dist/scripts/simulator');

/**
 * Runs `scenario(simulator, rdma, input)` in a new process on the simulated devices, and gives its
 * result. The function can use nothing from around it.
 */
async function simulate(scenario, { input, env, prefix = [], seed = 1, profile = 'default' } = {}) {
  const library = JSON.stringify(require.resolve('../..'));
  const source = `(async () => (${scenario})(
      require(process.env.RDMA_SIMULATOR), require(${library}), ${JSON.stringify(input)},
    ))().then((result) => process.stdout.write(JSON.stringify(result), () => process.exit()))`;
  const [program, ...args] = [...prefix, process.execPath, '-e', source];
  const { stdout } = await promisify(execFile)(program, args, {
    env: { ...process.env, ...simulatorEnvironment({ seed, profile }), ...env },
    timeout: 60_000,
  });
  return JSON.parse(stdout);
}

module.exports = { simulate };
