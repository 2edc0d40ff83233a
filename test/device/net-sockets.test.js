const { socketSuite } = require('../support/socket-suite');
const { anyDevice, rdmaNet } = require('../support');

anyDevice(({ host }) => socketSuite(rdmaNet, host));
