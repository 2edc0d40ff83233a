const { start } = require('./processes');

const REGISTER = require.resolve('../../dist/lib/net/register');

/** Starts Node with node-rdma/register and its two variables. */
function startRegistered(args, { listen = '', connect = '', flag = '--require' } = {}) {
  const env = { ...process.env, NODE_RDMA_LISTEN: listen, NODE_RDMA_CONNECT: connect };
  return start([process.execPath, flag, REGISTER, ...args], { env });
}

/** Runs a function that uses nothing from around it, and gives its result and node-rdma's lines. */
async function runRegistered(scenario, input, lists) {
  const source = `(${scenario})(${JSON.stringify(input)}).then((result) => console.log(JSON.stringify(result)))`;
  const child = startRegistered(['-e', source], lists);
  const result = await child.result();
  const lines = (await child.exited).stderr.split('\n').filter((line) => line !== '');
  return { result, said: lines.map((line) => line.replace(/^node-rdma: (.*?)\.( .*)?$/, '$1')) };
}

module.exports = { runRegistered, startRegistered };
