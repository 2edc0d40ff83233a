const fs = require('node:fs');
const path = require('node:path');

/**
 * node-gyp's last arguments. With Node's own headers at hand, it has nothing to download.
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
