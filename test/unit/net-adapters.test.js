const adapterSuite = require('../support/adapter-suite');

adapterSuite('127.0.0.1', { fallback: 'tcp' }, 'tcp');
