const secureSuite = require('../support/secure-suite');
const serveSuite = require('../support/serve-suite');
const { byNode, byRdmaNet } = require('../support/ways');

const host = '127.0.0.1';

describe.each([
  ['node:net', byNode(host)],
  ['node-rdma/net on its fallback', byRdmaNet(host, { fallback: 'tcp' })],
])('%s', (_, way) => {
  secureSuite(host, way);
  serveSuite(host, way);
});
