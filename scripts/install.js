// npm's install hook. In a checkout it runs before there is a dist/, and `npm run build` compiles.
const fs = require('node:fs');
const path = require('node:path');

const isCheckout = fs.existsSync(path.join(__dirname, 'setup.js'));
const installer = path.join(__dirname, '../dist/scripts/install/index.js');

if (!isCheckout && fs.existsSync(installer)) {
  require(installer);
} else if (!isCheckout) {
  console.error('node-rdma: dist/ is missing. Remove the package, and install it with scripts on.');
  process.exitCode = 1;
}
