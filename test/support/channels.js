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
    balancer: (ports, options) =>
      track(
        toolkit.rdmaChannel.createBalancer({
          targets: ports.map((port) => ({ host, port })),
          ...common,
          ...options,
        }),
      ),
    pool: (bytes) => track(toolkit.rdmaChannel.createPool({ bytes })),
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

/** Waits until a count has stood still over two round trips, and gives it. */
async function whenStill(channel, count) {
  for (let last; ;) {
    last = count();
    for (let i = 0; i < 2; i++) await channel.flush();
    await toolkit.sleep(20);
    if (count() === last) return last;
  }
}

const upTo = (count) => Array.from({ length: count }, (_, i) => i);
const codeOf = async (operation) => (await toolkit.failureOf(operation)).code;
const echo = { onRequest: (data) => data };

module.exports = { channelKit, codeOf, echo, heldHandler, upTo, whenStill };
