/** Runs several test files as one. Under emulation, loading jest and the library for each takes 6 s. */
const { basename } = require('node:path');

// These clean up after each test. Loaded by a file, they would do so for that file alone.
require('./injection');
require('./streams');
require('.');

module.exports = function bundle(files) {
  for (const file of files) describe(basename(file, '.test.js'), () => void require(file));
};
