const { socketSuite } = require('../support/socket-suite');
const { eachDevice, rdmaNet } = require('../support');

eachDevice(({ host }) => socketSuite(rdmaNet, host));
