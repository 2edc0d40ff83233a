const { readdirSync, readFileSync } = require('node:fs');
const { join } = require('node:path');

const ROOT = join(__dirname, '../..');

const pages = ['README.md', ...readdirSync(join(ROOT, 'docs')).map((name) => `docs/${name}`)];
const textOf = (page) => readFileSync(join(ROOT, page), 'utf8');

/** The JavaScript and TypeScript blocks of a page. */
function samplesIn(page) {
  const blocks = textOf(page).matchAll(/^```(js|ts)\n([^]*?)^```/gm);
  return [...blocks].map(([, language, code]) => ({ language, code }));
}

module.exports = { pages, ROOT, samplesIn, textOf };
