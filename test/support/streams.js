/** Servers and sockets for the tests of streams. All are closed after each test. */
const { once } = require('node:events');

const sockets = new Set();
const servers = new Set();

function track(socket) {
  sockets.add(socket);
  return socket;
}

afterEach(async () => {
  for (const socket of sockets) socket.on('error', () => {}).destroy();
  await Promise.all([...servers].map((server) => new Promise((done) => server.close(done))));
  sockets.clear();
  servers.clear();
});

/** `net` is node:net or node-rdma/net, and `common` has options for both sides. */
function streamKit(net, host, common = {}) {
  const kit = {
    createServer(options, onConnection) {
      const server = net.createServer({ ...common, ...options }, onConnection);
      servers.add(server);
      return server.on('connection', track);
    },
    async serve(onConnection, options) {
      const server = kit.createServer(options, onConnection).listen(0, host);
      await once(server, 'listening');
      return { server, port: server.address().port };
    },
    connect: (port, options) => track(net.connect({ host, port, ...common, ...options })),
    async pair({ client: clientOptions, ...options } = {}) {
      const { server, port } = await kit.serve(undefined, options);
      const client = kit.connect(port, clientOptions);
      const [[peer]] = await Promise.all([once(server, 'connection'), once(client, 'connect')]);
      return { client, peer, server, port };
    },
    async unusedPort() {
      const { server, port } = await kit.serve();
      await once(server.close(), 'close');
      return port;
    },
  };
  return kit;
}

/** Unlike `for await`, it leaves the socket open. */
async function readAll(socket) {
  const chunks = [];
  await once(socket.on('data', (chunk) => chunks.push(chunk)).resume(), 'end');
  return Buffer.concat(chunks);
}

/** The events of a socket's life, once it has closed. */
function historyOf(socket) {
  const events = [];
  for (const name of ['connect', 'ready', 'end']) socket.on(name, () => events.push(name));
  socket.on('error', ({ code }) => events.push(code));
  return new Promise((resolve) => {
    socket.on('close', (hadError) => resolve([...events, `close ${hadError}`]));
  });
}

const errorOf = async (emitter) => (await once(emitter, 'error'))[0];
const echo = (socket) => socket.on('error', () => {}).pipe(socket);

module.exports = { echo, errorOf, historyOf, readAll, streamKit, track };
