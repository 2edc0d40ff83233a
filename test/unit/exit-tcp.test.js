const exitSuite = require('../support/exit-suite');
const { stopProcesses } = require('../support/processes');

afterEach(stopProcesses);

const [host, fallback] = ['127.0.0.1', { fallback: 'tcp' }];

describe('node:net', () => exitSuite.sockets(host, {}, test, 'node:net'));

describe('on the fallback', () => {
  exitSuite.sockets(host, fallback, test);
  exitSuite.channels(host, fallback, test);
  exitSuite.bound(host, fallback, test);
});
