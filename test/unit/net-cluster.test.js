const { connect } = require('node:net');
const { text } = require('node:stream/consumers');
const clusterSuite = require('../support/cluster-suite');
const { stopProcesses } = require('../support/processes');

afterEach(stopProcesses);

clusterSuite('127.0.0.1', { fallback: 'tcp' }, async (port) =>
  Number(await text(connect(port, '127.0.0.1').end('?'))),
);
