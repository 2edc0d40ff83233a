const { eachDevice, eventually, shell, start } = require('../support');
const { cliJson, startServer, stopClis } = require('../support/cli-runner');

let nextPort = 7650;

eachDevice(({ host }) => {
  afterEach(stopClis);

  /** Asks the kernel whether it listens, because probing the port by TCP can kill a siw listener. */
  async function stockServer(flags) {
    const port = nextPort++;
    const { exited } = start(`rping -s -a ${host} -p ${port} ${flags}`.split(' '));
    await eventually(() => RegExp(`LISTEN.*:${port}\\b`).test(shell('rdma res show cm_id')));
    return { exited, port };
  }

  test('ping --listen serves stock rping -c -V', async () => {
    const server = await startServer('ping', host, '--once');
    const client = start(`rping -c -V -v -C 20 -S 1000 -a ${host} -p ${server.port}`.split(' '));
    expect(await client.exited).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('ping data: rdma-ping-19: '),
    });
    expect(await server.exited).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('left after 20 pings'),
    });
  });

  test('ping is a client of stock rping -s', async () => {
    const { exited, port } = await stockServer('-v');
    expect(await cliJson(`ping ${host}:${port} -c 20 -i 0`)).toMatchObject({
      code: 0,
      received: 20,
    });
    expect((await exited).stdout).toContain('server ping data: rdma-ping-19: ');
  });

  test("a ping that is too large for rping's buffer names rping's option", async () => {
    const { port } = await stockServer('-S 64');
    expect(await cliJson(`ping ${host}:${port} -s 1k -W 3s`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('-S 1024'),
    });
  });
});
