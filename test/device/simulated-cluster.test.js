// On kernel devices, test/interop/cluster.test.js runs this suite with a stock client.
const { text } = require('node:stream/consumers');
const clusterSuite = require('../support/cluster-suite');
const { eachDevice, rdmaNet, simulator } = require('../support');

eachDevice(
  ({ host }) =>
    clusterSuite(host, {}, async (port) =>
      Number(await text(rdmaNet.connect(port, host).end('?'))),
    ),
  () => simulator !== undefined,
);
