// npm's prepare hook, which gives an install from a git URL its dist/. It runs on any system.
const path = require('node:path');
const { compileTypeScript } = require('./setup/build');

compileTypeScript(path.dirname(__dirname));
