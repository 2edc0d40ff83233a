/** The two ways to listen and connect that secure-suite.js and serve-suite.js compare. */
const { once } = require('node:events');
const https = require('node:https');
const net = require('node:net');
const { rdmaNet } = require('./toolkit');

const byNode = (host) => ({
  listen: (server, options) => once(server.listen({ host, port: 0, ...options }), 'listening'),
  connect: net.connect,
  httpsAgent: (options) => new https.Agent(options),
});

const byRdmaNet = (host, common) => ({
  listen: (server, options) => rdmaNet.serve(server, { host, port: 0, ...common, ...options }),
  connect: (options) => rdmaNet.connect({ ...common, ...options }),
  httpsAgent: (options) => new rdmaNet.HttpsAgent({ ...common, ...options }),
});

module.exports = { byNode, byRdmaNet };
