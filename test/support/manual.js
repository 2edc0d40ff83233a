const { readdirSync, readFileSync } = require('node:fs');
const { dirname, join } = require('node:path');

const ROOT = join(__dirname, '../..');

const pages = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync(join(ROOT, 'docs'), { recursive: true })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
];
const textOf = (page) => readFileSync(join(ROOT, page), 'utf8');

/** The JavaScript and TypeScript blocks of a page. */
function samplesIn(page) {
  const blocks = textOf(page).matchAll(/^```(js|ts)\n([^]*?)^```/gm);
  return [...blocks].map(([, language, code]) => ({ language, code }));
}

function linksIn(page) {
  const links = textOf(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g);
  return [...links].map(([, file, anchor]) => ({
    page,
    file: file ? join(dirname(page), file) : page,
    anchor,
  }));
}

module.exports = { linksIn, pages, ROOT, samplesIn, textOf };
