const { eachDevice } = require('../support');
const channelSuite = require('../support/channel-suite');
const { channelKit } = require('../support/channels');

eachDevice(({ host, testOnce }) => channelSuite(channelKit(host), 'rdma', testOnce));
