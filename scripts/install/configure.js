const fs = require('node:fs');
const path = require('node:path');

/**
 * Gives the extra arguments of `node-gyp configure`. Where Node's own headers are installed, they
 * spare node-gyp a download.
 * @param {NodeJS.ProcessEnv} [env]
 * @param {string} [node]
 * @returns {string[]}
 */
function configureArguments(env = process.env, node = process.execPath) {
  const prefix = path.resolve(node, '../..');
  const hasHeaders = fs.existsSync(path.join(prefix, 'include/node/common.gypi'));
  return [
    ...(hasHeaders ? [`--nodedir=${prefix}`] : []),
    ...(env.RDMA_WERROR === '1' ? ['--', '-Dwerror=1'] : []),
  ];
}

module.exports = { configureArguments };
