const { createHash, randomBytes } = require('node:crypto');
const { once } = require('node:events');
const http = require('node:http');
const { PRELOAD } = require('../support/rsocket-preload');
const { historyOf, streamKit } = require('../support/streams');
const {
  eachDevice,
  rdmaNet,
  sized,
  startPeer,
  startStockServer,
  toolEnvironment,
} = require('../support');

const SYNC_BYTES = 16;

/** rstream's verifying test: each direction counts up modulo 256, in turns of a known length. */
async function playRstream(socket, leads, { size, count, iterations }) {
  const counting = Buffer.from(Array.from({ length: size + 256 }, (_, i) => i));
  const history = historyOf(socket);
  let [sent, received, expected] = [0, 0, 0];
  let intact = true;
  socket.on('data', (chunk) => {
    intact &&= chunk.every((byte, i) => byte === (received + i) % 256);
    received += chunk.length;
  });
  const send = (bytes, times) => {
    for (let i = 0; i < times; i++, sent += bytes) {
      socket.write(counting.subarray(sent % 256, (sent % 256) + bytes));
    }
  };
  for (const [bytes, times] of [[SYNC_BYTES, 1], ...Array(iterations).fill([size, count])]) {
    if (leads) send(bytes, times);
    expected += bytes * times;
    while (received < expected) await once(socket, 'data');
    if (!leads) send(bytes, times);
  }
  expect((await history).slice(-2)).toEqual(['end', 'close false']);
  expect([intact, received]).toEqual([true, expected]);
}

const flagsOf = ({ size, count, iterations, more = [] }) =>
  ['-T', 'v', '-S', size, '-C', count, '-I', iterations, ...more].map(String);

async function expectPassed(program) {
  const { code, stdout, stderr } = await program.exited;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(stdout).toMatch(/^custom /m); // printed only after every byte was verified
}

eachDevice(({ host, peerHost }) => {
  const { connect, serve } = streamKit(rdmaNet, host);

  test('curl under librspreload fetches 3 MB from node:http', async () => {
    const body = randomBytes(3_000_000);
    const web = http.createServer((request, response) => response.end(body));
    const { port } = await serve((socket) => web.emit('connection', socket));
    const fetch = `LD_PRELOAD=${PRELOAD} curl -sS --noproxy '*' http://${host}:${port}/ | sha256sum`;
    const { stdout, stderr } = await startPeer(['sh', '-c', fetch], { env: toolEnvironment })
      .exited;
    expect(stderr).toBe('');
    expect(stdout).toContain(createHash('sha256').update(body).digest('hex'));
  });

  describe.each([
    ['large transfers', { size: 65_537, count: sized(6, 20), iterations: 2, more: ['-T', 'b'] }],
    ['many small ones', { size: 33, count: sized(200, 700), iterations: 2, more: ['-T', 'a'] }],
    ['small buffers', { size: 5000, count: 3, iterations: 20, more: ['-B', 4096] }],
  ])('rstream verifies %s', (_, run) => {
    test('as the client of Node', async () => {
      const { server, port } = await serve();
      const client = startPeer(['rstream', '-s', host, '-p', String(port), ...flagsOf(run)]);
      await playRstream((await once(server, 'connection'))[0], false, run);
      await expectPassed(client);
    });

    test('as the server of Node', async () => {
      const { server, port } = await startStockServer(['rstream', '-b', peerHost, ...flagsOf(run)]);
      await playRstream(connect(port, { host: peerHost }), true, run);
      await expectPassed(server);
    });
  });
});
