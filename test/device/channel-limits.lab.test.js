const { readFileSync } = require('node:fs');
const { channelKit, upTo } = require('../support/channels');
const { anyDevice, fabric, isFullRun, shell, startScenario, stopProcesses } = require('../support');
const { onlyIf } = require('../support/only-if');

const MiB = 1 << 20;
const GROUP = '/sys/fs/cgroup/channel-server';
const LIMIT = 320 * MiB;

/** It keeps each request for a moment, and answers an empty one with new memory. */
async function serve({ rdmaChannel, sleep }, { host }) {
  async function onRequest(data) {
    await sleep(100);
    return data.length > 0 ? String(data.at(-1)) : Buffer.alloc(1 << 20, 1);
  }
  const server = await rdmaChannel.listenChannels({ host, port: 0, onRequest, timeout: 60_000 });
  console.log(`port ${server.address().port}`);
  await new Promise(() => {});
}

anyDevice(({ host, iwarp }) => {
  onlyIf(isFullRun && !iwarp && !fabric, () => {
    test('with its default limits, a server outlasts clients that bring three times its cgroup', async () => {
      shell(`echo +memory > /sys/fs/cgroup/cgroup.subtree_control; mkdir ${GROUP}
        echo ${LIMIT} > ${GROUP}/memory.max`);
      try {
        const prefix = ['sh', '-ec', `echo $$ > ${GROUP}/cgroup.procs; exec "$@"`, 'sh'];
        const server = startScenario(serve, { host }, { prefix });
        const port = Number((await server.printed(/port (\d+)/))[1]);
        const kit = channelKit(host, { timeout: 60_000 });
        const clients = await Promise.all(upTo(24).map(() => kit.connect(port)));
        const data = Buffer.alloc(8 * MiB, 7);
        const calls = clients.flatMap((client) => [
          ...upTo(3).map(async () => String(await client.request(data)) === '7'),
          ...upTo(16).map(async () => (await client.request('')).length === MiB),
        ]);
        // Nobody reads these.
        for (const client of clients) client.send(data).catch(() => {});
        expect(await Promise.all(calls)).not.toContain(false);
        expect(readFileSync(`${GROUP}/memory.events`, 'utf8')).toMatch(/^oom_kill 0$/m);
        console.log(
          `The server's peak was ${readFileSync(`${GROUP}/memory.peak`, 'utf8') / MiB} MiB.`,
        );
      } finally {
        await stopProcesses();
        shell(`rmdir ${GROUP}`);
      }
    }, 900_000);
  });
});
