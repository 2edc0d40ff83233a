// npm's install hook. In a checkout it runs before there is a dist/, and `npm run build` compiles.
const fs = require('node:fs');
const path = require('node:path');

const isCheckout = fs.existsSync(path.join(__dirname, 'setup.js'));
if (!isCheckout) require(path.join(__dirname, '../dist/scripts/install/index.js'));
