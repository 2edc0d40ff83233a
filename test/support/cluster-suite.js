const { once } = require('node:events');
const { start } = require('./processes');
const { errorOf, historyOf, streamKit } = require('./streams');
const { eventually, rdmaNet } = require('./toolkit');

/** `askStockClient` gives the process id that answers a client of another kind. */
module.exports = function clusterSuite(host, common, askStockClient) {
  const { connect } = streamKit(rdmaNet, host, common);
  const ask = async (socket) => (socket.write('?'), Number((await once(socket, 'data'))[0]));

  test("a cluster's workers share a port, and one that ends takes only its own clients", async () => {
    const program = require.resolve('../fixtures/cluster-server');
    const primary = start([process.execPath, program, JSON.stringify({ host, ...common })]);
    const [port, otherPort] = (await primary.printed(/ports (\d+),(\d+)/)).slice(1).map(Number);
    expect(otherPort).toBe(port);
    const doomed = connect(port);
    const killed = await ask(doomed);
    const kept = connect(port);
    const survivor = await ask(kept);
    expect(survivor).not.toBe(killed);
    expect([killed, survivor]).toContain(await askStockClient(port));

    const history = historyOf(doomed);
    process.kill(killed, 'SIGKILL');
    expect((await history).at(-1)).toMatch(/^close/);
    await primary.printed(RegExp(`exit ${killed} SIGKILL`));
    const later = [connect(port), connect(port)];
    expect(await Promise.all([kept, ...later].map(ask))).toEqual(Array(3).fill(survivor));
    await Promise.all(later.map((socket) => historyOf(socket.end())));

    primary.child.stdin.end(`${survivor}\n`);
    await eventually(async () => {
      const late = connect(port);
      const outcome = await Promise.race([
        errorOf(late),
        new Promise((done) => late.on('connect', done)),
      ]);
      late.on('error', () => {}).destroy();
      return outcome?.code === 'ECONNREFUSED';
    });
    expect(await ask(kept)).toBe(survivor);
    expect(await historyOf(kept.end())).toEqual(['end', 'close false']);
    const { code, stdout, stderr } = await primary.exited;
    expect([code, stderr, stdout.split('\n').slice(1)]).toEqual([
      0,
      '',
      [`exit ${killed} SIGKILL`, `exit ${survivor} 0`, ''],
    ]);
  }, 120_000);
};
