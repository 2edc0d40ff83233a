const { socketSuite } = require('../support/socket-suite');
const { rdmaNet } = require('../support/toolkit');

describe('node:net', () => socketSuite(require('node:net'), '127.0.0.1'));

describe('node-rdma/net on its fallback', () =>
  socketSuite(rdmaNet, '127.0.0.1', { fallback: 'tcp' }));
