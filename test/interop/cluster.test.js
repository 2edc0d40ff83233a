const clusterSuite = require('../support/cluster-suite');
const { PRELOAD } = require('../support/rsocket-preload');
const { anyDevice, startPeer } = require('../support');

anyDevice(({ host }) => {
  clusterSuite(host, {}, async (port) => {
    // The answer has no head, which curl takes for HTTP/0.9.
    const curl = `LD_PRELOAD=${PRELOAD} exec curl -sSN --http0.9 --noproxy '*' http://${host}:${port}/`;
    const client = startPeer(['sh', '-c', curl]);
    const [pid] = await client.printed(/\d+\n/);
    client.child.kill();
    await client.exited;
    return Number(pid);
  });
});
