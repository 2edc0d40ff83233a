const { connect } = require('node:net');
const { text } = require('node:stream/consumers');
const clusterSuite = require('../support/cluster-suite');
const sharedPortSuite = require('../support/shared-port-suite');
const { stopProcesses } = require('../support/processes');

afterEach(stopProcesses);

clusterSuite('127.0.0.1', { fallback: 'tcp' }, async (port) =>
  Number(await text(connect(port, '127.0.0.1').end('?'))),
);

sharedPortSuite(
  [
    ["workers' sockets of node:net", { kind: 'tcp' }],
    ["workers' sockets on the fallback", { kind: 'socket' }],
  ],
  { host: '127.0.0.1', port: 17_621, fallback: 'tcp' },
);
