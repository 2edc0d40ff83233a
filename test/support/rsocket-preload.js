const { existsSync } = require('node:fs');

/** With it, a stock program's TCP sockets are rsockets. */
const PRELOAD = ['lib/x86_64-linux-gnu', 'lib/aarch64-linux-gnu', 'lib64']
  .map((folder) => `/usr/${folder}/rsocket/librspreload.so`)
  .find((file) => existsSync(file));

module.exports = { PRELOAD };
