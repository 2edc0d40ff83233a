/** Servers and channels for tests. All are destroyed after each test. */
const toolkit = require('./toolkit');

const opened = [];

afterEach(async () => {
  const all = opened.splice(0);
  for (const each of all) each.destroy();
  await Promise.all(all.map(({ closed }) => closed));
});

const track = (resource) => (opened.push(resource), resource);

/** `common` has options for both sides. */
function channelKit(host, common = {}) {
  const kit = {
    host,
    common,
    listen: (options) =>
      toolkit.rdmaChannel.listenChannels({ host, port: 0, ...common, ...options }).then(track),
    connect: (port, options) =>
      toolkit.rdmaChannel.connectChannel({ host, port, ...common, ...options }).then(track),
    /** `peer` is the server's end. */
    async pair(serverOptions, clientOptions) {
      const server = await kit.listen(serverOptions);
      const { port } = server.address();
      const client = await kit.connect(port, clientOptions);
      return { server, port, client, peer: [...server.channels][0] };
    },
  };
  return kit;
}

/** A handler that answers when the test says so. `calls` has `{ data, context, answer }` for each. */
function heldHandler() {
  const calls = [];
  const onRequest = (data, context) =>
    new Promise((answer) => calls.push({ data, context, answer }));
  const reached = (count) => toolkit.eventually(() => calls.length >= count);
  // Inherited, so that it can be passed as options.
  return Object.assign(Object.create({ calls, reached }), { onRequest });
}

module.exports = { channelKit, heldHandler };
